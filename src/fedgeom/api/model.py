"""A trained model, for predicting."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from fedgeom.core.errors import InputError
from fedgeom.core.spreadsheet import write_csv
from fedgeom.data.dataset import Dataset, read
from fedgeom.lazy import np
from fedgeom.models.saved import Classifier


class Model:
    """What `fedgeom.load` returns. `data` is a path or an array, and needs no labels."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of `predict_proba`'s columns."""
        return list(self._classifier.classes)

    def predict(self, data: Any) -> np.ndarray:
        """The likeliest class of each row, by name."""
        return np.array(self.classes)[self.predict_proba(data).argmax(1)]

    def predict_proba(self, data: Any) -> np.ndarray:
        """Class probabilities, shaped (rows, classes)."""
        return self._classifier.probabilities(self._read(data).x)

    def _read(self, data: Any) -> Dataset:
        rows = read(data, "The data", {})
        if rows.x.shape[1] != self._classifier.width:
            raise InputError(
                f"{rows.origin} has embeddings of width {rows.x.shape[1]}, and the model takes "
                f"{self._classifier.width}. Make them with the encoder that its training data had."
            )
        return rows


def load(path: str | os.PathLike[str]) -> Model:
    """Open a `model/` folder, or the run folder that holds one."""
    return Model(Classifier.load(Path(path)))


def write_predictions(model: Model, data: Path, out: Path) -> int:
    if out.resolve() == data.resolve():
        raise InputError(f"{out} is the data itself. Choose another --out.")
    rows = model._read(data)
    probabilities = model._classifier.probabilities(rows.x)
    lines = (
        (name, model.classes[own.argmax()], f"{own.max():.6f}")
        for name, own in zip(rows.text["id"], probabilities, strict=True)
    )
    write_csv(out, ("id", "label", "confidence"), lines)
    return len(rows)
