"""A line chart as SVG, in a millisecond. Every run draws two, and matplotlib would add seconds to each."""

import math
from collections.abc import Callable, Sequence

from fedgeom.reports.charts import COLOURS, Lines
from fedgeom.reports.html import rendered

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 388, 10, 200
_DASHES = ("none", "7 3", "2 2", "9 3 2 3")
_TICKS = 5


def sketch(chart: Lines) -> bytes:
    x_ticks = ticks([x for own in chart.series for x in own.x], least_step=1)
    y_ticks = ticks([y for own in chart.series for y in own.y], least_step=0.001)
    across, up = _scale(x_ticks, _LEFT, _RIGHT), _scale(y_ticks, _BOTTOM, _TOP)
    lines = [
        {
            "name": own.name,
            "points": [(across(x), up(y)) for x, y in zip(own.x, own.y, strict=True)],
            "colour": COLOURS[place % len(COLOURS)],
            "dashes": _DASHES[place % len(_DASHES)],
        }
        for place, own in enumerate(chart.series)
    ]
    return rendered(
        "lines.svg",
        chart=chart,
        box={"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM},
        x_ticks=[(across(x), f"{x:,.10g}") for x in x_ticks],
        y_ticks=[(up(y), f"{y:,.10g}") for y in y_ticks],
        lines=lines,
    )


def ticks(values: Sequence[float], least_step: float) -> list[float]:
    """Round numbers, from the lowest value or below to the highest or above."""
    low, high = min(values), max(values)
    rough = max((high - low) / _TICKS, least_step) if high > low else 1
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    last = math.ceil(high / step - 1e-9)
    return [round(step * count, 9) for count in range(min(math.floor(low / step + 1e-9), last - 1), last + 1)]


def _scale(own_ticks: Sequence[float], start: int, end: int) -> Callable[[float], float]:
    low, high = own_ticks[0], own_ticks[-1]
    return lambda value: round(start + (end - start) * (value - low) / (high - low), 1)
