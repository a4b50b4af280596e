"""Writes the report.html of `fedgeom evaluate`, from the same parts as a run's report."""

from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.reports import plain_words
from fedgeom.reports.html import write_page
from fedgeom.reports.run_facts import Part, RunFacts
from fedgeom.reports.run_page import confusion_table


def write_evaluation_page(path: Path, summary: Record, tallies: Record) -> None:
    """Write the page for an evaluation's summary.json, and the `tallies` of its evaluator."""
    facts = RunFacts(
        {"classes": summary["classes"], "sites": [], "costs": {}, **tallies}, (), summary | {"sites": [], "details": {}}
    )
    sets = [Part(each["name"], round(each["accuracy"] * each["samples"]), each["samples"]) for each in summary["sets"]]
    tables = {"Data set": sets, "Domain": facts.domains, "Class": facts.recalls}
    write_page(
        path,
        "evaluation.html",
        summary=summary,
        tables={title: parts for title, parts in tables.items() if len(parts) > 1},
        quality=plain_words.quality(facts),
        weaknesses=plain_words.weaknesses(facts),
        confusion=confusion_table(facts),
    )
