"""Named tensors taken together as one long vector."""

from __future__ import annotations

from fedgeom.core.record import Tensors
from fedgeom.lazy import torch


def squared_length(tensors: Tensors) -> torch.Tensor:
    return torch.stack([tensor.square().sum() for tensor in tensors.values()]).sum()


def scaled(tensors: Tensors, factor: torch.Tensor | float) -> Tensors:
    return {name: tensor * factor for name, tensor in tensors.items()}


def clipped(tensors: Tensors, longest: float) -> Tensors:
    return scaled(tensors, (longest / squared_length(tensors).sqrt()).clamp(max=1))
