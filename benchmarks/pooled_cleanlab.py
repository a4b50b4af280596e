"""cleanlab with every site's rows in one place, on the very labels that our methods get. It needs `.[peers]`."""

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from common import Bench, Runs, Tables
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from fedgeom.evaluation import metrics
from fedgeom.pipeline.partition import Partition

INVERSE_PENALTIES = (0.03, 0.1, 0.3, 1, 3, 10, 30)
"""The range that fedjoint chooses from, and a step further each way."""


def cleanlab_runs(bench: Bench, title: str, dataset: str, tables: Tables) -> Runs:
    return bench.score(f"{title} cleanlab", dataset, tables, scores)


def scores(partition: Partition, seed: int) -> dict[str, float | None]:
    """Flag by out-of-fold probabilities, drop the flagged rows and fit again. C is chosen on the given labels."""
    y = partition.labels
    x, x_test = whitened(partition.train.x, partition.held_out["test"].x)
    candidates = out_of_fold(x, y, seed)
    c = min(candidates, key=lambda each: log_loss(y, candidates[each]))
    flagged = find_label_issues(y, candidates[c], n_jobs=1)
    model = LogisticRegression(C=c, max_iter=1000).fit(x[~flagged], y[~flagged])
    predicted = np.array(partition.classes)[model.predict(x_test)]
    found = metrics.detection(y != partition.truth, flagged, 1 - get_label_quality_scores(y, candidates[c]))
    return {
        "accuracy": metrics.accuracy(partition.held_out["test"].text["label"], predicted),
        "flagged_share": float(flagged.mean()),
        "detection_f1": found["f1"],
        "detection_auc": found["auc"],
    }


def whitened(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As fedjoint prepares its each inputs, so that neither gains by better features."""
    mean = train.mean(0, dtype=np.float64)
    strengths, directions = np.linalg.eigh(np.cov(train.T))
    gains = 1 / (strengths + 3 * strengths.mean())
    matrix = directions * np.sqrt(gains / (gains * strengths).sum())
    mean, matrix = mean.astype(np.float32), matrix.astype(np.float32)  # Twice as fast, and what fedjoint uses.
    return (train - mean) @ matrix, (test - mean) @ matrix


def out_of_fold(x: np.ndarray, y: np.ndarray, seed: int) -> dict[float, np.ndarray]:
    """Each C starts from the fit of the one before, as scikit-learn's each cross-validation does."""
    probabilities = {c: np.zeros((len(y), y.max() + 1)) for c in INVERSE_PENALTIES}
    for fitted, held in StratifiedKFold(5, shuffle=True, random_state=seed).split(x, y):
        model, inputs = LogisticRegression(max_iter=1000, warm_start=True), x[fitted]
        for c, each in probabilities.items():
            each[held] = model.set_params(C=c).fit(inputs, y[fitted]).predict_proba(x[held])
    return probabilities
