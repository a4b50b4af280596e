"""The accuracy of several models at one site, with 95% intervals: the entry `accuracy` of a site in summary.json.

It is measured on the site's test data, or else estimated from out-of-fold predictions of its training rows, some of
whose labels are wrong. `pipeline/gains.py` supplies the models and the predictions.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from fedgeom.core.record import Record
from fedgeom.data.dataset import Dataset
from fedgeom.evaluation.intervals import Z, wilson
from fedgeom.models.classifier import Classifier
from fedgeom.utils.lazy import np

MODELS = ("alone", "shared", "adapted")
_LEAST_SINGULAR_VALUE = 0.05
"""Classes that a site's labels tell apart less well than this are not told apart, as the inverse would explode."""
_LEFT_OUT = 0.2
"""The share of the rows that each fold's fit lacks. That costs a site alone most, so the gain is unsure by as much."""


def on_test_data(models: Mapping[str, Classifier], data: Dataset) -> Record:
    """Score some of the `MODELS` on the site's test data, whose labels are taken to be right."""
    labels = data.text["label"]
    right = {
        name: np.array(model.classes, object)[model.decide(model.probabilities(data.x))] == labels
        for name, model in models.items()
    }
    recall = {
        label: {name: float(rows[labels == label].mean()) for name, rows in right.items()}
        for label in np.unique(labels)
    }
    return _figures("test", {name: rows.astype(float) for name, rows in right.items()}) | {"recall": recall}


def out_of_fold(
    predicted: Mapping[str, np.ndarray],
    labels: np.ndarray,
    certain: np.ndarray,
    transition: np.ndarray,
    p_right: np.ndarray,
) -> Record:
    """Estimate the accuracy that the `MODELS` have on the true classes of the site's training rows.

    A row scores the entry [predicted class, label] of the inverse of `transition`. If labelling errors depend only on
    the true class, that score's mean is 1 for a right prediction and 0 for a wrong one. This is Natarajan's unbiased
    estimator. Unlike agreement with the audit's suggestions, it does not favour the model that made the audit.

    The transition is itself an estimate, and hard rows are easily taken for wrong labels. The intervals are therefore
    widened by the mean of p(1 - p) over `p_right`, which does not shrink as rows are added.

    Args:
        predicted: Each model's class number for each row, from a fit that left the row out.
        labels: The given labels.
        certain: Whether a person has settled each label.
        transition: The probability of each label given each true class, shaped (label, class).
        p_right: The probability that each label is right.
    """
    inverse = np.linalg.pinv(transition, _LEAST_SINGULAR_VALUE)
    scores = {name: np.where(certain, rows == labels, inverse[rows, labels]) for name, rows in predicted.items()}
    return _figures("out-of-fold", scores, float(np.mean(p_right * (1 - p_right))))


def _figures(source: str, scores: Mapping[str, np.ndarray], ambiguity: float = 0) -> Record:
    means = {name: float(rows.mean().clip(0, 1)) for name, rows in scores.items()}
    figures = dict.fromkeys(MODELS) | means | {"source": source, "rows": len(next(iter(scores.values())))}
    figures["intervals"] = {name: _interval(means[name], rows, ambiguity) for name, rows in scores.items()}
    if "alone" not in scores:
        return figures
    gain, differences = means["adapted"] - means["alone"], scores["adapted"] - scores["alone"]
    # Both models meet the same rows. Agresti and Min's pseudo-counts keep some width where they always agree.
    half = Z * math.sqrt(len(differences) * differences.var() + 1) / (len(differences) + 2)
    if source == "out-of-fold":
        half = math.hypot(half, ambiguity, gain * _LEFT_OUT)
    return figures | {"gain": gain, "gain_interval": [max(gain - half, -1.0), min(gain + half, 1.0)]}


def _interval(mean: float, scores: np.ndarray, ambiguity: float) -> list[float]:
    """Return Wilson's interval, widened in quadrature by the variance that wrong labels add and by `ambiguity`."""
    low, high = wilson(mean * len(scores), len(scores))
    added = Z * math.sqrt(max(scores.var() - mean * (1 - mean), 0) / len(scores))
    return [
        max(mean - math.hypot(mean - low, added, ambiguity), 0.0),
        min(mean + math.hypot(high - mean, added, ambiguity), 1.0),
    ]
