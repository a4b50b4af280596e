"""Plain text that several commands print, for a terminal or a log. What only one prints is in that command's file."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from fedgeom.api.training import Run
from fedgeom.core.record import Record
from fedgeom.evaluation.site_accuracy import MODELS
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.reports import plain_words
from fedgeom.reports.next_steps import about_noisy_sites
from fedgeom.reports.wording import duration, percent
from fedgeom.utils.text import columns, printable

_MOST_SITES = 30
_MOST_CLASSES = 12


def show_run(run: Run) -> None:
    """Print a finished run's sites, its test figures and where its files are."""
    summary, files = run.summary, RunFolder(run.folder)
    sites = summary["sites"]
    site_folder = files.audit(sites[0]["name"]).parent if len(sites) == 1 else files.path / "sites" / "<site>"
    show_sites(sites)
    if by_site := summary["details"].get("accuracy_by_site"):
        alone = [[site["name"], percent(by_site[site["name"]])] for site in sites[:_MOST_SITES]]
        print(f"{columns([['Site', 'Its own model'], *alone])}\n")
    if test := summary.get("test"):
        show_test(test)
    _show_gains([site for site in sites if "accuracy" in site][:_MOST_SITES])
    if review := summary.get("review"):
        print(*plain_words.changes(review, summary), sep="\n")
        print(f"Each change: {site_folder / 'changes.csv'}\n")
    if files.model.exists():
        print(f"Model: {files.model}")
    if files.site_model(sites[0]["name"]).exists():
        print(f"A model for each site: {site_folder / 'model'}")
    if any(files.site_report(site["name"]).exists() for site in sites):
        print(f"A report for each site: {site_folder / 'report.html'}")
    if files.audit(sites[0]["name"]).exists():
        print(f"Labels to check: {site_folder / 'audit.csv'}")
    if files.review(sites[0]["name"]).exists():
        print(f"To review them, open: {site_folder / 'audit.html'}")
    show_report(files.report)


def show_sites(sites: Sequence[Record]) -> None:
    """Print each site's size and what its audit found, from the entries of a summary."""
    rows = [
        [
            site["name"],
            f"{site['samples']:,}" if site["samples"] else "not shared",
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
        print(f"... and {len(sites) - _MOST_SITES:,} more, in summary.json")
    print()
    if remarks := [*about_noisy_sites(sites), *plain_words.other_faults(sites), *plain_words.verdicts(sites)]:
        print(*map(printable, remarks), sep="\n", end="\n\n")


def show_report(page: Path) -> None:
    """Print the paths of a report and of its exported tables and figures, if they exist."""
    if page.exists():
        print(f"Report: {page}")
    if (exports := RunFolder(page.parent).exports.path).is_dir():
        print(f"Its tables and figures: {exports}")


def _show_gains(sites: Sequence[Record]) -> None:
    """Print each site's accuracy alone, shared and adapted. The first interval is that of the model to its left."""
    if not sites:
        return
    models = [name for name in MODELS if any(site["accuracy"][name] is not None for site in sites)]
    rows = [["Accuracy at", "From", *map(str.capitalize, models), "95% interval"]]
    rows[0] += ["Gain, in points"] * ("alone" in models)
    for site in sites:
        accuracy = site["accuracy"]
        interval = " to ".join(map(percent, accuracy["intervals"].get(models[-1], ())))
        points = (
            [f"{100 * share:+.1f}" for share in (accuracy["gain"], *accuracy["gain_interval"])]
            if "gain" in accuracy
            else []
        )
        gain = ["{} ({} to {})".format(*points) if points else "-"] * ("alone" in models)
        rows.append([site["name"], accuracy["source"], *(percent(accuracy[name]) for name in models), interval, *gain])
    print(f"{columns(rows, text_columns=2)}\n")


def show_test(test: Record) -> None:
    """Print recall by class, and accuracy with its interval. Of many classes, only the weakest are listed."""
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


def show_status(status: Record) -> None:
    """Print a coordinator's sites, how far its run is, and which sites it is waiting for."""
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
