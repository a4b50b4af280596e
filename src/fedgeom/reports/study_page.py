"""Writes report.html for a study. `outputs/report_files.py` calls it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.reports import study_charts
from fedgeom.reports.charts import Chart
from fedgeom.reports.comparison import Comparison, Setting, comparisons, grouped, shown_as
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
    """Write the page, and return its tables and charts.

    Args:
        path: Where the page goes.
        description: The study's description.
        rows: The rows of results.csv, each with its numbers of scored rows, its `warnings` and its `page`.
        swept: The swept keys.
        history: Gives the rounds of a row's run.
        facts: Gives all that is known of a row's run.
    """
    tables, groups = comparisons(rows, swept), grouped(rows, swept)
    main = tables[0] if tables else None

    def finished_rounds(row: Record) -> Sequence[Record]:
        return history(row) if _is_done(row) else ()

    sections = {
        "Methods in order": study_charts.rankings(main) if main else (),
        "Sensitivity": study_charts.sensitivities(main) if main else (),
        "Learning curves": study_charts.learning_curves(groups, finished_rounds),
        "Training loss": study_charts.loss_curves(groups, finished_rounds),
        "The papers' figures": _illustrations(groups, facts),
    }
    charts = {title: exhibits for title, section in sections.items() if (exhibits := drawn(section))}
    typesets, runs = [*map(typeset, tables)], _one_for_each_folder(rows, swept)
    write_page(
        path,
        "study.html",
        description=description,
        statuses=Counter(row["status"] for row in runs),
        verdicts=[*_verdicts(main)] if main else [],
        warnings=[*dict.fromkeys(text for row in rows for text in row["warnings"])],
        tables=typesets,
        charts=charts,
        charted=min(len(groups), study_charts.MOST_SETTINGS),
        settings=len(groups),
        runs=[(row, shown_as(row), Setting.of(row, swept).title, _choice(row)) for row in runs],
        is_tuned=any(map(_choice, runs)),
    )
    return [*typesets, *(exhibit for exhibits in charts.values() for exhibit in exhibits)]


def _one_for_each_folder(rows: Sequence[Record], swept: Sequence[str]) -> list[Record]:
    """Merge the rows that share a run. The swept keys in which they differ do not apply to it."""
    runs: dict[str, Record] = {}
    for row in rows:
        run = runs.get(row["run"], row)
        runs[row["run"]] = run | {key: None for key in swept if run.get(key) != row.get(key)}
    return list(runs.values())


def _choice(row: Record) -> str:
    return ", ".join(f"{key.removeprefix('tuned.')} {value}" for key, value in row.items() if key.startswith("tuned."))


def _is_done(row: Record) -> bool:
    return row["status"] == "done"


def _verdicts(table: Comparison) -> Iterator[str]:
    if len(table.methods) < 2:
        return
    if max(cell.seeds for cell in table.cells.values()) < 2:
        yield "With one seed, a real difference cannot be told from chance. Add more, as with --set seeds=0,1,2."
        return
    wins: dict[str, list[Setting]] = {}
    for (method, setting), cell in table.cells.items():
        if cell.best:
            wins.setdefault(method, []).append(setting)
    for method, settings in wins.items():
        where = f" under {series([quoted(each.title) for each in settings])}" if table.settings[0].keys else ""
        yield f"{method} is ahead of {table.rivals}{where}."
    if (won := sum(map(len, wins.values()))) < len(table.settings):
        where = f"In {len(table.settings) - won} of {len(table.settings)} settings, no" if won else "No"
        yield f"{where} method is significantly ahead of {table.rivals}."


def _illustrations(
    groups: Mapping[Setting, Mapping[str, Sequence[Record]]], facts: Callable[[Record], RunFacts | None]
) -> Iterator[Chart]:
    """Yield each of the papers' figures from the first run that has it, and the first settings' detection curves."""
    shown: set[str] = set()
    for number, (setting, runs) in enumerate(groups.items(), 1):
        for method, rows in runs.items():
            if (run := next(filter(None, map(facts, filter(_is_done, rows))), None)) is None:
                continue
            charts = [*paper_charts(run.report_data.get("figures", {}), run.classes)]
            if number <= _MOST_DETECTION_SETTINGS:
                charts += [replace(each, name=f"{each.name}-{number}") for each in detection_charts(run.rounds)]
            source = ", ".join(filter(None, [method, setting.title, f"seed {run.report_data['seed']}"]))
            yield from (
                replace(each, caption=f"{each.caption} From {source}.") for each in charts if each.name not in shown
            )
            shown |= {chart.name for chart in charts}
