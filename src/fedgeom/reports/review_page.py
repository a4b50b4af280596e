"""Decides what a site's review page shows, and in which order. The page holds that site's pictures and no other's.

`pipeline/review_pages.py` gathers the arrays, and `outputs/review_files.py` writes the page. Its scripts are in
`templates/review/`, and get the record from `ReviewPage.data` as JSON.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.core.samples import NO_DUPLICATE
from fedgeom.core.trust import TRUSTED, Doubt, verdict_of
from fedgeom.data.corrections.reading import hash_text
from fedgeom.data.corrections.review import Decision
from fedgeom.data.corrections.spreadsheet_names import Names
from fedgeom.data.dataset import content_hash
from fedgeom.utils.lazy import np

EXAMPLES = 4
_RANDOM_EVERY = 10
_FEWEST_RANDOM, _MOST_RANDOM = 10, 100
_FEWEST_PICTURES = 1000
_PICTURED_BY_BENEFIT = 0.1
_MOST_LETTERS = 5000


def excerpt(text: str) -> str:
    """Return as much of a text as a page holds, and say so if that is not all."""
    rest = len(text) - _MOST_LETTERS
    return f"{text[:_MOST_LETTERS]}…\n\n[{rest:,} more characters are not in this page.]" if rest > 0 else text


@dataclass(frozen=True)
class ReviewPage:
    """What a site's review page shows. Each array has an entry for every row of the site, in its source's order."""

    site: str
    classes: Sequence[str]
    ids: np.ndarray
    hashes: np.ndarray
    given: np.ndarray
    """The labels in the site's own files."""
    suggested: np.ndarray
    p_wrong: np.ndarray
    flagged: np.ndarray
    calibrated: bool
    no_class: np.ndarray
    duplicate_of: np.ndarray
    trust: Record | None
    typicality: np.ndarray
    """How surely the model puts the row in the class of its label, or −∞ if it prefers another."""
    earlier: Mapping[int, Decision]
    """The corrections that this run was given."""
    key: Key
    benefit: np.ndarray | None = None
    """How much the model stands to learn from a review of the row, if the audit can tell."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """The new name of each class that the run's settings rename."""

    @cached_property
    def settled(self) -> np.ndarray:
        """A mask of the rows that earlier corrections decided, other than as unsure."""
        return np.isin(
            np.arange(len(self.ids)), [row for row, made in self.earlier.items() if made.verdict != "unsure"]
        )

    @cached_property
    def wanted(self) -> np.ndarray:
        """The rows that are flagged, have another fault, or look wrong under a label that is too rare to flag."""
        verdicts = self.trust["classes"] if self.trust else {}
        is_rare = np.array([verdicts.get(name) == verdict_of(Doubt.RARE_CLASS) for name in self.classes])
        others = self.no_class | (self.duplicate_of != NO_DUPLICATE) | (is_rare[self.given] & (self.p_wrong > 0.5))
        return self.flagged | (others & ~self.settled)

    @cached_property
    def random(self) -> np.ndarray:
        """A random sample of the rows that nobody would otherwise look at, in random order."""
        count = min(max(int(self.wanted.sum()) // _RANDOM_EVERY, _FEWEST_RANDOM), _MOST_RANDOM)
        return self.key.rng().permutation(np.flatnonzero(~self.wanted & ~self.settled))[:count]

    @cached_property
    def queue(self) -> np.ndarray:
        """The order of review: the wanted rows mixed with the random ones, then the others, then the settled."""
        order = np.lexsort((-self.p_wrong, self.settled, ~self.wanted))
        order = order[~np.isin(order, self.random)]
        places = (_RANDOM_EVERY - 1) * np.arange(1, len(self.random) + 1)
        return np.insert(order, places.clip(max=int(self.wanted.sum())), self.random)

    @cached_property
    def by_benefit(self) -> np.ndarray | None:
        """The second order of review. The random rows come late, or those that were decided would be no fair sample."""
        if self.benefit is None:
            return None
        return np.lexsort((-self.benefit, np.isin(np.arange(len(self.ids)), self.random), self.settled))

    @cached_property
    def examples(self) -> dict[int, list[int]]:
        """For each class, the unflagged rows that fit it best, without copies."""
        labels = self.given.copy()
        labels[list(self.earlier)] = [d.label if d.label >= 0 else labels[row] for row, d in self.earlier.items()]
        order = np.argsort(-self.typicality, kind="stable")
        chosen: dict[int, dict[int, int]] = {}
        for row in order[np.isfinite(self.typicality[order]) & ~self.wanted[order]].tolist():
            if len(rows := chosen.setdefault(int(labels[row]), {})) < EXAMPLES:
                rows.setdefault(self.hashes[row], row)
        return {label: list(rows.values()) for label, rows in sorted(chosen.items())}

    def pictured(self, most: int) -> list[int]:
        """Return the rows that get a picture: up to `most` from the two orders, their duplicates, and the examples."""
        count = min(most, max(_FEWEST_PICTURES, 3 * int(self.wanted.sum()) // 2 + _MOST_RANDOM, len(self.ids) // 5))
        examples = (row for rows in self.examples.values() for row in rows if most)
        queued = self.queue[:count]
        if self.by_benefit is not None:
            useful = self.by_benefit[: max(_FEWEST_PICTURES, int(_PICTURED_BY_BENEFIT * len(self.ids)))]
            queued = np.concatenate([queued, useful[~np.isin(useful, queued)]])[:most]
        duplicates = self.duplicate_of[queued][self.duplicate_of[queued] != NO_DUPLICATE]
        return [*dict.fromkeys([*queued.tolist(), *duplicates.tolist(), *examples])]

    def data(self, sites: Sequence[str], simulated: bool = False) -> Record:
        """Return all that the page's scripts need but the pictures. `sites` are the names of all the run's sites."""
        ids, classes = self.ids.tolist(), Names(self.classes)
        id_names, earlier = Names(ids), {row: self._as_shown(row, made) for row, made in self.earlier.items()}
        by_class = self.trust["classes"] if self.trust else {}
        return {
            "site": self.site,
            "trust": self.trust,
            "simulated": simulated,
            "classes": self.classes,
            "renames": [(old, self.classes.index(new)) for old, new in self.renames.items() if new in self.classes],
            "ids": ids,
            "hashes": [*map(hash_text, self.hashes.tolist())],
            "given": self.given.tolist(),
            "suggested": self.suggested.tolist(),
            "pWrong": self.p_wrong.astype(float).round(3).tolist(),
            "calibrated": self.calibrated,
            "queue": self.queue.tolist(),
            "byBenefit": None if self.by_benefit is None else self.by_benefit.tolist(),
            "toCheck": int(self.wanted.sum()) + len(self.random),
            "random": self.random.tolist(),
            "unflagged": int((~self.wanted & ~self.settled).sum()),
            "flagged": np.flatnonzero(self.flagged).tolist(),
            "noClass": np.flatnonzero(self.no_class).tolist(),
            "duplicateOf": {row: twin for row, twin in enumerate(self.duplicate_of.tolist()) if twin != NO_DUPLICATE},
            "verdicts": {name: entry for name, entry in by_class.items() if entry["verdict"] != TRUSTED},
            "examples": self.examples,
            "earlier": earlier,
            "cells": {
                "site": Names(sites).guarded(self.site),
                "classes": [*map(classes.guarded, self.classes)],
                "ids": {row: cell for row, name in enumerate(ids) if (cell := id_names.guarded(name)) != name},
            },
            # Pages of fedgeom 0.1 kept their decisions under this key.
            "storageKey": f"{content_hash(json.dumps([self.site, self.classes]).encode()):014x}",
        }

    def _as_shown(self, row: int, decision: Decision) -> tuple[str, int | None]:
        if decision.verdict != "settled":
            return decision.verdict, None
        return "keep" if decision.label == self.given[row] else "relabel", decision.label
