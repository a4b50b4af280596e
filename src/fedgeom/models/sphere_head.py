"""The head of a private model: a linear classifier on embeddings that are whitened and scaled to length 1.

The scaling bounds what one row can contribute, which differential privacy needs. Private fedjoint chooses this head.
"""

from __future__ import annotations

from typing import Literal

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.models.heads import Head, Linear
from fedgeom.models.network import Network, Placement
from fedgeom.utils.lazy import torch

MEAN, MATRIX = "whitening.mean", "whitening.matrix"


class SphereHead(Head):
    """The settings of that head, which a user never names."""

    name: str = "sphere"
    scaling: Literal["none"] = "none"

    def build(self, shape: tuple[int, ...], classes: int, placement: Placement) -> Network:
        return _Sphere(shape[0], classes)


def to_sphere(weights: Tensors, x: torch.Tensor) -> torch.Tensor:
    """Scale each row to length 1, centre and whiten it with `weights`, and scale it to length 1 again."""
    normalize = torch.nn.functional.normalize
    return normalize((normalize(x, dim=-1) - weights[MEAN]) @ weights[MATRIX], dim=-1)


class _Sphere(Linear):
    def initial_weights(self, key: Key) -> Tensors:
        return super().initial_weights(key) | {MEAN: torch.zeros(self.width), MATRIX: torch.eye(self.width)}

    def features(self, weights: Tensors, x: torch.Tensor, training: bool = True) -> torch.Tensor:
        return to_sphere(weights, x)
