"""Mixup, for the methods that use it: each row is blended with another of its batch, and both labels count."""

from __future__ import annotations

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.train.losses import cross_entropy
from fedgeom.utils.lazy import torch


def mixup_draws(batches: Tensors, alpha: float, key: Key) -> Tensors:
    """Draw a share from Beta(α, α) for each batch, and a uniform number for each row. An α of 0 mixes nothing."""
    steps, width = batches["numbers"].shape
    shares = torch.tensor(key.child("shares").rng().beta(alpha, alpha, (steps, 1))) if alpha else torch.ones(steps, 1)
    return {"mix": shares.float(), "lots": key.child("lots").uniform(1, steps, width)}


def mixed(batch: Tensors, partners: torch.Tensor) -> torch.Tensor:
    """Return the batch's inputs, each blended with that of the row which `partners` names."""
    x = batch["x"].float()
    return batch["mix"] * x + (1 - batch["mix"]) * x[partners]


def mixed_losses(logits: torch.Tensor, batch: Tensors, partners: torch.Tensor) -> torch.Tensor:
    """Return each row's cross-entropies for its label and its partner's, blended as the inputs were."""
    first, second = (cross_entropy(logits, y) for y in (batch["y"], batch["y"][partners]))
    return batch["mix"] * first + (1 - batch["mix"]) * second
