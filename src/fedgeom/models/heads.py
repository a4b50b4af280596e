"""Heads on frozen embeddings or on a table of features: their settings, and the networks that those build."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.models.network import CLASSIFIER, Architecture, Network, Placement, linear_layer, through
from fedgeom.utils.lazy import torch


class Head(Architecture):
    """The settings of a head that is one linear layer."""

    name: str = "linear"
    scaling: Literal["auto", "standard", "per-feature", "length", "none"] = Field(
        "auto",
        description="How inputs are normalised, using statistics of all sites. `standard` centres them and "
        "divides by one overall standard deviation, `per-feature` standardises each feature "
        "separately, and `length` scales them to a mean norm of 10. `auto` means `per-feature` for a "
        "table of features, and `standard` for embeddings.",
    )

    def build(self, shape: tuple[int, ...], classes: int, placement: Placement) -> Network:
        return Linear(shape[0], classes)


class MLP(Head):
    """The settings of a head with one hidden layer and ReLU."""

    name: str = "mlp"
    hidden: Annotated[int, Field(ge=1, le=2**16)] = Field(256, description="The width of the hidden layer.")

    def build(self, shape: tuple[int, ...], classes: int, placement: Placement) -> Network:
        return _Hidden(shape[0], self.hidden, classes)


class Linear(Network):
    """A linear classifier, whose features are its inputs."""

    learns_features = False
    block_rows = 512

    def __init__(self, width: int, classes: int) -> None:
        self.width, self.classes = width, classes

    @property
    def stage_widths(self) -> Sequence[int]:
        return [self.width]

    def initial_weights(self, key: Key) -> Tensors:
        return linear_layer("classifier", self.width, self.classes, key)

    def features(self, weights: Tensors, x: torch.Tensor, training: bool = True) -> torch.Tensor:
        return x

    def classify(self, weights: Tensors, features: torch.Tensor) -> torch.Tensor:
        """Lay the logits out class by class, which makes the product and any softmax several times quicker."""
        weight, bias = (weights[name] for name in CLASSIFIER)
        if features.ndim != weight.ndim:  # They agree for one head, and for a stack of heads with a batch each.
            return super().classify(weights, features)
        return (weight @ features.mT + bias[..., None]).mT

    def scan(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return self.features(weights, x)


class _Hidden(Network):
    def __init__(self, inputs: int, width: int, classes: int) -> None:
        self._inputs, self.width, self.classes = inputs, width, classes

    @property
    def stage_widths(self) -> Sequence[int]:
        return [self._inputs]

    def initial_weights(self, key: Key) -> Tensors:
        hidden = linear_layer("hidden", self._inputs, self.width, key)
        return hidden | linear_layer("classifier", self.width, self.classes, key)

    def features(self, weights: Tensors, x: torch.Tensor, training: bool = True) -> torch.Tensor:
        return through("hidden", weights, x).relu()
