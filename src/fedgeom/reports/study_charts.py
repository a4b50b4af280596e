"""The charts that compare a study's methods. `study_page.py` calls it."""

import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from fedgeom.core.record import Record
from fedgeom.reports.charts import COLOURS, Chart, Dots, Lines, Series
from fedgeom.reports.comparison import Cell, Comparison, Setting

MOST_SETTINGS = 12
"""A chart takes up to a second, so only the first settings get their own."""
_OVER_SEEDS = "Means over the seeds that finished, with a band of one standard deviation."

Groups = Mapping[Setting, Mapping[str, Sequence[Record]]]
"""The rows of results.csv, by setting and then by method."""
History = Callable[[Record], Sequence[Record]]
"""Gives the lines of rounds.jsonl for a row of results.csv."""


def file_name(*parts: object) -> str:
    """Join the parts into a name that is safe for a file on any system."""
    return re.sub(r"[^a-z0-9]+", "-", "-".join(map(str, parts)).lower()).strip("-")[:80]


def titled(title: str, setting: Setting) -> str:
    """Return a chart's title, followed by its setting if anything is swept."""
    return f"{title}: {setting.title}" if setting.title else title


def rankings(table: Comparison) -> Iterator[Chart]:
    """Yield, for each setting, a dot plot of the methods from best to worst."""
    for number, setting in enumerate(table.settings[:MOST_SETTINGS], 1):
        cells = {method: cell for method in table.methods if (cell := table.cells[method, setting]).seeds}
        if len(cells) > 1:
            methods = sorted(cells, key=lambda method: -statistics.fmean(cells[method].values))
            ordered = dict(enumerate(cells[method] for method in methods))
            series = [Series(s.name, s.y, s.x, s.spread, 0, s.form) for s in _series("measured", ordered, 0)]
            yield Dots(
                name=file_name("ranking", number),
                title=titled("Methods in order", setting),
                caption="Means over the seeds. Bars reach one standard deviation either way.",
                x_label=table.score.title,
                y_label="Method",
                rows=methods,
                series=series,
            )


def sensitivities(table: Comparison) -> Iterator[Chart]:
    """Yield the score against each swept number, for each combination of the other swept values."""
    for place, key in enumerate(table.settings[0].keys):
        slices: dict[Setting, dict[float, Setting]] = {}
        for setting in table.settings:
            if type(value := setting.values[place]) in (int, float):
                others = Setting(*(each[:place] + each[place + 1 :] for each in (setting.keys, setting.values)))
                slices.setdefault(others, {})[value] = setting
        curves = ((others, settings) for others, settings in slices.items() if len(settings) > 1)
        for number, (others, settings) in enumerate(islice(curves, MOST_SETTINGS), 1):
            for part, methods in enumerate(_panels(table.methods), 1):
                series = [
                    line
                    for style, method in enumerate(methods)
                    for line in _series(method, {x: table.cells[method, settings[x]] for x in sorted(settings)}, style)
                ]
                if series:
                    yield Lines(
                        name=file_name("sensitivity", place + 1, number, part),
                        title=titled(f"Sensitivity to {key}", others),
                        caption="Means over the seeds, with a band of one standard deviation." + _alone(methods),
                        x_label=key,
                        y_label=table.score.title,
                        series=series,
                    )


def learning_curves(groups: Groups, history: History) -> Iterator[Chart]:
    """Yield each setting's test accuracy by round, or its validation accuracy if there is no test data."""
    for number, (setting, runs) in enumerate(islice(groups.items(), MOST_SETTINGS), 1):
        tested = _mean_curves(runs, history, "accuracy", 100)
        curves = tested or _mean_curves(runs, history, "validation_accuracy", 100)
        bands = (pair for curve in curves.values() for pair in zip(curve.y, curve.spread or (), strict=True))
        levels = [y + side * spread for y, spread in bands for side in (-1, 1)]
        for part, methods in enumerate(_panels(list(runs)), 1):
            if series := _styled(curves, methods):
                yield Lines(
                    name=file_name("learning", number, part),
                    title=titled("Learning curves", setting),
                    caption=_OVER_SEEDS + _alone([each.name for each in series]),
                    x_label="Round",
                    y_label="Test accuracy, %" if tested else "Validation accuracy, %",
                    series=series,
                    y_range=(min(levels) - 2, max(levels) + 2),
                )


def loss_curves(groups: Groups, history: History) -> Iterator[Chart]:
    """Yield each setting's training loss by round, for the methods that train in batches."""
    for number, (setting, runs) in enumerate(islice(groups.items(), MOST_SETTINGS), 1):
        curves = _mean_curves(runs, history, "loss", 1)
        for part, methods in enumerate(_panels(list(runs)), 1):
            if series := _styled(curves, methods):
                yield Lines(
                    name=file_name("loss", number, part),
                    title=titled("Training loss", setting),
                    caption=f"{_OVER_SEEDS} Each method and stage minimises its own loss, so compare the curves' "
                    f"shapes and not their heights.{_alone([each.name for each in series])}",
                    x_label="Round",
                    y_label="Mean loss of a batch",
                    series=series,
                )


def _mean_curves(runs: Mapping[str, Sequence[Record]], history: History, key: str, scale: int) -> dict[str, Series]:
    """Return each method's mean over its seeds of one entry of rounds.jsonl, leaving out methods that lack it."""
    curves = {}
    for method, rows in runs.items():
        by_round: dict[int, list[float]] = {}
        for row in rows:
            for line in _on_one_count([line for line in history(row) if key in line]):
                by_round.setdefault(line["round"], []).append(scale * line[key])
        if rounds := sorted(by_round):
            seeds = [by_round[number] for number in rounds]
            spread = [statistics.stdev(values) if len(values) > 1 else 0 for values in seeds]
            curves[method] = Series(method, rounds, [*map(statistics.fmean, seeds)], spread)
    return curves


def _on_one_count(lines: Sequence[Record]) -> Sequence[Record]:
    """Return the lines since the round numbers last fell.

    From pixels, fedjoint's fit counts its own steps from 1, and so would seem to run during Stage I.
    """
    restarts = [place for place in range(1, len(lines)) if lines[place]["round"] <= lines[place - 1]["round"]]
    return lines[max(restarts, default=0) :]


def _styled(curves: Mapping[str, Series], methods: Sequence[str]) -> list[Series]:
    """Return the curves of these methods. A method keeps its colour in a chart from which another is missing."""
    return [replace(curves[method], style=style) for style, method in enumerate(methods) if method in curves]


def _series(name: str, cells: Mapping[float, Cell] | Mapping[int, Cell], style: int) -> Iterator[Series]:
    """Yield the measured figures, and then the published ones with hollow markers."""
    if measured := {x: cell.mean for x, cell in cells.items() if cell.mean is not None}:
        spread = [cell.deviation or 0 for cell in cells.values() if cell.seeds]
        yield Series(name, [*measured], [*measured.values()], spread if any(spread) else None, style)
    if published := {x: cell.published for x, cell in cells.items() if cell.published is not None}:
        label = "published" if name == "measured" else f"{name}, published"
        yield Series(label, [*published], [*published.values()], style=style, form="hollow")


def _panels(methods: Sequence[str]) -> list[Sequence[str]]:
    count = -(-len(methods) // len(COLOURS))
    return [methods[len(methods) * part // count : len(methods) * (part + 1) // count] for part in range(count)]


def _alone(methods: Sequence[str]) -> str:
    """Name the method in the caption if it is the only one, since a single line gets no legend."""
    return f" The method is {methods[0]}." * (len(methods) == 1)
