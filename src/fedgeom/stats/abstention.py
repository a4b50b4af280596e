"""The scores by which a linear model doubts a row, and their thresholds at a stated rate of false alarms.

A row is unfamiliar if it lies far from the training data while no class claims it strongly, and unsure if its
likeliest class has a low probability. Each site counts its out-of-fold scores in fixed bins, and the thresholds are
quantiles of the summed counts. `methods/fedjoint/cross_validation.py` collects them, and a `Classifier` applies them.
"""

from __future__ import annotations

import math

from fedgeom.utils.lazy import torch

RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
"""The shares of familiar rows that a user may choose to have marked. A model has thresholds for each."""
DEFAULT_RATE = 0.05
FEWEST_ROWS = 100
"""With fewer rows, the tails of the scores are too little known to state any rate."""
DOUBTS = ("", "unsure", "unfamiliar")
PROJECTION, FLOOR, THRESHOLDS = TENSORS = ("abstention.projection", "abstention.floor", "abstention.thresholds")
"""The names that a model's weights have for what it needs to abstain."""

_SHRINKAGE = 0.1
"""The share of the mean variance that is added to every direction's, as the weakest are poorly estimated."""
_UNFAMILIAR_SHARE = 0.8
_BINS, _REACH = 1024, 5.0
"""The bins are even in asinh(score), from -`_REACH` to `_REACH`."""


def metric(directions: torch.Tensor, variances: torch.Tensor) -> dict[str, torch.Tensor]:
    """Return the tensors from which `distances` computes Mahalanobis distances.

    Args:
        directions: The training data's leading principal directions, as unit columns shaped (feature, component).
        variances: The variance along each. Any other direction is taken to have the least of them.
    """
    variances = variances + _SHRINKAGE * variances.mean() + 1e-12
    return {PROJECTION: directions * (1 - variances.min() / variances).sqrt(), FLOOR: variances.min()}


def distances(x: torch.Tensor, metric: dict[str, torch.Tensor]) -> torch.Tensor:
    """Return the squared Mahalanobis distance of each centred row of `x` from the training data's mean."""
    return (x.square().sum(1) - (x @ metric[PROJECTION]).square().sum(1)).clamp(min=0) / metric[FLOOR]


def leave_one_out(distances: torch.Tensor, rows: int) -> torch.Tensor:
    """Return the distances that training rows would have if each were left out of the mean and covariance of `rows`.

    Without this, new rows would look far away whenever the rows do not greatly outnumber the features. The formula
    is Sherman and Morrison's.
    """
    others = max(rows - 1, 1)
    return distances * (rows / others) / (1 - distances / others).clamp(min=1e-3)


def scores(distances: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """Return three scores that rise with doubt, shaped (3, row), given logits shaped (row, class).

    They are the log-odds against the likeliest class; the log of the distance over the log-sum-exp of the centred
    logits, which says how strongly any class claims the row; and the log of the distance alone.
    """
    top = logits.max(1, keepdim=True)
    against = logits.scatter(1, top.indices, -math.inf).logsumexp(1) - top.values[:, 0]
    far = distances.log()
    unclaimed = far - (logits.logsumexp(1) - logits.mean(1)).log()
    return torch.stack([against, unclaimed, far]).nan_to_num(math.inf)


def histograms(scores: torch.Tensor) -> torch.Tensor:
    """Count each of the three `scores` in fixed bins. The result is shaped (3, bin), and adds up over sites."""
    bins = torch.bucketize(scores.contiguous(), _upper_edges()[:-1])
    return torch.stack([row.bincount(minlength=_BINS) for row in bins])


def thresholds(histograms: torch.Tensor) -> torch.Tensor:
    """Return the three scores' thresholds for each of `RATES`, shaped (rate, 3).

    A rate is divided between the first two scores, so that at most that share of familiar rows exceeds either. Beyond
    the default rate, all that is added goes to unsure rows. A row whose probability of error is under the rate is
    never unsure. The third threshold only decides which doubt to name.
    """
    rates = torch.tensor(RATES)
    unfamiliar = _UNFAMILIAR_SHARE * rates.clamp(max=DEFAULT_RATE)
    shares = torch.stack([rates - unfamiliar, unfamiliar, unfamiliar], 1)
    rows = histograms[0].sum()
    allowed = (shares * (rows + 1) - 1).clamp(min=0)  # As in conformal prediction, the new row counts too.
    above = rows - histograms.cumsum(1)
    found = _upper_edges()[(above > allowed[..., None]).sum(-1)]
    found[:, 0] = found[:, 0].maximum(rates.logit())
    return found


def doubts(scores: torch.Tensor, thresholds: torch.Tensor) -> torch.Tensor:
    """Return each row's place in `DOUBTS`, given the three thresholds of one rate.

    A row between two classes is claimed by neither, so an unsure row is called unfamiliar only if it is far away too.
    """
    unsure, unclaimed, far = scores > thresholds[:, None]
    unfamiliar = torch.where(unsure, far, unclaimed)
    return torch.where(unfamiliar, DOUBTS.index("unfamiliar"), unsure * DOUBTS.index("unsure"))


def _upper_edges() -> torch.Tensor:
    return torch.linspace(-_REACH, _REACH, _BINS).sinh()
