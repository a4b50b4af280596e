"""A mixture of two Gaussians on a line, fitted as scikit-learn does but to many batches at once."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from fedgeom.lazy import torch

_VARIANCE_FLOOR = 1e-6
_TOLERANCE = 1e-3
_MOST_ITERATIONS = 100
_GPU_ITERATIONS = 20
"""Asking a GPU whether the fit has settled would stall it, so it always makes this many."""


def low_posterior(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Each value's posterior for the component with the smaller mean, along the last axis.

    Only values where `mask` is 1 are fitted. With under two distinct values, every posterior is 1.
    """
    return _vmap_aware_fit().apply(values.detach(), mask)


@cache
def _vmap_aware_fit() -> Any:
    """`_fit` as an operation to which `torch.vmap` hands the whole stack, so that it can stop early."""

    class Fit(torch.autograd.Function):
        @staticmethod
        def forward(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            return _fit(values, mask)

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            """There is no gradient to prepare for."""

        @staticmethod
        def vmap(info: Any, axes: tuple[int, int], *stacks: torch.Tensor) -> tuple[torch.Tensor, int]:
            return _fit(*(stack.movedim(axis, 0) for stack, axis in zip(stacks, axes, strict=True))), 0

    return Fit


def _fit(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    can_wait = _can_wait(values)
    precision = torch.float32 if values.device.type == "mps" else torch.float64
    mask = mask.to(precision)
    count = mask.sum(-1, keepdim=True)
    x = values.to(precision) - (values * mask).sum(-1, keepdim=True) / count
    low, separable = _two_means(x, mask)
    x, mask, count = x[..., None, :], mask[..., None, :], count[..., None]  # An axis for the components.

    belonging = torch.stack([low, ~low], dim=-2).to(precision)
    likelihood = torch.full_like(count, -math.inf)
    settled = ~separable[..., None]
    for _ in range(_MOST_ITERATIONS if can_wait else _GPU_ITERATIONS):
        scores, _ = _log_densities(x, belonging * mask)
        evidence = torch.logaddexp(*scores.split(1, dim=-2))
        belonging = torch.where(settled, belonging, (scores - evidence).exp())
        previous, likelihood = likelihood, (evidence * mask).sum(-1, keepdim=True) / count
        settled = settled | ((likelihood - previous).abs() < _TOLERANCE)
        if can_wait and settled.all():
            break

    scores, means = _log_densities(x, belonging * mask)
    first_is_low = means[..., 0, :] <= means[..., 1, :]
    margin = scores[..., 0, :] - scores[..., 1, :]
    posterior = torch.where(first_is_low, margin, -margin).sigmoid()
    return torch.where(separable, posterior, 1).to(values.dtype)


def _can_wait(values: torch.Tensor) -> bool:
    return values.device.type == "cpu"


def _log_densities(x: torch.Tensor, belonging: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """ln(weight × density) under the components that best fit `belonging`, and their means."""
    mass = belonging.sum(-1, keepdim=True) + 1e-15
    means = (belonging * x).sum(-1, keepdim=True) / mass
    squares = (x - means).square()
    variances = (belonging * squares).sum(-1, keepdim=True) / mass + _VARIANCE_FLOOR
    peaks = (mass / mass.sum(-2, keepdim=True)) * (2 * math.pi * variances).rsqrt()
    return peaks.log() - squares / (2 * variances), means


def _two_means(centred: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The lower cluster of k-means, which on a line is exact, and whether there are two clusters."""
    ordered = torch.where(mask > 0, centred, math.inf).sort(-1).values
    following = torch.nn.functional.pad(ordered[..., 1:], (0, 1), value=math.inf)
    is_gap = (following > ordered) & following.isfinite()
    below = torch.arange(1, centred.shape[-1] + 1, device=centred.device)
    spread_between = ordered.cumsum(-1).square() / (below * (mask.sum(-1, keepdim=True) - below))
    cut = torch.where(is_gap, spread_between, -1).argmax(-1, keepdim=True)
    return centred <= ordered.gather(-1, cut), is_gap.any(-1, keepdim=True)
