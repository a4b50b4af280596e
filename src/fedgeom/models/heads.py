"""Heads on frozen embeddings: the `[model]` table. A head holds no weights; they are passed in."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.core.settings import Settings
from fedgeom.lazy import torch


class Head(Settings):
    """One linear layer."""

    name: str = "linear"
    scaling: Literal["auto", "standard", "per-feature", "length", "none"] = Field(
        "auto",
        description="Applied first, from statistics of all sites: centre and divide by one deviation; the same "
        "for each feature alone; scale to a mean length of 10; or nothing. `auto` is the second for a table "
        "of features, and otherwise the first.",
    )

    def initial_weights(self, width: int, classes: int, key: Key) -> Tensors:
        return _layer("classifier", width, classes, key)

    def features(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        """The input of the last layer."""
        return x

    def classify(self, weights: Tensors, features: torch.Tensor) -> torch.Tensor:
        return _through("classifier", weights, features)

    def logits(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        return self.classify(weights, self.features(weights, x))


class MLP(Head):
    """A hidden layer with ReLU, then a linear layer."""

    name: str = "mlp"
    hidden: Annotated[int, Field(ge=1, le=2**16)] = Field(256, description="Width of the hidden layer.")

    def initial_weights(self, width: int, classes: int, key: Key) -> Tensors:
        return _layer("hidden", width, self.hidden, key) | _layer("classifier", self.hidden, classes, key)

    def features(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        return _through("hidden", weights, x).relu()


HEADS: dict[str, type[Head]] = {"linear": Head, "mlp": MLP}


def rescale(weights: Tensors, x: torch.Tensor) -> torch.Tensor:
    """Raw inputs as the head expects them."""
    return (x - weights["input.shift"]) / weights["input.scale"]


def class_shares(counts: torch.Tensor) -> Tensors:
    """How common each class was in training, which balanced prediction undoes. None is quite impossible."""
    counts = counts.float().clamp(min=1)
    return {"class_shares": counts / counts.sum()}


def _layer(name: str, inputs: int, outputs: int, key: Key) -> Tensors:
    bound = inputs**-0.5  # As torch.nn.Linear starts, but from our own stream.
    return {
        f"{name}.weight": key.child(name, "weight").uniform(bound, outputs, inputs),
        f"{name}.bias": key.child(name, "bias").uniform(bound, outputs),
    }


def _through(name: str, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
