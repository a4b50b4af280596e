"""The model that a run leaves: a folder that works wherever it is copied."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from fedgeom.core.errors import DivergedError, InputError
from fedgeom.core.files import read_json, replacing, write_bytes, write_json
from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, is_finite, seal
from fedgeom.core.settings import parse_choice
from fedgeom.lazy import np, torch
from fedgeom.models.decision import Threshold, decide
from fedgeom.models.encoder_files import files_in
from fedgeom.models.encoders import Encoder
from fedgeom.models.heads import HEADS, Head, rescale

FORMAT = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
BUNDLE = "encoder"
_BLOCK_ROWS = 256
"""Blocks stay in the processor's cache, which makes scoring every round cheap."""


@dataclass(frozen=True)
class Classifier:
    classes: tuple[str, ...]
    head: Head
    weights: Tensors
    """The head's, with `input.shift`, `input.scale` and `class_shares`."""
    features: tuple[str, ...] | None = None
    encoder: Encoder | None = None
    threshold: Threshold | None = None
    reading: Record = field(default_factory=dict)
    """The keys of `[data]` that settled how its training tables were read. Later ones are read alike."""

    @property
    def width(self) -> int:
        return len(self.weights["input.shift"])

    def logits(self, x: torch.Tensor, balanced: bool = False) -> torch.Tensor:
        """`balanced` gives those of a world in which every class is as common as any other."""
        logits = self.head.logits(self.weights, rescale(self.weights, x))
        return logits - self.weights["class_shares"].log() if balanced else logits

    def probabilities(self, x: np.ndarray, balanced: bool = False) -> np.ndarray:
        logits = torch.cat([self.logits(block, balanced) for block in torch.from_numpy(x).split(_BLOCK_ROWS)])
        return logits.nan_to_num().double().softmax(-1).numpy()

    def decide(self, probabilities: np.ndarray, balanced: bool = False) -> np.ndarray:
        """Balancing takes the threshold's place."""
        return decide(probabilities, None if balanced else self.threshold)

    def description(self) -> Record:
        decision = None
        if self.threshold:
            decision = {"positive": self.classes[self.threshold.positive], "threshold": self.threshold.value}
        return {
            "format": FORMAT,
            "classes": self.classes,
            "decision": decision,
            "head": self.head.model_dump(),
            "width": self.width,
            "features": self.features,
            "reading": self.reading,
            **(self.encoder.as_record() if self.encoder else {"encoder": None, "preprocessing": None}),
        }

    def save(self, folder: Path, bundle: bool) -> None:
        from safetensors.torch import save

        if not is_finite(self.weights):
            raise DivergedError("The final model holds a number that is not finite, and was not written.")
        for path in files_in(self.encoder.folder()) if bundle and self.encoder else ():
            with path.open("rb") as original, replacing(folder / BUNDLE / path.name) as copy:
                shutil.copyfileobj(original, copy)
        write_bytes(folder / WEIGHTS, save(seal(self.weights)))
        write_json(folder / DESCRIPTION, self.description())

    @classmethod
    def load(cls, folder: Path) -> Classifier:
        """`folder` is a model's, or the run's that holds it."""
        from safetensors import SafetensorError

        folder = folder.parent if folder.name == DESCRIPTION else folder
        folder = folder / "model" if (folder / "model" / DESCRIPTION).exists() else folder
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is not a model: it has no {DESCRIPTION}. Name a finished run's folder.")
        description = read_json(folder / DESCRIPTION, FORMAT)
        try:
            return cls._described(description, folder)
        except (KeyError, TypeError, ValueError, FileNotFoundError, SafetensorError):
            raise InputError(f"The model in {folder} is damaged or incomplete. Copy the whole folder again.") from None

    @classmethod
    def _described(cls, description: Record, folder: Path) -> Classifier:
        from safetensors.torch import load

        classes, width = tuple(description["classes"]), description["width"]
        head = parse_choice(HEADS, description["head"], "head", selector="name")
        weights = seal(load((folder / WEIGHTS).read_bytes()))
        shapes = {name: own.shape for name, own in head.initial_weights(width, len(classes), Key(0)).items()}
        others = {"input.shift": (width,), "input.scale": (width,), "class_shares": (len(classes),)}
        if {name: own.shape for name, own in weights.items()} != shapes | others or not is_finite(weights):
            raise ValueError("The weights do not fit the description.")

        encoder = Encoder.from_record(description, str(folder)) if description["encoder"] else None
        if encoder and (folder / BUNDLE).is_dir():
            encoder = encoder.loaded_from((folder / BUNDLE).absolute())
        decision, features = description["decision"], description["features"]
        threshold = decision and Threshold(classes.index(decision["positive"]), float(decision["threshold"]))
        return cls(
            classes, head, weights, features and tuple(features), encoder, threshold, dict(description["reading"])
        )


def model_files(folder: Path) -> list[Path]:
    """All that `save` may have written there."""
    return [folder / DESCRIPTION, folder / WEIGHTS, *files_in(folder / BUNDLE)]
