"""Telling wrong labels from hard inputs: a hierarchical model of each site's scale of logits and rate of noise.

A lower scale and a higher rate both explain labels that disagree with the model, and one site's rows often cannot
say which it is. So the task has a scale and a rate, each site's lie near those, and all are inferred together on a
grid. A site sums up what its rows say about the task's pair as `evidence`, a log-likelihood shaped (scale, rate),
which adds over sites. fedjoint's `noise_fit.py` calls this module.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

from fedgeom.stats.constants import FEDJOINT
from fedgeom.utils.lazy import torch

_LOWEST_SCALE, _SCALES = 2**-1.5, 12
_STEP = math.log(2) / 2
_SUBDIVISIONS = 4
"""The likelihood is smooth in the scale, so it is computed at a few scales and interpolated between them."""
_SMALLEST_EXPONENT = -200
_OVERLAP = 0.1
"""Classes overlap if this share of the rows lies near a border. With no signal at all, about a quarter does."""
_ROWS_FOR_A_MEDIAN = 10


class Grid(NamedTuple):
    """The values among which a scale and a rate are inferred."""

    scales: torch.Tensor
    """Those at which a likelihood is computed."""
    log_scales: torch.Tensor
    """The finer ones at which evidence is kept."""
    rates: torch.Tensor
    """Evenly spaced in arcsin √rate, in which all rates are equally hard to tell apart. The first stands for clean."""


class Level(NamedTuple):
    """One site's posterior means, and its part of the next pooled evidence."""

    log_scale: float
    rate: float
    """The share of the labels that are wrong."""
    unreadable: float
    """The share of the rows whose predictions are no better than the class shares."""
    complexity: float
    """How far the log marginal likelihood lies below the best log-likelihood: the price of fitting all three."""
    evidence: torch.Tensor


@cache
def grid() -> Grid:
    """Return the grid: scales from 0.35 to 16, and rates from 0.0016 to 0.95."""
    log_scales = math.log(_LOWEST_SCALE) + torch.arange((_SCALES - 1) * _SUBDIVISIONS + 1) * _STEP / _SUBDIVISIONS
    return Grid(log_scales[::_SUBDIVISIONS].exp(), log_scales, torch.linspace(0.04, 1.35, 32).sin().square())


def no_evidence() -> torch.Tensor:
    """Return the evidence of no rows."""
    return torch.zeros(len(grid().log_scales), len(grid().rates))


def at_scale(by_scale: torch.Tensor, log_scale: float) -> torch.Tensor:
    """Interpolate in a table that has a row for each of the grid's `scales`."""
    place = min(max((log_scale - math.log(_LOWEST_SCALE)) / _STEP, 0), _SCALES - 1)
    below = min(int(place), _SCALES - 2)
    return by_scale[below].lerp(by_scale[below + 1], place - below)


def unreadable_share(relative_margin: float) -> float:
    """Return the most of a site's rows that the model may be unable to read, judged without their labels.

    `relative_margin` is the site's mean logit margin divided by the pooled one. The share is 0.05 where that is 0.9,
    and 0.5 where it is 0.7.
    """
    return min(1, (-2 * math.log(min(max(relative_margin, 1e-30), 1))) ** 2)


def least_scale(logits: torch.Tensor) -> float:
    """Return the lowest scale that a gap between the classes allows, judged without labels. It is 0 if there is no gap.

    A head can fit the wrong labels of tight clusters exactly, by being unsure of every row. But classes that overlap
    have rows near their borders. So where next to none is within half its class's median margin, the odds against
    nine rows in ten may be no higher than the share that are.

    Args:
        logits: Without class priors, shaped (class, row).
    """
    top, predicted = logits.max(0)
    margins = top - logits.scatter(0, predicted[None], -torch.inf).amax(0)
    by_class = margins[predicted.argsort()].split(predicted.bincount().tolist())
    if not (by_class := tuple(each for each in by_class if len(each) >= _ROWS_FOR_A_MEDIAN)):
        return 0
    margins = torch.cat(by_class)
    near = (2 + sum(int((each <= each.median() / 2).sum()) for each in by_class)) / len(margins)
    if near >= _OVERLAP:
        return 0
    return max(0, math.log(1 / near - 1 / _OVERLAP)) / max(float(margins.quantile(0.1)), 1e-6)


