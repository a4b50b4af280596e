"""Named tensors taken together as one long vector."""

from __future__ import annotations

from fedgeom.core.record import Tensors
from fedgeom.utils.lazy import torch


def squared_length(tensors: Tensors) -> torch.Tensor:
    return torch.stack([tensor.square().sum() for tensor in tensors.values()]).sum()


def scaled(tensors: Tensors, factor: torch.Tensor | float) -> Tensors:
    return {name: tensor * factor for name, tensor in tensors.items()}


def clipped(tensors: Tensors, longest: float) -> Tensors:
    return scaled(tensors, (longest / squared_length(tensors).sqrt()).clamp(max=1))


def minus(first: Tensors, second: Tensors) -> Tensors:
    """Over the names in `first`."""
    return {name: tensor - second[name] for name, tensor in first.items()}


def plus(first: Tensors, second: Tensors, times: float = 1) -> Tensors:
    """`first`, with so many times `second` added where that has the name."""
    return first | {name: first[name].add(tensor, alpha=times) for name, tensor in second.items()}


def zeros_like(tensors: Tensors) -> Tensors:
    return {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}
