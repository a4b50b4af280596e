"""Arranges a study's runs as tables of methods by settings, and decides whether one method is clearly ahead."""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fedgeom.core.record import Record

_LEVEL = 0.05


class Score(NamedTuple):
    """A column of results.csv that gets a table, with the factor and the decimal places with which it is shown."""

    column: str
    title: str
    scale: int = 100
    digits: int = 1
    rows: str = "test_rows"
    """The column that says how many rows it was measured on."""


SCORES = (
    Score("accuracy", "Test accuracy, %"),
    Score("last_rounds_accuracy", "Test accuracy over the last rounds (at most ten), %"),
    Score("domain_avg", "Mean test accuracy of the domains, %"),
    Score("validation_accuracy", "Validation accuracy, %", rows="validation_rows"),
    Score("f1", "Macro F1 on the test data, %"),
    Score("detection_f1", "F1 of the flags on wrong labels", 1, 3, rows="wrong_rows"),
    Score("detection_auc", "AUC of the ranking of wrong labels", 1, 3, rows="wrong_rows"),
)


@dataclass(frozen=True)
class Setting:
    """One combination of the swept values."""

    keys: tuple[str, ...]
    values: tuple[Any, ...]

    @classmethod
    def of(cls, row: Record, keys: Sequence[str]) -> Setting:
        """Return the setting of a row of results.csv, whose swept columns are `keys`."""
        values = (json.dumps(value) if isinstance(value, list | dict) else value for value in map(row.get, keys))
        return cls(tuple(keys), tuple(values))

    @property
    def title(self) -> str:
        """The values as a heading. Words stand alone, and other values follow their key."""
        pairs = zip(self.keys, self.values, strict=True)
        given = ((key.rpartition(".")[2], value) for key, value in pairs if value is not None)
        return ", ".join(
            value if isinstance(value, str) and value[:1] not in "[{" else f"{key} {value}" for key, value in given
        )

    def covers(self, other: Setting) -> bool:
        """Return whether `other` agrees with this setting in every key that applies to it."""
        return all(theirs in (None, ours) for ours, theirs in zip(self.values, other.values, strict=True))


@dataclass(frozen=True)
class Cell:
    """One method's scores in one setting, with a value for each seed that finished."""

    score: Score
    values: Sequence[float] = ()
    failed: int = 0
    unfinished: int = 0
    published: float | None = None
    best: bool = False
    pools: bool = False
    """Whether the method pools the data, and therefore does not compete."""

    @property
    def seeds(self) -> int:
        """The number of seeds that finished."""
        return len(self.values)

    @property
    def mean(self) -> float | None:
        """The mean over the seeds, or None if there is none."""
        return statistics.fmean(self.values) if self.values else None

    @property
    def deviation(self) -> float | None:
        """The sample standard deviation over the seeds, or None with fewer than two."""
        return statistics.stdev(self.values) if self.seeds > 1 else None

    @property
    def figure(self) -> str:
        """The mean and the deviation as text."""
        return " ± ".join(f"{x:.{self.score.digits}f}" for x in (self.mean, self.deviation) if x is not None)

    @property
    def shortfall(self) -> str:
        """How many runs failed or are unfinished, as text that is empty if all finished."""
        runs = self.seeds + self.failed + self.unfinished
        counts = {"failed": self.failed, "unfinished": self.unfinished}
        return ", ".join(word if n == runs else f"{n} of {runs} {word}" for word, n in counts.items() if n)

    @property
    def text(self) -> str:
        """The figure, followed by any shortfall."""
        return f"{self.figure} ({self.shortfall})" if self.figure and self.shortfall else self.figure or self.shortfall

    @property
    def published_text(self) -> str:
        """The published figure as text, which is empty if there is none."""
        return "" if self.published is None else f"{self.published:.2f}"