def infer(
    log_likelihood: torch.Tensor,
    pooled: torch.Tensor,
    pattern: torch.Tensor,
    unreadable: float,
    lenient: bool = False,
    lowest_scale: float = 0,
) -> Level:
    """Return a site's level of noise.

    Args:
        log_likelihood: The site's Σℓ at each of the grid's `scales` and `rates`.
        pooled: The sum of all sites' evidence from the previous exchange.
        pattern: The site's pattern of errors, which bounds its rate since no class can be more than all wrong.
        unreadable: The result of `unreadable_share`. Such rows look like wrong labels, so the site's apparent rate
            may exceed its true rate by up to this share of the right labels.
        lenient: Whether to lower the rate by one standard deviation, as far as such rows could explain its errors.
        lowest_scale: The result of `least_scale`.
    """
    _, log_scales, rates = grid()
    fine = torch.nn.functional.interpolate(
        log_likelihood[None, None], pooled.shape, mode="bicubic", align_corners=True
    )[0, 0]
    impossible = (rates * (1 - pattern.diag().min()) > 1) & (rates > rates[0])
    impossible = impossible | ((log_scales.exp() < lowest_scale) & (log_scales < log_scales[-1]))[:, None]
    likelihood = _weights(fine.masked_fill(impossible, -torch.inf).flatten()).view_as(fine)

    # Each kernel is P(row | column).
    excess = (rates[:, None] - rates) / (1 - rates)
    apparent_kernel = torch.nn.functional.normalize(((excess >= 0) & (excess <= unreadable)).double(), p=1, dim=0)
    prior = _scale_kernel() @ _task_posterior(pooled, len(pattern)) @ _rate_kernel().T

    by_true_rate = likelihood @ apparent_kernel
    true, apparent = prior * by_true_rate, likelihood * (prior @ apparent_kernel.T)
    evidence = (_scale_kernel().T @ by_true_rate @ _rate_kernel()).log()
    rate = _mean(rates, true.sum(0))
    if lenient:
        deviation = _mean((rates - rate).square(), true.sum(0)) ** 0.5
        rate = max(rate - deviation * min(1, unreadable / rate), float(rates[0]))
    excess_rate = max(0, _mean(rates, apparent.sum(0)) - rate) / (1 - rate)
    complexity = float((likelihood.max() / true.sum()).log())
    return Level(_mean(log_scales, apparent.sum(1)), rate, excess_rate, complexity, evidence.float())


def task_rate(pooled: torch.Tensor, classes: int) -> float:
    """Return the rate of noise that most sites share, given the sum of their evidence. Unlike sites do not move it."""
    return _mean(grid().rates, _task_posterior(pooled, classes).sum(0))


def _task_posterior(pooled: torch.Tensor, classes: int) -> torch.Tensor:
    """Return the posterior on the task's scale and rate."""
    return _weights((pooled + _log_prior(classes)).flatten()).view_as(pooled)


def _clean_or_any() -> torch.Tensor:
    """Return the prior on a rate of which nothing is known: clean with probability a half, and otherwise any."""
    prior = torch.full_like(grid().rates, 0.5 / len(grid().rates))
    prior[0] += 0.5
    return prior


@cache
def _log_prior(classes: int) -> torch.Tensor:
    """Return the log prior on the task's scale and rate. Its labels must be better than chance."""
    _, log_scales, rates = grid()
    of_scale = -(((log_scales - math.log(FEDJOINT.usual_scale)) / FEDJOINT.task_spread) ** 2) / 2
    return of_scale[:, None] + (_clean_or_any() * (rates <= 1 - 1 / classes)).log()


@cache
def _scale_kernel() -> torch.Tensor:
    """Return P(a site's scale | the task's scale)."""
    return _gaussian(grid().log_scales[:, None], grid().log_scales, FEDJOINT.site_spread)


@cache
def _rate_kernel() -> torch.Tensor:
    """Return P(a site's rate | the task's rate): near it, unless the site is unlike the others."""
    angles = grid().rates.sqrt().asin()
    near = _gaussian(angles[:, None], angles, FEDJOINT.rate_spread)
    return near.lerp(_clean_or_any().double()[:, None], FEDJOINT.unlike_sites)


def _gaussian(values: torch.Tensor, means: torch.Tensor, deviation: float) -> torch.Tensor:
    """Return normal densities that sum to 1 over the `values`, which run along the first axis."""
    return _weights(-(((values - means) / deviation) ** 2) / 2)


def _weights(logs: torch.Tensor) -> torch.Tensor:
    """Return the softmax along the first axis in float64, with a floor so that no product of weights is 0."""
    return (logs - logs.amax(0)).clamp(min=_SMALLEST_EXPONENT).double().softmax(0)


def _mean(values: torch.Tensor, weights: torch.Tensor) -> float:
    """Return the weighted mean of the values."""
    return float(weights @ values.double() / weights.sum())
