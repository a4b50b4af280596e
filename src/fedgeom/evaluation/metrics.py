"""Scores of predictions and audits against true labels, for the evaluator and the summary.

`truth` and `predicted` are class numbers shaped (rows,).
"""

from __future__ import annotations

from collections.abc import Sequence

from fedgeom.core.record import Record
from fedgeom.data.groups import rows_by_value
from fedgeom.evaluation import intervals
from fedgeom.utils.lazy import np, torch


def accuracy(truth: np.ndarray, predicted: np.ndarray) -> float:
    """Return the share of predictions that are right."""
    return float(np.mean(truth == predicted))


def by_neighbours(known: torch.Tensor, labels: np.ndarray, asked: torch.Tensor) -> np.ndarray:
    """Return the commonest label among each `asked` row's 20 nearest `known` rows, by cosine distance."""
    from sklearn.neighbors import KNeighborsClassifier

    voters = KNeighborsClassifier(min(20, len(labels)), metric="cosine")
    return voters.fit(known.nan_to_num().numpy(), labels).predict(asked.nan_to_num().numpy())


def classification(truth: np.ndarray, predicted: np.ndarray) -> Record:
    """Return the accuracy and its interval, and macro precision and F1 over the classes that occur or are predicted."""
    # Every run ends here, and importing scikit-learn for these two means would take over a second.
    classes, numbers = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
    true, called = np.split(numbers, 2)
    hits, rows, calls = (np.bincount(each, minlength=len(classes)) for each in (true[true == called], true, called))
    precision, f1 = np.mean(hits / calls.clip(min=1)), np.mean(2 * hits / (rows + calls))
    return {**_share("accuracy", truth == predicted), "precision": float(precision), "f1": float(f1)}


def by_class(truth: np.ndarray, predicted: np.ndarray, names: Sequence[str]) -> Record:
    """Return the recall of each class that occurs, and their mean, which is the balanced accuracy."""
    recall = {names[label]: accuracy(label, predicted[truth == label]) for label in np.unique(truth)}
    return {"balanced_accuracy": float(np.mean(list(recall.values()))), "recall": recall}


def binary(positive: np.ndarray, called_positive: np.ndarray, scores: np.ndarray) -> Record:
    """Return sensitivity, specificity and AUROC with their intervals, leaving out any whose class does not occur.

    Args:
        positive: Whether each row is of the positive class.
        called_positive: Whether it was predicted to be.
        scores: Its predicted probability of being so.
    """
    figures = _share("sensitivity", called_positive[positive]) | _share("specificity", ~called_positive[~positive])
    if positive.any() and not positive.all():
        area = _area_under_roc(positive, scores)
        interval = intervals.for_auroc(area, int(positive.sum()), int((~positive).sum()))
        figures |= {"auroc": area, "auroc_interval": interval}
    return figures


def _share(name: str, successes: np.ndarray) -> Record:
    if not len(successes):
        return {}
    return {
        name: float(successes.mean()),
        f"{name}_interval": intervals.wilson(int(successes.sum()), len(successes)),
    }


def by_domain(truth: np.ndarray, predicted: np.ndarray, domains: np.ndarray) -> Record:
    """Return the accuracy in each domain, with their mean and standard deviation."""
    scores = {name: accuracy(truth[rows], predicted[rows]) for name, rows in rows_by_value(domains).items()}
    average, deviation = spread(list(scores.values()))
    return {"domains": scores, "domain_avg": average, "domain_std": deviation}


def spread(scores: Sequence[float]) -> tuple[float, float]:
    """Return GGEUR's AVG and STD of the domains' scores. The deviation's divisor is the number of domains."""
    return float(np.mean(scores)), float(np.std(scores))


def detection(wrong: np.ndarray, flagged: np.ndarray, p_wrong: np.ndarray) -> Record:
    """Return how well an audit found the labels that are `wrong`. A score that is undefined is None."""
    errors, flags, found = int(wrong.sum()), int(flagged.sum()), int((wrong & flagged).sum())
    return {
        "errors": errors,
        "found": found,
        "precision": found / flags if flags else None,
        "recall": found / errors if errors else None,
        "f1": 2 * found / (errors + flags) if errors else None,
        "auc": _area_under_roc(wrong, p_wrong) if 0 < errors < len(wrong) else None,
    }


def _area_under_roc(positive: np.ndarray, scores: np.ndarray) -> float:
    """Count the pairs that are in order. This runs after every round, and scikit-learn's is several times slower."""
    ordered, asked = np.sort(scores[~positive]), np.sort(scores[positive])
    beaten = ordered.searchsorted(asked, "left").sum() + ordered.searchsorted(asked, "right").sum()
    return float(beaten / (2 * len(ordered) * len(asked)))