@dataclass(frozen=True)
class Comparison:
    """The table of one score, with a row for each method and a column for each setting."""

    score: Score
    methods: Sequence[str]
    settings: Sequence[Setting]
    cells: Mapping[tuple[str, Setting], Cell]
    candidates: Mapping[str, int]
    """The size of each tuned method's grid."""

    @classmethod
    def of(cls, rows: Sequence[Record], keys: Sequence[str], score: Score) -> Comparison:
        """Build the table from the `rows` of results.csv, each with the number of rows behind its scores."""
        groups = grouped(rows, keys)
        methods = list(dict.fromkeys(shown_as(row) for row in rows if _bears_on(row, score)))
        cells: dict[tuple[str, Setting], Cell] = {}
        for setting, by_method in groups.items():
            column = {method: _cell(by_method.get(method, ()), score) for method in methods}
            best = clear_winner(column, max(row.get(score.rows) or 0 for runs in by_method.values() for row in runs))
            cells |= {(method, setting): replace(cell, best=method == best) for method, cell in column.items()}
        tuned = {shown_as(row): row["tuning_candidates"] for row in rows if row.get("tuning_candidates")}
        return cls(score, methods, list(groups), cells, tuned)

    @property
    def name(self) -> str:
        """The name of the table's exported files."""
        return self.score.column.replace("_", "-")

    @property
    def caption(self) -> str:
        """The caption, which is exported with the table so that it can be read alone."""
        seeds = sorted({cell.seeds for cell in self.cells.values()} - {0}) or [0]
        span = " to ".join(map(str, dict.fromkeys([seeds[0], seeds[-1]])))
        parts = [f"{self.score.title}."]
        if keys := self.settings[0].keys:
            parts.append(f"Columns: {', '.join(keys)}.")
        if seeds[-1] > 1:
            parts.append(f"Mean ± standard deviation of {span} seeds.")
            if any(cell.best for cell in self.cells.values()):
                parts.append(f"Bold: ahead of {self.rivals} in Welch's test at {_LEVEL:.0%}.")
        elif seeds[-1]:
            parts.append("One seed, so no method is marked best.")
        if sizes := sorted({self.candidates[method] for method in self.methods if method in self.candidates}):
            among = " to ".join(map(str, dict.fromkeys([sizes[0], sizes[-1]])))
            untuned = ", ".join(method for method in self.methods if method not in self.candidates)
            parts.append(
                f"Each run's hyperparameters were chosen from {among} candidates, by accuracy on held-out training "
                "rows with the sites' own labels."
            )
            parts += [f"Not tuned: {untuned}."] * bool(untuned)
        if any(map(self.has_published, self.settings)):
            parts.append("Published figures are the papers' own, and were not measured here.")
        return " ".join(parts)

    @property
    def rivals(self) -> str:
        """The words for the methods that a winner has beaten."""
        return "every other method" + (" but pooled" if any(cell.pools for cell in self.cells.values()) else "")

    def heading(self, setting: Setting) -> str:
        """Return the heading of a setting's measured figures."""
        return setting.title or "Measured"

    def published_heading(self, setting: Setting) -> str:
        """Return the heading of a setting's published figures."""
        return f"{setting.title}, published" if setting.title else "Published"

    def has_published(self, setting: Setting) -> bool:
        """Return whether any method has a published figure in this setting."""
        return any(self.cells[method, setting].published is not None for method in self.methods)


def shown_as(row: Record) -> str:
    """Return the name under which a row of results.csv appears in tables and charts."""
    return str(row.get("display_name") or row["method"])


def grouped(rows: Sequence[Record], keys: Sequence[str]) -> dict[Setting, dict[str, list[Record]]]:
    """Group the runs by setting and then by method. A run to which a key does not apply joins each of its values."""
    groups: dict[Setting, dict[str, list[Record]]] = {}
    settings = list(dict.fromkeys(Setting.of(row, keys) for row in rows))
    for row in rows:
        given = Setting.of(row, keys)
        fuller = [each for each in settings if each != given and each.covers(given)] if None in given.values else []
        for setting in fuller or [given]:
            groups.setdefault(setting, {}).setdefault(shown_as(row), []).append(row)
    return groups


def comparisons(rows: Sequence[Record], keys: Sequence[str]) -> list[Comparison]:
    """Return a table for each score that any run has. `keys` are the swept ones."""
    scores = [score for score in SCORES if any(row.get(score.column) is not None for row in rows)]
    unfinished = any(row["status"] != "done" for row in rows)
    return [Comparison.of(rows, keys, score) for score in scores or SCORES[:unfinished]]


def clear_winner(column: Mapping[str, Cell], rows: int) -> str | None:
    """Return the method that `is_ahead` of all others, if there is one and all its runs finished."""
    rivals = {method: cell for method, cell in column.items() if cell.seeds and not cell.pools}
    if len(rivals) < 2:
        return None
    leader = max(rivals, key=lambda method: statistics.fmean(rivals[method].values))
    first = rivals.pop(leader)
    ours, *others = ([value / cell.score.scale for value in cell.values] for cell in (first, *rivals.values()))
    ahead = all(is_ahead(ours, other, rows) for other in others)
    return leader if ahead and not first.shortfall else None


def is_ahead(first: Sequence[float], second: Sequence[float], rows: int = 0) -> bool:
    """Return whether the `first` scores, one for each seed, beat the `second` in Welch's test.

    If the scores are shares of a number of `rows`, the gap must also exceed the standard error of such a share.
    """
    from scipy.stats import ttest_ind_from_stats

    if min(len(first), len(second)) < 2:
        return False
    ours, theirs = ((statistics.fmean(runs), statistics.stdev(runs), len(runs)) for runs in (first, second))
    error = math.sqrt(max(ours[0] * (1 - ours[0]), theirs[0] * (1 - theirs[0])) / rows) if rows else 0
    if ours[0] - theirs[0] <= error:
        return False
    return not (ours[1] or theirs[1]) or float(ttest_ind_from_stats(*ours, *theirs, equal_var=False).pvalue) < _LEVEL


def _bears_on(row: Record, score: Score) -> bool:
    return row.get(score.column) is not None or (row["status"] != "done" and not score.column.startswith("detection"))


def _cell(runs: Sequence[Record], score: Score) -> Cell:
    statuses = [run["status"] for run in runs]
    published = next((value for run in runs if (value := run.get(f"published_{score.column}")) is not None), None)
    return Cell(
        score,
        [score.scale * value for run in runs if (value := run.get(score.column)) is not None],
        statuses.count("failed"),
        statuses.count("unfinished"),
        published and score.scale * published,
        pools=any((run.get("variant_of") or run["method"]).partition("+")[0] == "pooled" for run in runs),
    )
