"""Where a corrupted label goes. `choices` are the classes that it may take, in rising order."""

from __future__ import annotations

import warnings

from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

_FLOOR = 1e-8


def to_any_other(y: np.ndarray, choices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return to_neighbour(y, choices, rng.integers(1, len(choices), len(y)))


def to_neighbour(y: np.ndarray, choices: np.ndarray, step: int | np.ndarray) -> np.ndarray:
    return choices[(np.searchsorted(choices, y) + step) % len(choices)]


def to_next_in_block(y: np.ndarray, choices: np.ndarray, block: int) -> np.ndarray:
    """The next class among `block` consecutive ones, or the next of all if it is alone there."""
    flipped = to_neighbour(y, choices, 1)
    for number in np.unique(y // block):
        mates, rows = choices[choices // block == number], y // block == number
        if len(mates) > 1:
            flipped[rows] = to_neighbour(y[rows], mates, 1)
    return flipped


def drawn(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One class from each row of probabilities."""
    return rng.multinomial(1, probabilities).argmax(1)


def projected_probabilities(scores: np.ndarray, y: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """1 − rate for the true class, and the rest shared by a softmax of the other classes' scores."""
    from scipy.special import softmax

    is_true = np.arange(scores.shape[1]) == y[:, None]
    others = softmax(np.where(is_true, -np.inf, scores.astype(np.float64)), axis=1)
    return np.where(is_true, 1 - rates[:, None], rates[:, None] * others)


def confusions(beliefs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A classifier's probabilities with the true class taken out."""
    others = np.where(np.arange(beliefs.shape[1]) == y[:, None], 0, np.maximum(beliefs, _FLOOR))
    return others / others.sum(1, keepdims=True)


def hardest(beliefs: np.ndarray, y: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` distinct rows, each as likely as a classifier's doubt of its true class."""
    doubt = np.maximum(1 - beliefs[np.arange(len(y)), y], _FLOOR)
    return rng.choice(len(y), count, replace=False, p=doubt / doubt.sum())


def probe_beliefs(x: np.ndarray, y: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """Out-of-fold class probabilities of a linear probe on the true labels. No method sees them."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.preprocessing import StandardScaler

    scaled = StandardScaler().fit_transform(x.astype(np.float64))
    folds = KFold(min(5, len(y)), shuffle=True, random_state=int(rng.integers(2**31)))
    if any(len(np.unique(y[training])) < 2 for training, _ in folds.split(y)):
        raise InputError('There are too few rows of a second class for noise.kind = "instance-model".')
    probe = LogisticRegression(C=10 / x.shape[1], max_iter=200)
    beliefs = np.zeros((len(y), classes))
    with warnings.catch_warnings(action="ignore"):  # A fold may well lack a rare class.
        beliefs[:, np.unique(y)] = cross_val_predict(probe, scaled, y, cv=folds, method="predict_proba")
    return beliefs
