"""Which class a corrupted label becomes. `noise.py` builds its noise models from these functions.

Throughout, `y` holds the class numbers of the rows to change, and `choices` the classes allowed, in ascending order.
"""

from __future__ import annotations

import warnings

from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

_FLOOR = 1e-8


def to_any_other(y: np.ndarray, choices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return for each label another of `choices`, drawn uniformly."""
    return to_neighbour(y, choices, rng.integers(1, len(choices), len(y)))


def to_neighbour(y: np.ndarray, choices: np.ndarray, step: int | np.ndarray) -> np.ndarray:
    """Return for each label the class that is `step` places further on in `choices`, wrapping around."""
    return choices[(np.searchsorted(choices, y) + step) % len(choices)]


def to_next_in_block(y: np.ndarray, choices: np.ndarray, block: int) -> np.ndarray:
    """Return the next class within each group of `block` consecutive ones, or the next of all if it is alone there."""
    flipped = to_neighbour(y, choices, 1)
    for number in np.unique(y // block):
        block_classes, rows = choices[choices // block == number], y // block == number
        if len(block_classes) > 1:
            flipped[rows] = to_neighbour(y[rows], block_classes, 1)
    return flipped


def draw_classes(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one class from each row of probabilities, which are shaped (rows, classes)."""
    return rng.multinomial(1, probabilities).argmax(1)


def projected_probabilities(scores: np.ndarray, y: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return probabilities of 1 − rate for each true class, with the rest shared by a softmax of the other scores."""
    from scipy.special import softmax

    is_true = np.arange(scores.shape[1]) == y[:, None]
    others = softmax(np.where(is_true, -np.inf, scores.astype(np.float64)), axis=1)
    return np.where(is_true, 1 - rates[:, None], rates[:, None] * others)


def without_true_class(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a classifier's probabilities, shaped (rows, classes), renormalised over the wrong classes."""
    others = np.where(np.arange(probabilities.shape[1]) == y[:, None], 0, np.maximum(probabilities, _FLOOR))
    return others / others.sum(1, keepdims=True)


def hardest(probabilities: np.ndarray, y: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` distinct rows, each in proportion to the probability that a classifier gets it wrong."""
    error = np.maximum(1 - probabilities[np.arange(len(y)), y], _FLOOR)
    return rng.choice(len(y), count, replace=False, p=error / error.sum())


def probe_probabilities(x: np.ndarray, y: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """Return the out-of-fold class probabilities of a linear probe on the true labels. No method sees them."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.preprocessing import StandardScaler

    scaled = StandardScaler().fit_transform(x.astype(np.float64))
    folds = KFold(min(5, len(y)), shuffle=True, random_state=int(rng.integers(2**31)))
    if any(len(np.unique(y[training])) < 2 for training, _ in folds.split(y)):
        raise InputError('There are too few rows of a second class for noise.kind = "instance-model".')
    probe = LogisticRegression(C=10 / x.shape[1], max_iter=200)
    probabilities = np.zeros((len(y), classes))
    with warnings.catch_warnings(action="ignore"):  # A fold may well lack a rare class.
        probabilities[:, np.unique(y)] = cross_val_predict(probe, scaled, y, cv=folds, method="predict_proba")
    return probabilities
