"""Arithmetic on named tensors that are taken together as one long vector, as methods do with weights."""

from __future__ import annotations

from fedgeom.core.record import Tensors
from fedgeom.utils.lazy import torch


def squared_length(tensors: Tensors) -> torch.Tensor:
    """Return the sum of the squares of all entries."""
    return torch.stack([tensor.square().sum() for tensor in tensors.values()]).sum()


def scaled(tensors: Tensors, factor: torch.Tensor | float) -> Tensors:
    """Return every tensor times the factor."""
    return {name: tensor * factor for name, tensor in tensors.items()}


def clipped(tensors: Tensors, longest: float) -> Tensors:
    """Return the tensors, scaled down if their joint length is over `longest`."""
    return scaled(tensors, (longest / squared_length(tensors).sqrt()).clamp(max=1))


def minus(first: Tensors, second: Tensors) -> Tensors:
    """Return `first - second` for each name in `first`."""
    return {name: tensor - second[name] for name, tensor in first.items()}


def plus(first: Tensors, second: Tensors, times: float = 1) -> Tensors:
    """Return `first + times * second`. A tensor whose name is not in `second` is left as it is."""
    return first | {name: first[name].add(tensor, alpha=times) for name, tensor in second.items()}


def zeros_like(tensors: Tensors) -> Tensors:
    """Return zeros with the same names and shapes."""
    return {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}
