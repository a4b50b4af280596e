"""Draws charts with matplotlib, in colours and shapes that colour-blind readers can tell apart.

Importing matplotlib takes most of a second, so `exports.drawn` imports this module only when there is a chart to draw.
It uses `Figure` without pyplot, which needs no display and keeps no global state.
"""

import io
import warnings
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedgeom.reports.charts import COLOURS, Chart, Dots, Lines, Matrix, Points, Series
from fedgeom.utils.text import printable

_MARKERS = "os^DvPX"
"""There is one marker fewer than there are colours, so that 56 series differ in one or the other."""
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.color": "#E4E4E4",
    "legend.frameon": False,
    "text.parse_math": False,  # A dollar in a class's name is a dollar.
    "svg.fonttype": "none",  # Text stays text, and the viewer finds a font for any script.
    "svg.hashsalt": "fedgeom",
    "pdf.fonttype": 42,  # Publishers refuse Type 3.
}
_NO_DATES = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}
_WIDTH, _HEIGHT, _LINE = 4.6, 3.0, 0.19
"""These inches fill a phone's screen, or half of a desktop's, with text of about the page's size."""
_LONGEST_NAME = 26
_MOST_TICKS, _MOST_SWEPT_TICKS = 20, 7


def draw(chart: Chart, suffixes: Sequence[str]) -> dict[str, bytes]:
    """Return the content of the chart's file for each of `suffixes`, which may be `svg` and `pdf`."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(_WIDTH, _HEIGHT), layout="constrained")
        axes = figure.add_subplot(xlabel=printable(chart.x_label), ylabel=printable(chart.y_label))
        _plot(chart, axes)
        _add_legend(figure, axes)
        files = {suffix: io.BytesIO() for suffix in suffixes}
        for suffix, file in files.items():
            figure.savefig(file, format=suffix, metadata=_NO_DATES[suffix])
            figure.set_layout_engine("none")  # The first layout serves every format.
    return {suffix: file.getvalue() for suffix, file in files.items()}


@singledispatch
def _plot(chart: Chart, axes: Axes) -> None:
    raise TypeError(f"There is no way to draw a {type(chart).__name__}.")


@_plot.register
def _lines(chart: Lines, axes: Axes) -> None:
    for place, series in enumerate(chart.series):
        look, every = _look(series, place), max(1, len(series.x) // 8)
        axes.plot(
            series.x,
            series.y,
            "--" if series.form == "hollow" else "-",
            markevery=(min(place, every - 1), every),
            markersize=4,
            **look,
        )
        if series.spread is not None:
            low, high = np.subtract(series.y, series.spread), np.add(series.y, series.spread)
            axes.fill_between(series.x, low, high, color=look["color"], alpha=0.15, linewidth=0)
    if chart.reference:
        axes.axhline(chart.reference[1], color="#555555", linestyle=":", linewidth=1, label=" " + chart.reference[0])
    every_x = [x for series in chart.series for x in series.x]
    if len(set(every_x)) <= _MOST_SWEPT_TICKS:
        axes.set_xscale("log" if 0 < 10 * min(every_x) <= max(every_x) else "linear")
        axes.set_xticks(sorted(set(every_x)), [f"{x:g}" for x in sorted(set(every_x))])
        axes.minorticks_off()
    elif all(isinstance(x, int) for x in every_x):
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.set_ylim(chart.y_range)
    axes.grid(axis="y")


@_plot.register
def _points(chart: Points, axes: Axes) -> None:
    _resize(axes, _WIDTH * 0.85)
    for place, series in enumerate(chart.series):
        size = 3.5 if len(series.x) > 10 or len(chart.series) > 4 else 7
        axes.plot(series.x, series.y, linestyle="none", markersize=size, markeredgewidth=0.7, **_look(series, place))


@_plot.register
def _dots(chart: Dots, axes: Axes) -> None:
    _resize(axes, 0.7 + 1.3 * _LINE * max(len(chart.rows), 3))
    for place, series in enumerate(chart.series):
        look = _look(series, place)
        axes.errorbar(
            series.x, series.y, xerr=series.spread, fmt="none", color=look["color"], capsize=3, elinewidth=1.2
        )
        axes.plot(series.x, series.y, linestyle="none", markersize=5, **look)
    axes.set_yticks(range(len(chart.rows)), map(_short, chart.rows))
    axes.set_ylim(len(chart.rows) - 0.5, -0.5)
    axes.grid()


@_plot.register
def _matrix(chart: Matrix, axes: Axes) -> None:
    _resize(axes, _WIDTH * 0.85)
    image = axes.imshow(chart.values, cmap="viridis", vmin=0, aspect="auto", interpolation="none")
    axes.figure.colorbar(image, label=chart.value_label)
    for axis, names in ((axes.xaxis, chart.columns), (axes.yaxis, chart.rows)):
        places = range(0, len(names), -(-len(names) // _MOST_TICKS))
        upright = axis is axes.xaxis and sum(len(names[place]) + 1 for place in places) > 36
        axis.set_ticks(places, [_short(names[place], 14) for place in places], rotation=90 * upright)


def _look(series: Series, place: int) -> dict[str, Any]:
    style = place if series.style is None else series.style
    look = {"color": COLOURS[style % len(COLOURS)], "marker": _MARKERS[style % len(_MARKERS)]}
    forms = {"solid": {}, "hollow": {"markerfacecolor": "none"}, "faint": {"color": "#C4C4C4", "marker": "."}}
    # The space is for a name that starts with an underscore, which matplotlib would leave out of the legend.
    return look | forms[series.form] | {"label": f" {_short(series.name)}" if series.name else "_"}


def _add_legend(figure: Figure, axes: Axes) -> None:
    handles, names = axes.get_legend_handles_labels()
    if len(names) > 1:
        across = max(1, min(len(names), 66 // (max(map(len, names)) + 6)))
        figure.set_figheight(figure.get_figheight() + _LINE * -(-len(names) // across) + 0.1)
        figure.legend(handles, names, loc="outside lower center", ncols=across, handletextpad=0.5, columnspacing=1)


def _resize(axes: Axes, height: float) -> None:
    figure: Any = axes.figure
    figure.set_figheight(height)


def _short(name: str, longest: int = _LONGEST_NAME) -> str:
    name = printable(name)
    return name if len(name) <= longest else f"{name[: longest - 1]}…"
