"""Results as plain text, for a terminal or a log."""

import statistics
import textwrap
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from fedgeom.api.training import Run
from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.reports import plain_words
from fedgeom.reports.wording import duration, percent
from fedgeom.simulation.estimate import data_needed, estimate
from fedgeom.simulation.published import Published
from fedgeom.simulation.run_folders import run_name
from fedgeom.simulation.shards import Shard
from fedgeom.utils.progress import Progress
from fedgeom.utils.text import columns, printable

_MOST_SITES = 30
_MOST_CLASSES = 12
_STUDY_COLUMNS = {
    "accuracy, %": ("accuracy", 100, 1),
    "last rounds": ("last_rounds_accuracy", 100, 1),
    "published": ("published_accuracy", 100, 2),
    "mean of domains": ("domain_avg", 100, 1),
    "published mean": ("published_domain_avg", 100, 2),
    "detection F1": ("detection_f1", 1, 2),
}
"""Each title's column of results.csv, its scale and its decimal places."""
_BASES = {
    "official code": "Checked against a reading of the official code.",
    "description": "From the paper's description, or from other people's code.",
    "reconstruction": "A reconstruction: little was published.",
    "original": "Original: there is nothing to check it against.",
}
_COMBINED = {"sum": "summed", "max": "maximum", "each": "per site"}


def show_run(run: Run) -> None:
    summary, files = run.summary, RunFolder(run.folder)
    sites = summary["sites"]
    own_folder = files.audit(sites[0]["name"]).parent if len(sites) == 1 else files.path / "sites" / "<site>"
    rows = [
        [
            site["name"],
            f"{site['samples']:,}",
            f"{site['flagged']:,}" if "flagged" in site else "-",
            percent(site.get("noise_rate")),
            site.get("trust", {}).get("verdict", "-"),
        ]
        for site in sites[:_MOST_SITES]
    ]
    known = {key for site in sites for key in site}
    shown = 2 + len(known & {"flagged", "noise_rate", "trust"})
    header = ["Site", "Rows", "Labels to check", "Estimated wrong", "Audit"]
    print(columns([row[:shown] for row in (header, *rows)]))
    if len(sites) > _MOST_SITES:
        print(f"... and {len(sites) - _MOST_SITES:,} more, in {files.summary}")
    print()
    if remarks := [*plain_words.other_faults(sites), *plain_words.verdicts(sites)]:
        print(*map(printable, remarks), sep="\n", end="\n\n")
    if by_site := summary["details"].get("accuracy_by_site"):
        alone = [[site["name"], percent(by_site[site["name"]])] for site in sites[:_MOST_SITES]]
        print(f"{columns([['Site', 'Its own model'], *alone])}\n")
    if test := summary.get("test"):
        _show_test(test)
    if review := summary.get("review"):
        print(*plain_words.changes(review, summary), sep="\n")
        print(f"Each change: {own_folder / 'changes.csv'}\n")
    if files.model.exists():
        print(f"Model: {files.model}")
    if files.audit(sites[0]["name"]).exists():
        print(f"Labels to check: {own_folder / 'audit.csv'}")
    if files.review(sites[0]["name"]).exists():
        print(f"To review them, open: {own_folder / 'audit.html'}")
    show_report(files.report)


def show_report(page: Path) -> None:
    if page.exists():
        print(f"Report: {page}")
    if (exports := RunFolder(page.parent).exports.path).is_dir():
        print(f"Its tables and figures: {exports}")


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
    if not rows:  # A shard may have none.
        return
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
    show_report(StudyFolder(out).report)


def _mean(rows: Sequence[Record], name: str, scale: int, digits: int) -> str:
    values = [row[name] * scale for row in rows if row.get(name) is not None]
    if not values:
        return "-"
    deviation = (
        f" +/- {statistics.stdev(values):.{digits}f}" if len(values) > 1 and not name.startswith("published") else ""
    )
    return f"{statistics.mean(values):.{digits}f}{deviation}"


def show_status(status: Record) -> None:
    print(f"Address: {status['address']}")
    print(f"Fingerprint: {status['fingerprint']}, valid until {status['authority_expires']}\n")
    rows = [
        [site["name"], "connected" if site["connected"] else site["state"], site["fingerprint"] or ""]
        for site in status["sites"]
    ]
    print(columns([["Site", "State", "Fingerprint"], *rows], text_columns=3) if rows else "No site is invited yet.")
    if (run := status["run"]) is None:
        print("\nIt is starting." if status["running"] else "\nNo run has been started.")
        return
    reached = "the handshake" if run["exchanges"] is None else f"exchange {run['exchanges']} of {run['planned']}"
    print(
        f"\n{'Running' if status['running'] else 'Last run'}: {run['method']} in {printable(run['out'])}, at {reached}."
    )
    if waiting := status["waiting_for"]:
        print(f"Waiting for {duration(status['waiting_seconds'])} now, for:")
        print(textwrap.indent(columns([*map(list, waiting.items())], text_columns=2), "  "))
    elif not status["running"]:
        print(printable(run["ended"] or "It was interrupted. The same command carries on.").replace("\\n", "\n"))


def show_methods(methods: Sequence[Record]) -> None:
    """What every method that averages weights sends is said once."""
    usual = next(method["uploads"] for method in methods if method["name"] == "fedavg")
    for family, members in groupby(methods, key=itemgetter("family")):
        print(f"== {family[0].upper()}{family[1:]} ==\n")
        for method in members:
            _show_method(method, usual)


def _show_method(method: Record, usual: Sequence[Record]) -> None:
    uses = f", or HOST+{method['name']}" if method["add_on"] else ""
    print(f"{method['name']}{uses}" + f"  ({method['paper']})" * bool(method["paper"]))
    print(f"  {method['summary']}{' Writes an audit.' * method['audits']}")
    if method["needs"]:
        print(f"  Needs {method['needs']}.")
    print(f"  {_BASES[method['basis']]}{' Not from pixels.' * (not method['from_pixels'])}")
    contents = [upload["content"] for upload in method["uploads"]]
    as_usual = method["name"] != "fedavg" and all(upload["content"] in contents for upload in usual)
    others = [own for own in method["uploads"] if not as_usual or all(own["content"] != u["content"] for u in usual)]
    if as_usual or not others:
        print(f"  A site sends {'what it does in fedavg' if as_usual else 'nothing'}{', and:' if others else '.'}")
    else:
        print("  A site sends:")
    if others:
        print(textwrap.indent(columns([[_COMBINED[own["combine"]], own["content"]] for own in others], 2), "    "))
    print()


def show_presets(presets: Sequence[Record]) -> None:
    rows = [[preset["name"], f"{preset['runs']:>4}", preset["description"]] for preset in presets]
    print(columns([["Preset", "Runs", "Experiment"], *rows], text_columns=3))
    print("\nSee one with `fedgeom presets NAME`, and what it needs with `fedgeom run NAME --dry-run`.")


def show_plan(study: Study, shard: Shard | None) -> None:
    """The runs go to standard output, one to a line, and the rest to standard error."""
    runs, progress = study.runs(), Progress(shown=True)
    Published.of(study)
    for warning in study.warnings(runs):
        progress.warn(warning)
    if shard and not (runs := [runs[place] for place in shard.places(runs)]):
        progress.say("This shard has no runs.")
        return
    print(*map(run_name, runs), sep="\n", flush=True)
    progress.say("\n".join(["", "Data:", *(f"  {line}" for line in data_needed(runs))]))
    progress.say(f"\n{estimate(runs)}")
