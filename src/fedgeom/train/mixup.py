"""Mixup: each row is blended with another of its batch, and the loss counts both their labels."""

from __future__ import annotations

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.train.losses import cross_entropy
from fedgeom.utils.lazy import torch


def mixup_draws(batches: Tensors, alpha: float, key: Key) -> Tensors:
    """A share from Beta(α, α) for each batch, and a lot for each row. An α of 0 mixes nothing."""
    steps, width = batches["numbers"].shape
    shares = torch.tensor(key.child("shares").rng().beta(alpha, alpha, (steps, 1))) if alpha else torch.ones(steps, 1)
    return {"mix": shares.float(), "lots": key.child("lots").uniform(1, steps, width)}


def mixed(batch: Tensors, partners: torch.Tensor) -> torch.Tensor:
    x = batch["x"].float()
    return batch["mix"] * x + (1 - batch["mix"]) * x[partners]


def mixed_losses(logits: torch.Tensor, batch: Tensors, partners: torch.Tensor) -> torch.Tensor:
    own, other = (cross_entropy(logits, y) for y in (batch["y"], batch["y"][partners]))
    return batch["mix"] * own + (1 - batch["mix"]) * other
