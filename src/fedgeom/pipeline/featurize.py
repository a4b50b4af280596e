"""A study's data, read, embedded and checked once, before any seed splits or corrupts it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedgeom.config.run import RunSettings
from fedgeom.data import checks, limits
from fedgeom.data.corrections.reading import read_corrections
from fedgeom.data.corrections.review import Review
from fedgeom.data.dataset import Dataset, Embed, concatenate
from fedgeom.data.names import in_natural_order
from fedgeom.data.readers.inputs import Images, Vectors
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.data.synthetic.splits import ByColumn
from fedgeom.methods.base import Task
from fedgeom.models.architectures import ImageArchitecture
from fedgeom.models.encoders import DEFAULT_ENCODER, Encoder, EncoderSettings
from fedgeom.pipeline.featurizers.encoder import EncoderFeaturizer
from fedgeom.pipeline.featurizers.pixels import PixelFeaturizer
from fedgeom.pipeline.read import Sources, list_held_out, list_sources, with_public_set
from fedgeom.utils.errors import InputError, nearest, quote_names
from fedgeom.utils.lazy import np
from fedgeom.utils.progress import Progress


@dataclass(frozen=True)
class Corpus:
    train: Dataset
    """Every site's rows. Its text has `site` if the sites are real or come from a column."""
    held_out: Mapping[str, Dataset]
    classes: tuple[str, ...]
    features: tuple[str, ...] | None
    encoder: Encoder | None
    digests: Mapping[str, str]
    warnings: Sequence[str]
    review: Review | None = None

    def class_numbers(self, role: str) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(self.classes)}
        return np.array([numbers[name] for name in self.train.text[role]], np.int64)


def site_column(run: RunSettings) -> str | None:
    if isinstance(run.split, ByColumn):
        return run.split.column or run.data.domain_column
    return run.data.site_column


def image_size(run: RunSettings) -> int | None:
    """That of the pixels that the run's network takes, if it takes any."""
    return run.model.size() if isinstance(run.model, ImageArchitecture) else None


def load_corpus(run: RunSettings, progress: Progress, agreed: Sequence[str] = ()) -> Corpus:
    """A real site has the `agreed` classes, however few of them it holds."""
    sources = list_sources(with_public_set(run.data, progress), site_column(run), agreed)
    corrections = [row for source in run.data.corrections for row in read_corrections(source, run.data)]
    _require_classes((name for own in sources.training.values() for name in own.text["label"] if name), agreed)
    if run.split is None:
        progress.say(f"{checks.census(sources.label_counts())}\n")
        if sources.features:
            progress.say(f"Learning from the columns {quote_names(sources.features, most=30)}.\n")
    embed: Embed | None
    if isinstance(run.model, ImageArchitecture):
        _require_images(sources, run.model)
        encoder, doubts, embed = None, list[str](), PixelFeaturizer(run.model.preprocessing(), progress)
    else:
        encoder, doubts = _choose_encoder(sources, run.encoder)
        embed = EncoderFeaturizer(encoder, run.encoder, progress) if encoder else None
    for warning in (*sources.warnings, *doubts):  # Now, while a misspelling is still cheap to put right.
        progress.warn(warning)

    datasets: dict[str, Dataset] = {}
    for key, own in sources.every.items():
        datasets[key] = Dataset.of(own, embed)
        _require_one_width(next(iter(datasets.values())), datasets[key])
    train = concatenate([datasets[key] for key in sources.training])
    held_out = {role: datasets[role] for role in sources.held_out}
    _require_classes(train.text["label"], agreed)
    classes = tuple(in_natural_order([*agreed, *train.text["label"], *train.text.get("truth", ())]))
    review = Review.of(corrections, train, classes, run.data.rename_classes) if run.data.corrections else None
    labels = review.applied_to(train.text["label"], classes) if review else train.text["label"]

    warnings = [
        *sources.warnings,
        *doubts,
        *(text for own in datasets.values() for text in checks.skipped_rows(own)),
        *(() if agreed else checks.rare_classes(Counter(labels))),
        *(() if agreed else checks.emptied_classes(train.text["label"], labels)),
        *checks.few_groups(train),
        *checks.repeats_within_sites(train),
        *(text for role, own in held_out.items() for text in checks.overlaps(train, own, role)),
        *(checks.other_units(train, sources.features) if sources.features else ()),
    ]
    digests = {key: own.digest() for key, own in datasets.items()}
    return Corpus(train, held_out, classes, sources.features, encoder, digests, warnings, review)


