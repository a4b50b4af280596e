"""Losses for each row of a batch, from which methods build their `loss`. Logits are shaped (rows, classes)."""

from __future__ import annotations

import math

from fedgeom.utils.lazy import torch

_LOG_OF_ZERO = math.log(1e-4)
_PROBABILITY_FLOOR = 1e-7


def masked_mean(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return the mean of the values where `mask` is 1, or 0 if it is 1 nowhere."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def batch_means(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return `masked_mean` over the last axis alone, which for a stack of batches gives each one's mean."""
    return (values * mask).sum(-1) / mask.sum(-1).clamp(min=1)


def log_probabilities(logits: torch.Tensor) -> torch.Tensor:
    """Return `log_softmax` over the last axis. PyTorch's is ten times slower there when the classes are few."""
    return logits.movedim(-1, 0).log_softmax(0).movedim(0, -1)


def at_label(values: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Return each row's value at its label."""
    return values.gather(-1, y[..., None]).squeeze(-1)


def cross_entropy(logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Return each row's cross-entropy, −ln p[y]."""
    return -at_label(log_probabilities(logits), y)


def symmetric_cross_entropy(logits: torch.Tensor, y: torch.Tensor, alpha: float, beta: float) -> torch.Tensor:
    """Return each row's α·CE + β·RCE, where the reverse cross-entropy takes ln 0 to be ln 10⁻⁴."""
    log_p = log_probabilities(logits)
    p = log_p.exp().clamp(min=_PROBABILITY_FLOOR)
    reverse = -_LOG_OF_ZERO * (p.sum(-1) - at_label(p, y))
    return -alpha * at_label(log_p, y) + beta * reverse


def forward_corrected(logits: torch.Tensor, y: torch.Tensor, transition: torch.Tensor) -> torch.Tensor:
    """Return each row's −ln (pT)[y], where T's rows are true classes and its columns given labels."""
    return -(at_label((transition.mT @ log_probabilities(logits).exp().mT).mT, y) + 1e-12).log()


def nt_xent(first: torch.Tensor, second: torch.Tensor, temperature: float) -> torch.Tensor:
    """Return SimCLR's loss for each of the 2B views. A view's twin is its positive, and all others are negatives."""
    views = torch.nn.functional.normalize(torch.cat([first, second]), dim=-1)
    diagonal = torch.eye(len(views), dtype=torch.bool, device=views.device)
    twins = torch.arange(len(views), device=views.device).roll(len(first))
    return cross_entropy((views @ views.T / temperature).masked_fill(diagonal, -torch.inf), twins)


def entropy(logits: torch.Tensor) -> torch.Tensor:
    """Return the entropy of each row's predicted distribution."""
    log_p = log_probabilities(logits)
    return -(log_p.exp() * log_p).sum(-1)


def divergence(log_p: torch.Tensor, log_q: torch.Tensor) -> torch.Tensor:
    """Return KL(p‖q) for each row, given the logarithms of both distributions."""
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def cosine(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Return the cosine similarity along the last axis."""
    return (torch.nn.functional.normalize(first, dim=-1) * torch.nn.functional.normalize(second, dim=-1)).sum(-1)


def one_hot(y: torch.Tensor, classes: int) -> torch.Tensor:
    """Return the labels one-hot, as floats. PyTorch's version checks the values, which no stack or graph allows."""
    return (y[..., None] == torch.arange(classes, device=y.device)).float()
