"""`fedgeom.load` and the `Model` that it returns. `fedgeom predict` and `fedgeom export` call them too."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from fedgeom.api.reading import prepare_output, reading_settings, report_skipped
from fedgeom.data.dataset import Dataset
from fedgeom.data.readers.raw_dataset import RawDataset, read_dataset
from fedgeom.models.classifier import Classifier
from fedgeom.models.encoders import EncoderSettings
from fedgeom.outputs.model_folder import load_model
from fedgeom.pipeline.featurize import featurizer_for
from fedgeom.stats import abstention
from fedgeom.utils.devices import choose_device
from fedgeom.utils.errors import InputError
from fedgeom.utils.extras import require_extra
from fedgeom.utils.files import write_bytes
from fedgeom.utils.lazy import np
from fedgeom.utils.progress import Progress
from fedgeom.utils.spreadsheet import write_csv

_CANNOT_ABSTAIN = (
    "This model cannot abstain at a known error rate, as it holds no statistics of its training data. Only fedjoint "
    f"collects them, on embeddings or a table of at least {abstention.FEWEST_ROWS} rows, and not in release 0.1.0. "
    "Fit it again, or for a small site use the shared model. After a differentially private run, only a site's own "
    "model can abstain. Meanwhile, the column `confidence` puts the rows in order of doubt."
)


class Model:
    """A trained classifier, with all that it needs to turn raw data into classes. `load` and `Run.model` return one.

    It reads data as its training data was read, and embeds images or texts with the same encoder.

    Example:
        ```python
        model = fedgeom.load("orchard")
        labels = model.predict("new-photos/")
        ```
    """

    def __init__(self, classifier: Classifier, settings: Mapping[str, Any], progress: Progress) -> None:
        as_in_training = {f"data.{key}": value for key, value in classifier.reading.items()}
        options, machine = reading_settings(as_in_training | dict(settings))
        if machine != EncoderSettings(device=machine.device, batch_size=machine.batch_size):
            raise InputError("A model's encoder is fixed. Only encoder.device and encoder.batch_size can be set.")
        features, encoder = classifier.features, classifier.encoder
        self._classifier, self._progress = classifier, progress
        self._options, self._reads_text = options, bool(encoder and encoder.reads_text)
        # Nothing is added to the cache, because a model in service would fill the disk with it.
        architecture = classifier.architecture
        self._featurizer = featurizer_for(architecture, features, encoder, machine, progress, fill_cache=False)
        if architecture.from_pixels:
            classifier.network.move_to(choose_device(machine.device, "encoder.device"))

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of `predict_proba`'s columns."""
        return list(self._classifier.classes)

    def predict(self, data: Any, *, balanced: bool = False) -> np.ndarray:
        """Return the class of each row.

        This is the likeliest class. If there are only two classes, the model's decision threshold chooses between them.

        Args:
            data: A path, a matrix, images, a list of texts, a dictionary of columns, a pandas table or a
                Hugging Face data set. It needs no labels.
            balanced: Whether to treat all classes as equally common, which favours the rare ones. This takes the
                place of any threshold.

        Returns:
            Class names, shaped (rows,), in the order of the data.

        Raises:
            InputError: If a row cannot be read, or the data is not of the kind that the model was trained on.
        """
        probabilities = self.predict_proba(data, balanced=balanced)
        return np.array(self.classes)[self._classifier.decide(probabilities, balanced)]

    def predict_proba(self, data: Any, *, balanced: bool = False) -> np.ndarray:
        """Return the probability of each class for each row.

        Args:
            data: The rows, in any form that `predict` takes.
            balanced: Whether to treat all classes as equally common, which favours the rare ones.

        Returns:
            Probabilities, shaped (rows, classes), with the columns in the order of `classes`.

        Raises:
            InputError: If a row cannot be read, or the data is not of the kind that the model was trained on.
        """
        return np.concatenate([self._classifier.probabilities(x, balanced) for x in self._every_row(data)])

    def predict_with_doubt(
        self, data: Any, *, rate: float = abstention.DEFAULT_RATE, balanced: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the class of each row and any reason to doubt it, as `fedgeom predict --abstain` does.

        A row is `unfamiliar` if it lies far from the training data and no class claims it strongly, and `unsure` if
        its likeliest class has an unusually low probability.

        Args:
            data: The rows, in any form that `predict` takes.
            rate: The false-alarm rate: at most about this share of the rows that resemble the training data are
                doubted. It may be 0.01, 0.02, 0.05 (the default), 0.1 or 0.2.
            balanced: Whether to treat all classes as equally common. This affects the classes, but not the doubts.

        Returns:
            The class names as `predict` gives them, and for each row an empty string, `unsure` or `unfamiliar`.

        Raises:
            InputError: If the model has no thresholds for abstaining, or for any reason that `predict` has.
        """
        self._require_abstention(rate)
        model = self._classifier
        parts = [
            (model.decide(model.probabilities(x, balanced), balanced), model.doubts(x, rate))
            for x in self._every_row(data)
        ]
        labels, doubts = map(np.concatenate, zip(*parts, strict=True))
        return np.array(self.classes)[labels], doubts

    def export(self, out: str | os.PathLike[str], *, balanced: bool = False) -> None:
        """Write the model as one ONNX file, from inputs to class probabilities, as `fedgeom export` does.

        The file includes the resizing and the encoder, if the model has them. Its metadata names the classes.

        Args:
            out: The file to write, which must end in `.onnx`.
            balanced: Whether its probabilities treat all classes as equally common.

        Raises:
            InputError: If the extra `[onnx]` is not installed, `out` cannot be written, or the model reads text.
        """
        if self._reads_text:
            raise InputError(
                "A model of texts cannot be exported, because standard ONNX has no operator for its tokenizer. Ship "
                "the model's folder, and use `fedgeom predict` or `fedgeom.load`."
            )
        require_extra("onnx")
        prepare_output(Path(out), ".onnx")
        self._progress.say("Exporting and checking. This can take a minute or two.")
        if self._classifier.encoder and (precision := self._classifier.encoder.precision):
            self._progress.warn(
                f"The model was trained on embeddings made in {precision}, and the exported encoder runs in float32. "
                "So its probabilities differ slightly from those of `predict`."
            )
        if self._classifier.encoder and (warning := self._classifier.encoder.outdated()):
            self._progress.warn(warning)
        from fedgeom.models.export import as_onnx

        write_bytes(Path(out), as_onnx(self._classifier, balanced))

    def _read(self, data: Any) -> RawDataset:
        if self._reads_text and isinstance(data, str) and not os.path.exists(data):  # noqa: PTH110 (it may be too long)
            raise InputError(f"There is no file '{data[:60]}'. To classify one text, put it in a list.")
        raw = read_dataset(data, "The data", self._options.for_schema(self._classifier.features), wanted={})
        self._featurizer.check(raw)
        for warning in raw.warnings:
            self._progress.warn(warning)
        return raw

    def _require_abstention(self, rate: float) -> None:
        if rate not in abstention.RATES:
            raise InputError(f"The rate of abstaining is {rate}. Choose from {', '.join(map(str, abstention.RATES))}.")
        if not self._classifier.can_abstain:
            raise InputError(_CANNOT_ABSTAIN)

    def _every_row(self, data: Any) -> Iterator[np.ndarray]:
        """Yield the inputs batch by batch. A row that cannot be used is an error."""
        for batch, x in self._batches(self._read(data)):
            for row in batch.skipped:
                raise InputError(f"{batch.origin}: '{row.id}' cannot be used, as {row.reason}.")
            yield x

    def _batches(self, raw: RawDataset) -> Iterator[tuple[Dataset, np.ndarray]]:
        for batch in self._featurizer.batches(raw):
            self._require_width(batch)
            yield batch, batch.x if len(batch) else np.empty((0, *self._classifier.shape), np.float32)

    def _require_width(self, rows: Dataset) -> None:
        if len(rows) and rows.x.shape[1:] != self._classifier.shape:
            raise InputError(
                f"{rows.origin} has embeddings of width {rows.x.shape[1]}, and the model takes "
                f"{self._classifier.shape[0]}. Make them with the encoder that its training data had."
            )


def load(
    path: str | os.PathLike[str],
    *,
    encoder: str | os.PathLike[str] | None = None,
    module: Any = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Model:
    """Open a saved model.

    Args:
        path: A model's folder, or the run folder that holds it as `model/`.
        encoder: A folder with a copy of the model's encoder, for a machine that cannot download it.
        module: Your own PyTorch module, or `FILE.py:NAME`, if the model was trained with one. A model's folder holds
            no code.
        settings: Keys that say how data is read, such as `data.decimal`, or `encoder.device` and
            `encoder.batch_size`.
        progress: Whether the model shows progress and warnings on standard error.

    Returns:
        The model, ready to predict.

    Raises:
        InputError: If the folder holds no model, or one that is damaged or comes from a later release.
    """
    classifier = load_model(Path(path), module)
    if encoder is not None:
        if classifier.encoder is None:
            raise InputError(f"The model in {path} was not trained with an encoder, so it takes none.")
        classifier = replace(classifier, encoder=classifier.encoder.loaded_from(os.fspath(encoder)))
    return Model(classifier, settings or {}, Progress(progress))


def write_predictions(
    model: Model, data: Path, out: Path, with_probabilities: bool, balanced: bool, rate: float | None = None
) -> Counter[str]:
    """Write the CSV file of `fedgeom predict` batch by batch, and count the predictions by their doubt.

    A row that cannot be used keeps its place in the file, with no label. With a `rate`, the last column is `doubt`.
    """
    if rate is not None:
        model._require_abstention(rate)
    prepare_output(out, ".csv", data)
    raw, classifier, counts = model._read(data), model._classifier, Counter[str]()
    skipped: list[tuple[str, str]] = []
    numbers = ["confidence", *(f"p_{name}" for name in classifier.classes if with_probabilities)]
    header = ["id", "label", *numbers, *([] if rate is None else ["doubt"])]

    def answers(x: np.ndarray) -> Iterator[list[str]]:
        probabilities = classifier.probabilities(x, balanced)
        doubts = [""] * len(x) if rate is None else classifier.doubts(x, rate).tolist()
        counts.update(doubts)
        for label, by_class, doubt in zip(
            classifier.decide(probabilities, balanced), probabilities, doubts, strict=True
        ):
            cells = [f"{p:.6f}" for p in [by_class[label], *by_class][: len(numbers)]]
            yield [classifier.classes[label], *cells, doubt][: len(header) - 1]

    def lines() -> Iterator[list[str]]:
        rows = iter(range(len(raw)))
        for batch, x in model._batches(raw):
            skipped.extend((row.id, row.reason) for row in batch.skipped)
            unusable, usable = {row.row for row in batch.skipped}, answers(x)
            for row in islice(rows, len(batch) + len(unusable)):
                yield [raw.text["id"][row], *([""] * (len(header) - 1) if row in unusable else next(usable))]

    write_csv(out, header, lines())
    report_skipped(out, [*skipped, *raw.table.passed_over], model._progress)
    return counts
