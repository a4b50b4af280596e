"""report.html of a study."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.reports import study_charts
from fedgeom.reports.charts import Chart
from fedgeom.reports.comparison import Comparison, Setting, comparisons, grouped
from fedgeom.reports.exports import Exhibit, drawn, typeset
from fedgeom.reports.html import write_page
from fedgeom.reports.paper_charts import detection_charts, paper_charts
from fedgeom.reports.run_facts import RunFacts
from fedgeom.reports.wording import quoted, series

_MOST_DETECTION_SETTINGS = 4


def write_study_page(
    path: Path,
    description: str,
    rows: Sequence[Record],
    swept: Sequence[str],
    history: Callable[[Record], Sequence[Record]],
    facts: Callable[[Record], RunFacts | None],
) -> list[Exhibit]:
    """`rows` are those of results.csv, with their sizes, `warnings` and `page`. Returns the tables and charts."""
    tables, groups = comparisons(rows, swept), grouped(rows, swept)
    main = tables[0] if tables else None
    sections = {
        "Methods in order": study_charts.rankings(main) if main else (),
        "Sensitivity": study_charts.sensitivities(main) if main else (),
        "Learning curves": study_charts.learning_curves(groups, lambda row: history(row) if _is_done(row) else ()),
        "The papers' figures": _illustrations(groups, facts),
    }
    charts = {title: own for title, each in sections.items() if (own := drawn(each))}
    typesets = [*map(typeset, tables)]
    write_page(
        path,
        "study.html",
        description=description,
        statuses=Counter(row["status"] for row in rows),
        verdicts=[*_verdicts(main)] if main else [],
        warnings=[*dict.fromkeys(text for row in rows for text in row["warnings"])],
        tables=typesets,
        charts=charts,
        charted=min(len(groups), study_charts.MOST_SETTINGS),
        settings=len(groups),
        runs=[(row, Setting.of(row, swept).title) for row in rows],
    )
    return [*typesets, *(own for each in charts.values() for own in each)]


def _is_done(row: Record) -> bool:
    return row["status"] == "done"


def _verdicts(table: Comparison) -> Iterator[str]:
    if len(table.methods) < 2:
        return
    if max(cell.seeds for cell in table.cells.values()) < 2:
        yield "With one seed, noise cannot be told from a real difference. Add some, as with --set seeds=0,1,2."
        return
    wins: dict[str, list[Setting]] = {}
    for (method, setting), cell in table.cells.items():
        if cell.best:
            wins.setdefault(method, []).append(setting)
    for method, settings in wins.items():
        where = f" under {series([quoted(own.title) for own in settings])}" if table.settings[0].keys else ""
        yield f"{method} is ahead of {table.rivals}{where}."
    if (won := sum(map(len, wins.values()))) < len(table.settings):
        where = f"In {len(table.settings) - won} of {len(table.settings)} settings, no" if won else "No"
        yield f"{where} method is ahead of {table.rivals} by more than the noise."


def _illustrations(
    groups: Mapping[Setting, Mapping[str, Sequence[Record]]], facts: Callable[[Record], RunFacts | None]
) -> Iterator[Chart]:
    """Each of the papers' figures from the first run that has it, and the detectors' curves for the first settings."""
    shown: set[str] = set()
    for number, (setting, runs) in enumerate(groups.items(), 1):
        for method, own in runs.items():
            if (run := next(filter(None, map(facts, filter(_is_done, own))), None)) is None:
                continue
            charts = [*paper_charts(run.evidence.get("figures", {}), run.classes)]
            if number <= _MOST_DETECTION_SETTINGS:
                charts += [replace(each, name=f"{each.name}-{number}") for each in detection_charts(run.rounds)]
            source = ", ".join(filter(None, [method, setting.title, f"seed {run.evidence['seed']}"]))
            yield from (
                replace(own, caption=f"{own.caption} From {source}.") for own in charts if own.name not in shown
            )
            shown |= {chart.name for chart in charts}
