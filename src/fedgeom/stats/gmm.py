"""A mixture of two Gaussians on a line, fitted as scikit-learn does but to many batches at once.

FedRG and several baselines use it to divide a site's rows into clean and noisy ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from fedgeom.utils.lazy import np, torch

_VARIANCE_FLOOR = 1e-6
_TOLERANCE = 1e-3
_MOST_ITERATIONS = 100
_GPU_ITERATIONS = 20
"""Asking a GPU whether the fit has settled would stall it, so without the Triton kernel it always makes this many."""
_MOST_KERNEL_VALUES = 1024
_LARGEST_LOG_ODDS = 60.0
"""Beyond this a posterior is 0 to any precision, and the odds would soon overflow."""


def low_posterior(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Fit the mixture along the last axis, and return each value's posterior for the component with the lower mean.

    Only values where `mask` is 1 are fitted. With fewer than two distinct values, every posterior is 1.
    """
    return _vmap_aware_fit().apply(values.detach(), mask)


@cache
def _vmap_aware_fit() -> Any:
    """Return `_fit` as an operation to which `torch.vmap` hands the whole stack, so that it can stop early."""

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
    """Compute `low_posterior`, by EM on the centred values from their exact two-means split."""
    precision = torch.float32 if values.device.type == "mps" else torch.float64
    mask = mask.to(precision)
    x = values.to(precision) - (values * mask).sum(-1, keepdim=True) / mask.sum(-1, keepdim=True)
    low, separable = _two_means(x, mask)
    log_odds = _log_odds(x, mask, low.to(precision), separable)
    return torch.where(separable, log_odds.sigmoid(), 1).to(values.dtype)


def _log_odds(x: torch.Tensor, mask: torch.Tensor, first: torch.Tensor, separable: torch.Tensor) -> torch.Tensor:
    """Run EM from the posteriors `first`, in the way that is quickest on the values' device."""
    if x.is_cuda and x.shape[-1] <= _MOST_KERNEL_VALUES and (kernel := _triton_kernel(x.device)):
        return kernel(x, mask, first)
    arrays = (torch.stack([torch.ones_like(x), x, x * x], -2), mask, first, ~separable)
    if _can_wait(x):  # The arrays are tiny, and a call of NumPy costs a fraction of one of PyTorch.
        return torch.from_numpy(_expectation_maximisation(np, True, *(array.numpy() for array in arrays)))
    return _expectation_maximisation(torch, False, *arrays)


@cache
def _triton_kernel(device: torch.device) -> Callable[..., torch.Tensor] | None:
    """Return EM as one kernel, or None if Triton is missing or has no compiler, which only an attempt can tell."""
    try:
        from fedgeom.stats.gmm_kernel import log_odds

        kernel = partial(log_odds, floor=_VARIANCE_FLOOR, tolerance=_TOLERANCE, iterations=_MOST_ITERATIONS)
        kernel(*torch.ones(3, 2, dtype=torch.float64, device=device))
    except Exception:
        return None
    return kernel


def _can_wait(values: torch.Tensor) -> bool:
    """Return whether reading these values is free, which it is not on a GPU."""
    return values.device.type == "cpu"


def _expectation_maximisation(xp: Any, can_wait: bool, powers: Any, mask: Any, first: Any, settled: Any) -> Any:
    """Run EM with the array library `xp`, and return each value's log-odds for the lower component.

    `powers` holds 1, x and x², shaped (..., 3, values). `first` is the starting posterior of the first component, and
    `settled`, shaped (..., 1), marks the batches that need no fit.
    """
    weighted = (powers * mask[..., None, :]).swapaxes(-1, -2)
    present, settled = mask[..., None], settled[..., None]
    totals, sums = mask[..., None, :] @ weighted, first[..., None, :] @ weighted
    columns, tolerance = totals.swapaxes(-1, -2), _TOLERANCE * totals[..., :1]
    likelihood = tolerance * -math.inf
    for _ in range(_MOST_ITERATIONS if can_wait else _GPU_ITERATIONS):
        one, other, _ = _log_densities(xp, sums, totals)
        against = ((other - one) @ powers).clip(None, _LARGEST_LOG_ODDS)
        inverse_posterior = xp.exp(against) + 1
        sums = xp.where(settled, sums, xp.reciprocal(inverse_posterior) @ weighted)
        previous, likelihood = likelihood, other @ columns + (xp.log(inverse_posterior) - against) @ present
        settled = settled | (abs(likelihood - previous) < tolerance)
        if can_wait and settled.all():
            break
    one, other, means = _log_densities(xp, sums, totals)
    return (xp.where(means[..., :1, :] <= means[..., 1:, :], one - other, other - one) @ powers)[..., 0, :]


def _log_densities(xp: Any, sums: Any, totals: Any) -> tuple[Any, Any, Any]:
    """Return ln(weight × density) + c under each component, as coefficients of 1, x and x², and the two means.

    `totals` holds the sums of those powers over the values, shaped (..., 1, 3), and `sums` the first component's part.
    """
    both = xp.concatenate([sums, totals - sums], -2)
    mass = abs(both[..., :1]) + 1e-15
    means = both[..., 1:2] / mass
    squares = means * means
    precisions = xp.reciprocal(abs(both[..., 2:] / mass - squares) + _VARIANCE_FLOOR)
    constant = xp.log(mass * mass * precisions) - squares * precisions
    coefficients = xp.concatenate([constant / 2, means * precisions, precisions / -2], -1)
    return coefficients[..., :1, :], coefficients[..., 1:, :], means


def _two_means(centred: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return which values are in the lower cluster of k-means, which on a line is exact, and whether there are two."""
    ordered = torch.where(mask > 0, centred, math.inf).sort(-1).values
    following = torch.nn.functional.pad(ordered[..., 1:], (0, 1), value=math.inf)
    is_gap = (following > ordered) & following.isfinite()
    below = torch.arange(1, centred.shape[-1] + 1, device=centred.device)
    spread_between = ordered.cumsum(-1).square() / (below * (mask.sum(-1, keepdim=True) - below))
    cut = torch.where(is_gap, spread_between, -1).argmax(-1, keepdim=True)
    return centred <= ordered.gather(-1, cut), is_gap.any(-1, keepdim=True)