def load_held_out(
    run: RunSettings, task: Task, features: tuple[str, ...] | None, progress: Progress
) -> tuple[dict[str, Dataset], list[str]]:
    """A coordinator's own data, made as the sites made theirs, and warnings about it."""
    sources = list_held_out(run.data, features, task.classes)
    embed: Embed | None = EncoderFeaturizer(task.encoder, run.encoder, progress) if task.encoder else None
    if isinstance(run.model, ImageArchitecture):
        _require_images(sources, run.model)
        embed = PixelFeaturizer(run.model.preprocessing(), progress)
    elif task.encoder:
        for listed in sources.held_out.values():
            require_made_by(listed, task.encoder)
    held_out = {role: Dataset.of(own, embed) for role, own in sources.held_out.items()}
    warnings = [*sources.warnings, *(text for own in held_out.values() for text in checks.skipped_rows(own))]
    for role, own in held_out.items():
        if own.x.shape[1:] != task.shape:
            raise InputError(f"{own.origin} has inputs of shape {own.x.shape[1:]}, and the sites have {task.shape}.")
        if strange := in_natural_order(set(own.text["label"]) - set(task.classes)):
            warnings.append(
                f"The {role} data has {quote_names(strange)}, which the federation does not, and so always misses."
            )
    return held_out, warnings


def made_by(own: RawDataset) -> Encoder | None:
    """The encoder that a file of embeddings says it came from."""
    if isinstance(own.inputs, Vectors) and own.inputs.provenance:
        return Encoder.from_record(own.inputs.provenance, own.origin)
    return None


def require_made_by(own: RawDataset, encoder: Encoder) -> None:
    if (maker := made_by(own)) not in (None, encoder):
        raise InputError(
            f"{own.origin} was embedded by {maker}, and is to be used with {encoder}. Embed it again with "
            "the same --encoder and --image-size."
        )


def _choose_encoder(sources: Sources, settings: EncoderSettings) -> tuple[Encoder | None, list[str]]:
    """The one that was asked for, else the one behind any embeddings, else the default if there are images."""
    listings = sources.every.values()
    has_images = any(isinstance(own.inputs, Images) for own in listings)
    encoder = next(filter(None, map(made_by, listings)), None)
    if settings.name or settings.image_size:
        if sources.features:
            raise InputError("The data are numeric features, which need no encoder. Remove its settings.")
        name = settings.name or (encoder.name if encoder else DEFAULT_ENCODER)
        encoder = Encoder.named(
            name, settings.image_size or (encoder.preprocessing.stretched_size if encoder else None)
        )
    elif encoder is None and has_images:
        encoder = Encoder.named(DEFAULT_ENCODER, None)
    if encoder is None:
        return None, []
    for own in listings:
        require_made_by(own, encoder)
    unsigned = [own.origin for own in listings if isinstance(own.inputs, Vectors) and not own.inputs.provenance]
    doubts = [f"{origin} does not say what embedded it. It is taken to be {encoder}." for origin in unsigned]
    if encoder.revision is None and not encoder.is_folder_here:
        doubts.append(
            f"The encoder's folder {encoder.name} is not here, so the model cannot bundle it. To predict from "
            "images, pass a copy as --encoder FOLDER."
        )
    return encoder, doubts


def _require_images(sources: Sources, model: ImageArchitecture) -> None:
    for own in sources.every.values():
        if not isinstance(own.inputs, Images):
            raise InputError(
                f"The model '{model.name}' learns from pixels, and {own.origin} holds no images. "
                "Give the images themselves, or set model.name to linear or mlp."
            )
    size = sum(map(len, sources.every.values())) * model.size() ** 2 * 3
    subject = f"At {model.size()} by {model.size()} pixels, the data"
    limits.require_within(size, limits.PIXEL_BYTES, subject, "bytes", "Lower model.image_size, or use an encoder.")


def _require_classes(labels: Iterable[str], agreed: Sequence[str]) -> None:
    names = set(labels)
    if agreed and (strange := in_natural_order(names - set(agreed))):
        raise InputError(
            f"The federation has no class {quote_names(strange)}. It has {quote_names(agreed, 30)}. If '{strange[0]}' is "
            f"'{nearest(strange[0], agreed)}', add --rename-class \"{strange[0]}={nearest(strange[0], agreed)}\". "
            "Otherwise remove those rows, or ask for a new invitation."
        )
    if len(names) < 2 and not agreed:
        raise InputError(
            f"The training data has only one class, '{names.pop()}', and a classifier needs at least two. "
            "Check the label column, or add data."
        )


def _require_one_width(first: Dataset, other: Dataset) -> None:
    if other.x.shape[1] != first.x.shape[1]:
        raise InputError(
            f"Embeddings have width {other.x.shape[1]} in {other.origin}, but {first.x.shape[1]} in "
            f"{first.origin}. Make them all with the same encoder."
        )
