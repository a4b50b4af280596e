"""The second step of a run: choose the featurizer that suits the model and the data, and apply it to every source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from fedgeom.config.run import RunSettings
from fedgeom.core.schema import Schema
from fedgeom.data import limits
from fedgeom.data.dataset import Dataset
from fedgeom.data.readers.inputs import Vectors
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.models.architectures import ImageArchitecture
from fedgeom.models.encoders import Encoder, EncoderSettings
from fedgeom.models.network import Architecture
from fedgeom.pipeline.featurizers.base import Featurizer
from fedgeom.pipeline.featurizers.encoder import EncoderFeaturizer, can_give_layers, made_by, require_made_by
from fedgeom.pipeline.featurizers.pixels import PixelFeaturizer
from fedgeom.pipeline.featurizers.text import TextFeaturizer
from fedgeom.pipeline.featurizers.vectors import StoredEmbeddings, TableFeaturizer
from fedgeom.utils.errors import InputError
from fedgeom.utils.progress import Progress


def featurizer_for(
    model: Architecture,
    features: Schema | None,
    encoder: Encoder | None,
    settings: EncoderSettings,
    progress: Progress,
    fill_cache: bool = True,
) -> Featurizer:
    """Return the featurizer for a model, in training or in service.

    Args:
        model: The model's architecture, which says whether it learns from pixels.
        features: Its feature columns, if it learns from a table.
        encoder: The encoder behind its embeddings, if that is known.
        settings: The device, batch size and number of views for the encoder.
        progress: Where progress and warnings go.
        fill_cache: Whether new embeddings are added to the cache.
    """
    if isinstance(model, ImageArchitecture):
        return PixelFeaturizer(model, progress)
    if features:
        return TableFeaturizer(features.needs_imputation or getattr(model, "scaling", "") not in ("length", "none"))
    return encoder_featurizer(encoder, settings, progress, fill_cache) if encoder else StoredEmbeddings()


def encoder_featurizer(
    encoder: Encoder, settings: EncoderSettings, progress: Progress, fill_cache: bool = True
) -> Featurizer:
    """Return the featurizer that embeds images or texts, whichever the encoder takes."""
    return (TextFeaturizer if encoder.reads_text else EncoderFeaturizer)(encoder, settings, progress, fill_cache)


def choose_encoder(
    sources: Mapping[str, RawDataset], run: RunSettings, layers: bool
) -> tuple[Encoder | None, list[str]]:
    """Return the run's encoder, if it has one, and warnings about it.

    It is the one that the settings name, or else the one behind any stored embeddings, or else the default if there
    are images or texts. It has inner layers if every source can give them, and they are stored or asked for with
    `layers`.
    """
    if run.model.from_pixels:
        return None, []
    settings, every = run.encoder, sources.values()
    encoder = stored = next(filter(None, map(made_by, every)), None)
    kinds = {raw.kind for raw in every}
    if settings.names_encoder or settings.precision:
        if any(raw.features for raw in every):
            raise InputError(
                "The data are numeric features, which need no encoder. Remove its settings. To learn from a column of "
                "text instead, add --set data.text_column=COL."
            )
        encoder = _completed(settings, stored).encoder(stored, for_text="texts" in kinds)
    elif encoder is None and kinds & {"images", "texts"}:
        encoder = settings.encoder(for_text="texts" in kinds)
    if encoder is None:
        return None, []
    for raw in every:
        require_made_by(raw, encoder)
    unsigned = [raw.origin for raw in every if isinstance(raw.inputs, Vectors) and not raw.inputs.provenance]
    warnings = [f"{origin} does not say what embedded it. It is taken to be {encoder}." for origin in unsigned]
    if encoder.revision is None and not encoder.is_folder_here:
        warnings.append(
            f"The encoder's folder {encoder.name} is not here, so the model cannot bundle it. To predict from "
            "images or texts, pass a copy as --encoder FOLDER."
        )
    if settings.layers is False or not all(map(can_give_layers, every)):
        return encoder.without_layers(), warnings
    if stored:
        return replace(encoder, widths=stored.widths), warnings
    return encoder.with_layers() if layers else encoder, warnings


def _completed(settings: EncoderSettings, stored: Encoder | None) -> EncoderSettings:
    """Fill in what the settings leave open from the encoder behind any stored embeddings."""
    if stored is None:
        return settings
    size = None if stored.reads_text else stored.image_steps.stretched_size
    known = {"name": stored.name, "image_size": size, "arguments": stored.arguments, "precision": stored.precision}
    return settings.model_copy(update={key: value for key, value in known.items() if not getattr(settings, key)})


def featurize(
    sources: Mapping[str, RawDataset],
    run: RunSettings,
    features: Schema | None,
    encoder: Encoder | None,
    progress: Progress,
) -> dict[str, Dataset]:
    """Turn every source into a data set under the same key. All are checked before the slow work on any begins."""
    featurizer = featurizer_for(run.model, features, encoder, run.encoder, progress)
    for raw in sources.values():
        featurizer.check(raw)
    if side := run.image_size:
        size, subject = sum(map(len, sources.values())) * side**2 * 3, f"At {side} by {side} pixels, the data"
        limits.require_within(size, limits.PIXEL_BYTES, subject, "bytes", "Lower model.image_size, or use an encoder.")
    datasets: dict[str, Dataset] = {}
    for key, raw in sources.items():
        datasets[key] = featurizer.transform(raw)
        _require_one_width(next(iter(datasets.values())), datasets[key])
    return datasets


def _require_one_width(first: Dataset, other: Dataset) -> None:
    if other.x.shape[1] != first.x.shape[1]:
        raise InputError(
            f"Embeddings have width {other.x.shape[1]} in {other.origin}, but {first.x.shape[1]} in "
            f"{first.origin}. Make them all with the same encoder."
        )
