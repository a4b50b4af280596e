"""Charts as plain values. `drawing` turns them into SVG and PDF."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
"""Okabe and Ito's, which colour-blind readers can tell apart. Grey stands in for their yellow, which is too pale."""


@dataclass(frozen=True)
class Series:
    name: str
    """Empty to stay out of the legend."""
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float] | None = None
    """Drawn either side of each value."""
    style: int | None = None
    """Which colour and marker. By default, its place among the chart's series."""
    form: Literal["solid", "hollow", "faint"] = "solid"

    @classmethod
    def through(cls, name: str, points: Iterable[Sequence[float]], **look: Any) -> "Series":
        x, y = zip(*points, strict=True)
        return cls(name, x, y, **look)


@dataclass(frozen=True, kw_only=True)
class Chart:
    name: str
    """Of its exported files."""
    title: str
    caption: str = ""
    x_label: str
    y_label: str


@dataclass(frozen=True, kw_only=True)
class Lines(Chart):
    series: Sequence[Series]
    reference: tuple[str, float] | None = None
    """A level to compare with, and its name."""
    y_range: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Points(Chart):
    series: Sequence[Series]


@dataclass(frozen=True, kw_only=True)
class Dots(Chart):
    """A named row for each value. A series' `y` are places in `rows`, and its spread is along x."""

    rows: Sequence[str]
    series: Sequence[Series]


@dataclass(frozen=True, kw_only=True)
class Matrix(Chart):
    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Sequence[float]]
    value_label: str
