"""Charts as plain values, which are built without matplotlib. `drawing.py` turns them into SVG and PDF."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
"""Okabe and Ito's palette for colour-blind readers, with grey in place of their yellow, which is too pale."""


@dataclass(frozen=True)
class Series:
    """One line or one set of points in a chart."""

    name: str
    """A series with an empty name is left out of the legend."""
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float] | None = None
    """The half-width of a band or error bar around each value."""
    style: int | None = None
    """The number of its colour and marker. By default, it is its position among the chart's series."""
    form: Literal["solid", "hollow", "faint"] = "solid"

    @classmethod
    def through(cls, name: str, points: Iterable[Sequence[float]], **look: Any) -> "Series":
        """Return the series through these (x, y) points. `look` sets its other fields."""
        x, y = zip(*points, strict=True)
        return cls(name, x, y, **look)


@dataclass(frozen=True, kw_only=True)
class Chart:
    """What every kind of chart has. The title and caption are set by the page, outside the picture."""

    name: str
    """The name of its exported files, without a suffix."""
    title: str
    caption: str = ""
    x_label: str
    y_label: str


@dataclass(frozen=True, kw_only=True)
class Lines(Chart):
    """A chart with a line for each series."""

    series: Sequence[Series]
    reference: tuple[str, float] | None = None
    """The name and the height of a horizontal line to compare with."""
    y_range: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Points(Chart):
    """A scatter plot, with a marker and colour for each series."""

    series: Sequence[Series]


@dataclass(frozen=True, kw_only=True)
class Dots(Chart):
    """A dot plot with named rows. A series' `y` are positions in `rows`, and its spread runs along x."""

    rows: Sequence[str]
    series: Sequence[Series]


@dataclass(frozen=True, kw_only=True)
class Matrix(Chart):
    """A heat map of `values`, which are shaped (rows, columns)."""

    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Sequence[float]]
    value_label: str
