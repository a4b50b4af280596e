"""Fitting linear softmax heads from sums in few steps, for fedjoint. The inputs are centred and uncorrelated.

A head is shaped (class, feature), and the last feature is a constant.
"""

from __future__ import annotations

import math

from fedgeom.utils.lazy import torch

_DAMPING = 2
"""The curvature is taken class by class. That of all classes together is at most twice as much."""
_ONE_ROW = 0.3
"""About the curvature that a single row adds along itself, which tells when a class has few."""


def discriminant(sums: torch.Tensor, variances: torch.Tensor, constant: float, penalty: float) -> torch.Tensor:
    """Return the head of linear discriminant analysis, from the `sums` of each class's inputs, without priors.

    It would be overconfident, so it is scaled to favour a typical row's class by ln C at most.
    """
    classes, counts = sums.shape[-2], sums[..., -1:] / constant
    rows = counts.sum(-2, keepdim=True).clamp(min=1)
    means = sums[..., :-1] / (counts + 1)
    weights = means / (variances[:-1] + 2 * penalty * classes / rows)
    margins = (weights * means).sum(-1, keepdim=True)
    scale = (math.log(classes) * rows / (margins * counts).sum(-2, keepdim=True).clamp(min=1e-12)).clamp(max=1)
    heads = scale * torch.cat([weights, -margins / (2 * constant)], -1)
    return heads - heads.mean(-2, keepdim=True)


def logit_spread(heads: torch.Tensor, variances: torch.Tensor) -> float:
    """Return the root mean square of the heads' logits over all rows, less their means over rows and over classes."""
    weights = heads[..., :-1] - heads[..., :-1].mean(-2, keepdim=True)
    return max(float((weights.square() @ variances[:-1]).mean().sqrt()), 1e-12)


def newton_step(
    gradients: torch.Tensor, curvature: torch.Tensor, variances: torch.Tensor, constant: float, penalty: float
) -> torch.Tensor:
    """Return the gradients divided by each class's Hessian, taken as a diagonal plus the outer product of one mean.

    `curvature` is Σ wz for each class, where w is the loss's second derivative in that class's logit.
    """
    mass = curvature[:, -1:] / constant + 1e-3
    centre, mass = curvature / mass, _DAMPING * mass
    # The edge of the Marchenko-Pastur law: a sample's largest variance exceeds its population's.
    diagonal = ((mass * variances).sqrt() + _ONE_ROW**0.5).square() + penalty
    step, along = gradients / diagonal, centre / diagonal
    overlap = (step * centre).sum(-1, keepdim=True)
    return step - along * overlap / (1 / mass + (along * centre).sum(-1, keepdim=True))  # Sherman-Morrison.
