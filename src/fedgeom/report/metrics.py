"""Scores against true labels. Only the evaluator has those."""

from __future__ import annotations

from collections.abc import Sequence

from fedgeom.core.record import Record
from fedgeom.data.splits import rows_by_value
from fedgeom.lazy import np


def accuracy(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.mean(truth == predicted))


def classification(truth: np.ndarray, predicted: np.ndarray) -> Record:
    """Precision and F1 are unweighted means over the classes that occur or are predicted."""
    from sklearn.metrics import precision_recall_fscore_support

    precision, _, f1, _ = precision_recall_fscore_support(truth, predicted, average="macro", zero_division=0)
    return {"accuracy": accuracy(truth, predicted), "precision": float(precision), "f1": float(f1)}


def by_domain(truth: np.ndarray, predicted: np.ndarray, domains: np.ndarray) -> Record:
    scores = {name: accuracy(truth[rows], predicted[rows]) for name, rows in rows_by_value(domains).items()}
    average, deviation = spread(list(scores.values()))
    return {"domains": scores, "domain_avg": average, "domain_std": deviation}


def spread(scores: Sequence[float]) -> tuple[float, float]:
    """GGEUR's AVG and STD: each domain counts the same, and the divisor is the number of domains."""
    return float(np.mean(scores)), float(np.std(scores))


def detection(wrong: np.ndarray, flagged: np.ndarray, p_wrong: np.ndarray) -> Record:
    """How well wrong labels were found, over all sites' rows. A score that is undefined is None."""
    from sklearn.metrics import roc_auc_score

    errors, flags, found = int(wrong.sum()), int(flagged.sum()), int((wrong & flagged).sum())
    return {
        "errors": errors,
        "found": found,
        "precision": found / flags if flags else None,
        "recall": found / errors if errors else None,
        "f1": 2 * found / (errors + flags) if errors else None,
        "auc": float(roc_auc_score(wrong, p_wrong)) if 0 < errors < len(wrong) else None,
    }
