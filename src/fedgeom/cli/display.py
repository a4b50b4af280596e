"""Results as plain text, for a terminal or a log."""

import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path

from fedgeom.api.training import Run
from fedgeom.core.progress import Progress
from fedgeom.core.record import Record
from fedgeom.core.text import columns, printable
from fedgeom.study.estimate import data_needed, estimate
from fedgeom.study.folders import RunFolder, StudyFolder
from fedgeom.study.growth import run_name
from fedgeom.study.published import Published
from fedgeom.study.study import Study

_MOST_SITES = 30
_MOST_CLASSES = 12
_STUDY_COLUMNS = {
    "accuracy, %": ("accuracy", 100, 1),
    "last 10 rounds": ("last_rounds_accuracy", 100, 1),
    "published": ("published_accuracy", 100, 2),
    "mean of domains": ("domain_avg", 100, 1),
    "published mean": ("published_domain_avg", 100, 2),
    "detection F1": ("detection_f1", 1, 2),
}
"""Each title's column of results.csv, its scale and its decimal places."""
_COMBINED = {"sum": "summed", "max": "maximum", "each": "per site"}


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def show_run(run: Run) -> None:
    summary, files = run.summary, RunFolder(run.folder)
    sites = summary["sites"]
    rows = [
        [site["name"], f"{site['samples']:,}", f"{site.get('flagged', 0):,}", percent(site.get("noise_rate"))]
        for site in sites[:_MOST_SITES]
    ]
    shown = 4 if "noise_rate" in sites[0] else 3 if "flagged" in sites[0] else 2
    header = ["Site", "Rows", "Labels to check", "Estimated wrong"]
    print(columns([row[:shown] for row in (header, *rows)]))
    if len(sites) > _MOST_SITES:
        print(f"... and {len(sites) - _MOST_SITES:,} more, in {files.summary}")
    print()
    if test := summary.get("test"):
        _show_test(test)
    print(f"Model: {files.model}")
    if "flagged" in sites[0]:
        print(f"Labels to check: {files.path / 'sites' / '<site>' / 'audit.csv'}")


def _show_test(test: Record) -> None:
    """Of many classes, the weakest are shown."""
    balanced, recall = test["balanced_prediction"], test["recall"]
    weakest = set(sorted(recall, key=recall.get)[:_MOST_CLASSES])
    rows = [[name, percent(recall[name]), percent(balanced["recall"][name])] for name in recall if name in weakest]
    mean = ["Balanced accuracy", percent(test["balanced_accuracy"]), percent(balanced["balanced_accuracy"])]
    header = ["Class" if len(weakest) == len(recall) else "Weakest classes", "Recall", "With --balanced"]
    print(f"{columns([header, *rows, mean])}\n")

    def with_interval(name: str, form: str) -> str:
        low, high = test[f"{name}_interval"]
        return f"{test[name]:{form}} (95% interval {low:{form}} to {high:{form}})"

    print(f"Test accuracy: {with_interval('accuracy', '.1%')}, on {test['samples']:,} rows")
    if "positive" in test:
        print(f"Detecting '{printable(test['positive'])}' at a threshold of {test['threshold']:.3g}:")
    for title, form in (("Sensitivity", ".1%"), ("Specificity", ".1%"), ("AUROC", ".3f")):
        if title.lower() in test:
            print(f"  {title}: {with_interval(title.lower(), form)}")
    print(f"{test['note']}\n" if "note" in test else "")


def show_study(rows: Sequence[Record], out: Path) -> None:
    """Means over the seeds, with their standard deviation."""
    names = list(rows[0])
    keys = ["method", *names[names.index("seed") + 1 : names.index("accuracy")]]
    groups: dict[tuple[str, ...], list[Record]] = {}
    for row in rows:
        groups.setdefault(tuple("-" if row[key] is None else str(row[key]) for key in keys), []).append(row)
    shown = {title: own for title, own in _STUDY_COLUMNS.items() if any(row.get(own[0]) is not None for row in rows)}
    table = [[*keys, "runs", *shown]]
    for setting, own in groups.items():
        done = sum(row["status"] == "done" for row in own)
        count = str(done) if done == len(own) else f"{done} of {len(own)}"
        table.append([*setting, count, *(_mean(own, *column) for column in shown.values())])
    print(columns(table, text_columns=len(keys)))
    print(f"\nResults: {StudyFolder(out).results}")


def _mean(rows: Sequence[Record], name: str, scale: int, digits: int) -> str:
    values = [row[name] * scale for row in rows if row.get(name) is not None]
    if not values:
        return "-"
    deviation = (
        f" +/- {statistics.stdev(values):.{digits}f}" if len(values) > 1 and not name.startswith("published") else ""
    )
    return f"{statistics.mean(values):.{digits}f}{deviation}"


def show_methods(methods: Sequence[Record]) -> None:
    for method in methods:
        uses = f", or HOST+{method['name']}" if method["add_on"] else ""
        print(f"{method['name']}{uses}  ({method['paper']})")
        print(f"  {method['summary']}{' Writes an audit.' * method['audits']}")
        sent = [[_COMBINED[upload["combine"]], upload["content"]] for upload in method["uploads"]]
        print("  A site sends:", textwrap.indent(columns(sent, text_columns=2), "    "), "", sep="\n")


def show_presets(presets: Sequence[Record]) -> None:
    rows = [[preset["name"], f"{preset['runs']:>4}", preset["description"]] for preset in presets]
    print(columns([["Preset", "Runs", "Experiment"], *rows], text_columns=3))
    print("\nSee one with `fedgeom presets NAME`, and what it needs with `fedgeom run NAME --dry-run`.")


def show_plan(study: Study) -> None:
    """The runs go to standard output, one to a line, and the rest to standard error."""
    runs, progress = study.runs(), Progress(shown=True)
    Published.of(study)
    for warning in study.warnings(runs):
        progress.warn(warning)
    print(*map(run_name, runs), sep="\n", flush=True)
    progress.say("\n".join(["", "Data:", *(f"  {line}" for line in data_needed(runs))]))
    progress.say(f"\n{estimate(runs)}")
