"""Whether a private audit can be believed. It uses exact values, but stays at the site and moves no flag."""

from __future__ import annotations

from collections.abc import Sequence

from fedgeom.core.record import Record
from fedgeom.core.trust import SMALL_SITE, Doubt
from fedgeom.methods.private_fedjoint.mechanism import NOISE_LIMIT
from fedgeom.utils.lazy import torch

_LEAST_PRECISION = 0.8
_CLEAREST_SHARE = 0.25


def expected_precision(flagged: torch.Tensor, posterior: torch.Tensor, scores: torch.Tensor, y: torch.Tensor) -> float:
    """Estimate the share of a site's flags that are right, as the lower of two figures.

    One is the posterior's mean confidence in the flagged rows' classes, which is low where the model is lost. The
    other allows only as many errors as the labels have on the rows that the model finds clearest, which shows flags
    that mark hard rows at a clean site.

    Args:
        flagged: Booleans shaped (rows,), of which at least one is true.
        posterior: Class probabilities given each row's input and label, shaped (rows, classes).
        scores: The model's log-probabilities given the input alone, of the same shape.
        y: The given labels.
    """
    confidence, predicted = scores.max(1)
    clearest = confidence.topk(max(1, int(_CLEAREST_SHARE * len(y)))).indices
    noise_rate = (predicted != y)[clearest].double().mean()
    highest_rate = noise_rate + 2 * (noise_rate * (1 - noise_rate) / len(clearest)).sqrt()
    return min(float(posterior[flagged].amax(1).mean()), float(highest_rate / flagged.double().mean()))


def doubts_about(
    flagged: torch.Tensor,
    posterior: torch.Tensor,
    scores: torch.Tensor,
    y: torch.Tensor,
    classes: Sequence[str],
    relative_noise: float,
) -> Record:
    """Return the audit's `doubts`. The noise leaves too little to judge classes apart, so each shares the site's."""
    doubt = None
    if relative_noise > NOISE_LIMIT:
        doubt = Doubt.PRIVACY_NOISE.value
    elif flagged.any() and expected_precision(flagged, posterior, scores, y) < _LEAST_PRECISION:
        doubt = Doubt.WEAK_FLAGS.value
    elif 2 * flagged.sum() > len(y):
        doubt = Doubt.MOSTLY_WRONG.value
    elif len(y) < SMALL_SITE:
        doubt = Doubt.SMALL_SITE.value
    return {"site": doubt, "classes": {classes[label]: doubt for label in y.unique().tolist()}}
