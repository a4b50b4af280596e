"""Finds the feature columns that merely repeat the label or the site. `data/columns.py` calls it for each column."""

from __future__ import annotations

import re
from typing import NamedTuple

from fedgeom.data.names import loosely
from fedgeom.data.readers.table import plain
from fedgeom.utils.lazy import np

REPEATS_LABEL = "it repeats the label"
REPEATS_SITE = "it only tells which site a row is from"
_FEWEST_ROWS, _MOST_ROWS = 20, 20_000
_LABEL_WORDS = ("label", "class", "target")
_ANSWERS = {"yes", "no", "y", "n", "true", "false", "positive", "negative", "low", "medium", "high", "normal"}
"""A feature may well have these values when the label has them too."""


class Leak(NamedTuple):
    """What a column repeats."""

    finding: str
    is_certain: bool
    """Whether it cannot be just a strong feature, so that it should be left out and not only warned of."""


class Targets:
    """The label and the site of each training row, with which columns are compared."""

    def __init__(self, labels: np.ndarray, sites: np.ndarray, label_column: str) -> None:
        self._rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:_MOST_ROWS])
        self._classes, self._labels = np.unique(labels[self._rows], return_inverse=True)
        self._sites = np.unique(sites[self._rows], return_inverse=True)[1]
        self._are_codes = all(re.fullmatch(r"-?\d+", name) for name in self._classes)
        self._class_keys = set() if self._are_codes else set(map(loosely, self._classes)) - _ANSWERS
        self._words = {*_LABEL_WORDS, plain(label_column)}
        self._class_words = {plain(name) for name in self._classes if loosely(name) in self._class_keys}

    def repeated_by(self, name: str, values: np.ndarray) -> Leak | None:
        """Return what the column with this plain name repeats, if anything. `values` are its numbers or text."""
        distinct, codes = np.unique(values[self._rows], return_inverse=True)
        if len(codes) < _FEWEST_ROWS or not 1 < len(distinct) <= len(codes) / 4:
            return None
        is_text = values.dtype == object
        is_named = any(f"_{word}_" in f"_{name}_" for word in self._words)
        holds_classes = is_text and 2 * len(self._class_keys & set(map(loosely, distinct))) > len(distinct)
        strength = _explained(self._labels, codes) if len(distinct) <= 2 * len(self._classes) else 0
        if _explained(codes, self._labels) == 1:  # Within each class it is constant.
            names_codes = is_text and self._are_codes and strength == 1
            names_class = name.removeprefix("is_") in self._class_words
            if is_named or holds_classes or names_codes or names_class:
                return Leak(REPEATS_LABEL, is_certain=True)
        if holds_classes and strength >= 0.5:
            return Leak("it holds the names of the classes, and mostly repeats the label", is_certain=True)
        if strength >= 0.9 or (is_named and _explained(codes, self._labels) >= 0.5):
            return Leak("it gives the label away almost by itself", is_certain=False)
        if _explained(codes, self._sites) == 1 == _explained(self._sites, codes):
            return Leak(REPEATS_SITE, is_certain=is_text)
        return None


def _explained(target: np.ndarray, by: np.ndarray) -> float:
    """Return Goodman and Kruskal's λ: the share of the errors in guessing `target` that knowing `by` avoids."""
    pairs, counts = np.unique(by * (target.max() + 1) + target, return_counts=True)
    best = np.zeros(by.max() + 1, np.int64)
    np.maximum.at(best, pairs // (target.max() + 1), counts)
    errors = len(target) - np.bincount(target).max()
    return float(1 - (len(target) - best.sum()) / errors) if errors else 0.0
