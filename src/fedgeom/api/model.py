"""A trained model, for predicting and shipping."""

from __future__ import annotations

import os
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
from fedgeom.utils.devices import choose_device
from fedgeom.utils.errors import InputError
from fedgeom.utils.extras import require_extra
from fedgeom.utils.files import write_bytes
from fedgeom.utils.lazy import np
from fedgeom.utils.progress import Progress
from fedgeom.utils.spreadsheet import write_csv


class Model:
    """What `fedgeom.load` returns. `data` is in any form that `fit` takes, and needs no labels.

    With `balanced`, every class is treated as equally common, which favours the rare ones.
    """

    def __init__(self, classifier: Classifier, settings: Mapping[str, Any], progress: Progress) -> None:
        as_in_training = {f"data.{key}": value for key, value in classifier.reading.items()}
        options, machine = reading_settings(as_in_training | dict(settings))
        if machine != EncoderSettings(device=machine.device, batch_size=machine.batch_size):
            raise InputError("A model's encoder is fixed. Only encoder.device and encoder.batch_size can be set.")
        features, encoder = classifier.features, classifier.encoder
        self._classifier, self._progress = classifier, progress
        self._options = options.model_copy(update={"feature_columns": features and list(features)})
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
        """Each row's class, by name: the likeliest, or of two classes the one that the threshold picks."""
        probabilities = self.predict_proba(data, balanced=balanced)
        return np.array(self.classes)[self._classifier.decide(probabilities, balanced)]

    def predict_proba(self, data: Any, *, balanced: bool = False) -> np.ndarray:
        """Class probabilities, shaped (rows, classes). A row that cannot be used is an error."""
        parts = []
        for batch, probabilities in self._scored(self._read(data), balanced):
            for row in batch.skipped:
                raise InputError(f"{batch.origin}: '{row.id}' cannot be used, as {row.reason}.")
            parts.append(probabilities)
        return np.concatenate(parts)

    def export(self, out: str | os.PathLike[str], *, balanced: bool = False) -> None:
        """Write one ONNX file, as `fedgeom export` does."""
        require_extra("onnx")
        prepare_output(Path(out), ".onnx")
        self._progress.say("Exporting and checking. This can take a minute or two.")
        from fedgeom.models.export import as_onnx

        write_bytes(Path(out), as_onnx(self._classifier, balanced))

    def _read(self, data: Any) -> RawDataset:
        raw = read_dataset(data, "The data", self._options, wanted={})
        self._featurizer.check(raw)
        for warning in raw.warnings:
            self._progress.warn(warning)
        return raw

    def _scored(self, raw: RawDataset, balanced: bool) -> Iterator[tuple[Dataset, np.ndarray]]:
        for batch in self._featurizer.batches(raw):
            x = batch.x if len(batch) else np.empty((0, *self._classifier.shape), np.float32)
            if x.shape[1:] != self._classifier.shape:
                raise InputError(
                    f"{raw.origin} has embeddings of width {x.shape[1]}, and the model takes "
                    f"{self._classifier.shape[0]}. Make them with the encoder that its training data had."
                )
            yield batch, self._classifier.probabilities(x, balanced)


def load(
    path: str | os.PathLike[str],
    *,
    encoder: str | os.PathLike[str] | None = None,
    module: Any = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Model:
    """Open a `model/` folder, or the run folder that holds one.

    `encoder` is a folder with a copy of the model's encoder, for a machine that cannot download it.
    `module` is your own PyTorch module, if the model was trained with one: a model's folder holds no code.
    `settings` takes the keys that say how data is read, such as `data.decimal` and `encoder.device`.
    """
    classifier = load_model(Path(path), module)
    if encoder is not None:
        if classifier.encoder is None:
            raise InputError(f"The model in {path} was not trained with an encoder, so it takes none.")
        classifier = replace(classifier, encoder=classifier.encoder.loaded_from(os.fspath(encoder)))
    return Model(classifier, settings or {}, Progress(progress))


def write_predictions(model: Model, data: Path, out: Path, with_probabilities: bool, balanced: bool) -> int:
    """Stream a line for each row. One that cannot be used keeps its place, with no label."""
    prepare_output(out, ".csv", data)
    raw, classes = model._read(data), model.classes
    skipped: list[tuple[str, str]] = []
    header = ["id", "label", "confidence", *(f"p_{name}" for name in classes if with_probabilities)]

    def lines() -> Iterator[list[str]]:
        rows = iter(range(len(raw)))
        for batch, probabilities in model._scored(raw, balanced):
            skipped.extend((row.id, row.reason) for row in batch.skipped)
            unusable = {row.row for row in batch.skipped}
            answers = zip(model._classifier.decide(probabilities, balanced), probabilities, strict=True)
            for row in islice(rows, len(batch) + len(unusable)):
                cells = [""] * (len(header) - 1)
                if row not in unusable:
                    label, by_class = next(answers)
                    cells = [classes[label], *(f"{p:.6f}" for p in [by_class[label], *by_class][: len(header) - 2])]
                yield [raw.text["id"][row], *cells]

    write_csv(out, header, lines())
    report_skipped(out, [*skipped, *raw.table.passed_over], model._progress)
    return len(raw) - len(skipped)
