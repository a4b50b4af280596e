"""The model that a run leaves: a folder that works wherever it is copied."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from fedgeom.core.errors import DivergedError, InputError
from fedgeom.core.files import read_json, write_bytes, write_json
from fedgeom.core.random import Key
from fedgeom.core.record import Tensors, is_finite, seal
from fedgeom.core.settings import parse_choice
from fedgeom.lazy import np, torch
from fedgeom.models.heads import HEADS, Head, rescale

FORMAT = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
_BLOCK_ROWS = 256
"""Blocks stay in the processor's cache, which makes scoring every round cheap."""


@dataclass(frozen=True)
class Classifier:
    classes: tuple[str, ...]
    head: Head
    weights: Tensors

    @property
    def width(self) -> int:
        return len(self.weights["input.shift"])

    def logits(self, x: np.ndarray) -> torch.Tensor:
        blocks = torch.from_numpy(x).split(_BLOCK_ROWS)
        return torch.cat([self.head.logits(self.weights, rescale(self.weights, block)) for block in blocks])

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        return self.logits(x).nan_to_num().double().softmax(-1).numpy()

    def save(self, folder: Path) -> None:
        from safetensors.torch import save

        if not is_finite(self.weights):
            raise DivergedError("The final model holds a number that is not finite, and was not written.")
        write_bytes(folder / WEIGHTS, save(seal(self.weights)))
        description = {
            "format": FORMAT,
            "classes": self.classes,
            "width": self.width,
            "head": self.head.model_dump(),
            "encoder": None,
            "preprocessing": None,
        }
        write_json(folder / DESCRIPTION, description)

    @classmethod
    def load(cls, folder: Path) -> Classifier:
        """`folder` is a model's, or the run's that holds it."""
        from safetensors import SafetensorError
        from safetensors.torch import load

        folder = folder.parent if folder.name == DESCRIPTION else folder
        folder = folder / "model" if (folder / "model" / DESCRIPTION).exists() else folder
        if not (folder / DESCRIPTION).is_file():
            raise InputError(
                f"{folder} is not a model: it has no {DESCRIPTION}. Name a finished run's folder."
            )
        description = read_json(folder / DESCRIPTION, FORMAT)
        try:
            classes, width = tuple(description["classes"]), description["width"]
            head = parse_choice(HEADS, description["head"], "head", selector="name")
            weights = seal(load((folder / WEIGHTS).read_bytes()))
            expected = head.initial_weights(width, len(classes), Key(0))
            expected |= dict.fromkeys(("input.shift", "input.scale"), torch.empty(width))
            whole = all(weights[name].shape == tensor.shape for name, tensor in expected.items())
        except (KeyError, TypeError, FileNotFoundError, SafetensorError):
            whole = False
        if not whole or not is_finite(weights):
            raise InputError(f"The model in {folder} is damaged or incomplete. Copy the whole folder again.")
        return cls(classes, head, weights)
