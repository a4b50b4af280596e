"""SGD and Adam as pure functions, for the plain loop. `torch.optim` hides its state, and is slow to import."""

from __future__ import annotations

from fedgeom.core.record import Tensors
from fedgeom.train.settings import TrainSettings
from fedgeom.utils.lazy import torch


def initial_moments(settings: TrainSettings, weight: torch.Tensor) -> Tensors:
    """Return the optimizer's state for one weight before its first step."""
    names = ("first", "second") if settings.optimizer == "adam" else ("first",)
    return {name: torch.zeros_like(weight) for name in names}


def descend(
    settings: TrainSettings, weight: torch.Tensor, gradient: torch.Tensor, moments: Tensors, step: int
) -> tuple[torch.Tensor, Tensors]:
    """Return one weight and its moments after the optimizer's step number `step`, counted from 1."""
    if settings.optimizer == "sgd":
        velocity = gradient.add(moments["first"], alpha=settings.momentum)
        return weight.add(velocity, alpha=-settings.learning_rate), {"first": velocity}

    beta1, beta2 = settings.betas
    first = (moments["first"] * beta1).add(gradient, alpha=1 - beta1)
    second = (moments["second"] * beta2).add(gradient * gradient, alpha=1 - beta2)
    spread = (second / (1 - beta2**step)).sqrt() + settings.epsilon
    direction = first / (spread * (1 - beta1**step))
    return weight.add(direction, alpha=-settings.learning_rate), {"first": first, "second": second}
