"""Measures of how alike the shapes of clouds of points are. A study's report tests GGEUR's premise with them."""

from __future__ import annotations

from typing import Any

from fedgeom.utils.lazy import np

AXES = 5
_LEAST_ROWS, _MOST_ROWS = 20, 200


def main_axes(x: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` directions in which the rows of `x` vary most, shaped (count, width)."""
    return np.linalg.svd(x - x.mean(0), full_matrices=False)[2][:count]


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mean squared cosine between the spaces spanned by two sets of axes, each (cloud, axis, width).

    It is 1 for the same space, however the axes lie within it, and axes / width for random ones.
    """
    return np.square(np.einsum("iaw,jbw->ijab", first, second, optimize=True)).sum((2, 3)) / first.shape[1]


def across_domains(
    x: np.ndarray, y: np.ndarray, domains: np.ndarray, rng: np.random.Generator
) -> dict[str, Any] | None:
    """Return the mean overlaps of clouds by whether they share their class and their domain.

    The result is None unless two domains have enough rows of the same two classes.

    Each class of each domain is cut in halves, and a first half is only ever compared with a second. So the
    same class in the same domain shows how much overlap sampling allows.
    """
    axes = min(AXES, x.shape[1] // 2)
    names, domain = np.unique(domains, return_inverse=True)
    counts = np.zeros((len(names), y.max() + 1), np.int64)
    np.add.at(counts, (domain, y), 1)
    kept = np.flatnonzero((counts >= _LEAST_ROWS).sum(1) >= 2)
    classes = np.flatnonzero((counts[kept] >= _LEAST_ROWS).all(0))
    if not axes or min(len(kept), len(classes)) < 2:
        return None

    def halves(place: int, label: int) -> list[np.ndarray]:
        rows = rng.permutation(np.flatnonzero((domain == place) & (y == label)))[:_MOST_ROWS]
        return [main_axes(x[half], axes) for half in np.array_split(rows, 2)]

    clouds = np.array([halves(place, label) for place in kept.tolist() for label in classes.tolist()])
    table = overlaps(clouds[:, 0], clouds[:, 1]).reshape(len(kept), len(classes), len(kept), len(classes))
    by_domains, same_domain = table.transpose(0, 2, 1, 3), np.eye(len(kept), dtype=bool)
    within, across = by_domains[same_domain].mean(0), by_domains[~same_domain].mean(0)
    same_class = np.eye(len(classes), dtype=bool)
    return {
        "axes": axes,
        "domains": len(kept),
        "classes": classes.tolist(),
        "chance": axes / x.shape[1],
        "same_class_same_domain": float(within[same_class].mean()),
        "same_class_other_domain": float(across[same_class].mean()),
        "other_class_same_domain": float(within[~same_class].mean()),
        "other_class_other_domain": float(across[~same_class].mean()),
        "across": ((across + across.T) / 2).astype(float).round(4).tolist(),
    }
