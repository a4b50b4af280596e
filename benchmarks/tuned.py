"""Gives every method of a benchmark the same tuning budget, and compares the results seed by seed."""

import argparse
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from common import Bench, Runs, Tables
from scipy.stats import ttest_rel

SIGNIFICANCE = 0.05

Methods = Mapping[str, Tables]
"""Each method's or variant's name, with its own settings."""


def run(bench: Bench, title: str, dataset: str, methods: Methods, tables: Tables) -> dict[str, Runs]:
    """Run the methods without tuning. Each row's `run` is a whole path, so rows of several studies can be joined."""
    own = {name: settings for name, settings in methods.items() if settings}
    found = bench.run(title, dataset, list(methods), tables | {"method": tables.get("method", {}) | own})
    return {
        name: replace(
            runs, rows=[row | {"run": path.absolute()} for row, path in zip(runs.rows, runs.folders, strict=True)]
        )
        for name, runs in found.items()
    }


def tuned(bench: Bench, title: str, dataset: str, methods: Methods, tables: Tables) -> dict[str, Runs]:
    """Tune each method anew for each seed. The default grid has five candidates, which are scored on held-out rows."""
    return run(bench, title, dataset, methods, tables | {"tuning": {}})


def tuned_once(bench: Bench, title: str, dataset: str, methods: Methods, tables: Tables) -> dict[str, Runs]:
    """Tune each method for seed 0, and reuse its choice for the other seeds. With three, that halves the cost."""
    first = tuned(replace(bench, seeds=1), title, dataset, methods, tables)
    if bench.seeds == 1:
        return first
    chosen = {name: own | choice(first[name].rows[0]) for name, own in methods.items()}
    others = run(bench, f"{title} other seeds", dataset, chosen, tables | {"seeds": [*range(1, bench.seeds)]})
    return {name: replace(runs, rows=[*runs.rows, *others[name].rows]) for name, runs in first.items()}


def choice(row: Tables) -> Tables:
    """Return the settings that tuning chose for a row of results.csv."""
    return {key.removeprefix("tuned."): value for key, value in row.items() if key.startswith("tuned.") and value}


def choices(runs: Runs) -> str:
    return ", ".join(f"{value:g}" for row in runs.rows for value in choice(row).values())


def rates_chosen(results: Iterable[Runs]) -> str:
    """Return how often each learning rate won, which shows whether the grid was wide enough."""
    counts = Counter(
        row["tuned.learning_rate"] for runs in results for row in runs.rows if "learning_rate" in choice(row)
    )
    return "Learning rates chosen: " + ", ".join(f"{rate:g} in {counts[rate]} runs" for rate in sorted(counts)) + ".\n"


def gain(first: Runs, second: Runs, column: str = "accuracy") -> str:
    """Return the mean difference, in bold if a paired t-test finds it. A seed gives both the same sites and labels."""
    ours, theirs = first.values(column), second.values(column)
    if len(ours) < len(first.rows) or len(theirs) < len(second.rows):
        return "diverged"
    text = f"{statistics.fmean(ours) - statistics.fmean(theirs):+.1f}"
    return f"**{text}**" if len(ours) > 1 and ttest_rel(ours, theirs).pvalue < SIGNIFICANCE else text


def command(description: str | None, name: str, parts: Mapping[str, Callable[[Bench], None]], seeds: int) -> None:
    """Read the command line, and print the parts that it asks for. Their runs are kept in the folder `name`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("benchmark-output"))
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--seeds", type=int, default=seeds)
    given = parser.parse_args()
    for part in given.only or parts:
        parts[part](Bench(given.data, given.out / name, given.seeds))
