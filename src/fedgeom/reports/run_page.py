"""Writes report.html for one run. `outputs/report_files.py` calls it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgeom.core.record import Record
from fedgeom.reports import next_steps, plain_words
from fedgeom.reports.charts import Lines, Series
from fedgeom.reports.exports import Exhibit, drawn
from fedgeom.reports.html import write_page
from fedgeom.reports.paper_charts import detection_charts, paper_charts
from fedgeom.reports.run_facts import RunFacts

_MOST_LINES = 100
"""The most rows, and the most columns, of a shaded table."""
_CURVES = {"accuracy": "test", "validation_accuracy": "validation"}


@dataclass(frozen=True)
class Shaded:
    """A table of counts, each of which is shaded by its share of its row's total."""

    row_label: str
    column_label: str
    rows: Sequence[str]
    columns: Sequence[str]
    counts: Mapping[tuple[str, str], int]
    totals: Mapping[str, int]
    left_out: str = ""


def write_run_page(
    path: Path, facts: RunFacts, reviews: Mapping[str, str], site_reports: Mapping[str, str], in_full: bool
) -> list[Exhibit]:
    """Write the page, and return its charts.

    `reviews` and `site_reports` have the addresses of the sites' pages. Unless `in_full` is set, only the curves of
    accuracy and loss are drawn, as SVG. A default fit without held-out data has neither, and so need not import
    matplotlib.
    """
    if not in_full:
        curves, papers = drawn(_learning_curves(facts.rounds), ["svg"]), []
    else:
        curves = drawn([*_learning_curves(facts.rounds), *_traffic(facts.rounds)])
        figures = facts.report_data.get("figures", {})
        papers = drawn([*paper_charts(figures, facts.classes), *detection_charts(facts.rounds)])
    answers = {
        "How good is the model?": plain_words.quality(facts),
        "Where is it weak?": plain_words.weaknesses(facts),
        "How many labels need checking?": plain_words.workload(facts),
        "What should you not trust?": plain_words.doubts(facts),
    }
    mistakes = sorted((pair for pair in facts.confusion if pair[0] != pair[1]), key=lambda pair: -facts.confusion[pair])
    write_page(
        path,
        "run.html",
        facts=facts,
        site_steps=next_steps.by_site(facts),
        project_steps=[*next_steps.for_the_project(facts)],
        answers=answers,
        curves=curves,
        papers=papers,
        confusion=confusion_table(facts),
        mistakes=[(*pair, facts.confusion[pair]) for pair in mistakes[:5]],
        census=_census(facts),
        reviews=reviews,
        site_reports=site_reports,
        study_file=study_file(facts.report_data["settings"]),
    )
    return [*curves, *papers]


def study_file(settings: Record) -> str:
    """Return the settings as TOML, without those that are None, which TOML cannot express."""
    import tomli_w

    def given(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: given(item) for key, item in value.items() if item is not None}
        return str(value) if isinstance(value, Path) else value

    return tomli_w.dumps(given(settings))


def _learning_curves(rounds: Sequence[Record]) -> Iterator[Lines]:
    stages = list(dict.fromkeys(each["stage"] for each in rounds))
    scored_stages = {each["stage"] for each in rounds if each.keys() & _CURVES.keys()}
    series = [
        Series.through(f"{role}, {stage}" if len(scored_stages) > 1 else role, points)
        for key, role in _CURVES.items()
        for stage in stages
        if (points := [(each["round"], 100 * each[key]) for each in rounds if each["stage"] == stage and key in each])
    ]
    if series:
        measure = f"{series[0].name.capitalize()} accuracy" if len(series) == 1 else "Accuracy"
        low, high = (extreme(y for each in series for y in each.y) for extreme in (min, max))
        margin = 0.2 + (high - low) / 20  # Left alone, matplotlib would draw a flat 100% on an axis up to 105.
        axes: Record = {"x_label": "Round", "y_label": f"{measure}, %", "y_range": (low - margin, high + margin)}
        yield Lines(name="learning", title="Learning curve", series=series, **axes)
    losses = {
        stage: [(each["round"], each["loss"]) for each in rounds if each["stage"] == stage and "loss" in each]
        for stage in stages
    }
    if series := [Series.through(stage, points) for stage, points in losses.items() if points]:
        yield Lines(name="loss", title="Training loss", x_label="Round", y_label="Mean loss of a batch", series=series)


def _traffic(rounds: Sequence[Record]) -> Iterator[Lines]:
    if rounds:
        numbers = [each["round"] for each in rounds]
        ways = {"to the sites": "bytes_down", "from the sites": "bytes_up"}
        series = [Series(way, numbers, [each[key] / 1e6 for each in rounds]) for way, key in ways.items()]
        yield Lines(name="traffic", title="Traffic", x_label="Round", y_label="Sent so far, MB", series=series)


def confusion_table(facts: RunFacts) -> Shaded | None:
    """Return the confusion matrix of the held-out data, if there is any."""
    if not facts.recalls:
        return None
    names = facts.report_data["held_out"]["classes"]
    totals, left_out = {part.name: part.rows for part in facts.recalls}, ""
    if len(names) > _MOST_LINES:
        weakest = {part.name for part in sorted(facts.recalls, key=lambda part: part.share)[:_MOST_LINES]}
        names, left_out = (
            [name for name in names if name in weakest],
            f"Only the {len(weakest)} weakest classes are shown.",
        )
    rows = [name for name in names if name in totals]
    return Shaded(f"Label in the {facts.role} data", "Predicted", rows, names, facts.confusion, totals, left_out)


def _census(facts: RunFacts) -> Shaded | None:
    if not (counted := [site for site in facts.sites if "labels" in site]):
        return None
    largest = {site["name"] for site in sorted(counted, key=lambda site: -site["samples"])[:_MOST_LINES]}
    sites = [site for site in facts.sites if site["name"] in largest]
    labels = sorted(sorted(range(len(facts.classes)), key=lambda label: -facts.label_counts[label])[:_MOST_LINES])
    counts = {(site["name"], facts.classes[label]): count for site in sites for label, count in site["labels"]}
    cut = len(sites) < len(counted) or len(labels) < len(facts.classes)
    return Shaded(
        row_label="Site",
        column_label="Label",
        rows=[site["name"] for site in sites],
        columns=[facts.classes[label] for label in labels],
        counts=counts,
        totals={site["name"]: site["samples"] for site in sites},
        left_out=f"At most the {_MOST_LINES} largest sites and classes are shown." * cut,
    )
