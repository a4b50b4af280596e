"""Parses numbers as people write them: with a decimal point or comma, and with separators between thousands."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from fedgeom.data.readers.table import Table
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

_MISSING = {
    "",
    "na",
    "n/a",
    "<na>",
    "nan",
    "null",
    "none",
    "missing",
    "unknown",
    "-",
    "--",
    "\u2013",
    "\u2014",
    "?",
    ".",
}
_MISSING |= {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
_TRUTH = {"true": 1.0, "false": 0.0}
_MARKS = {"point": ".", "comma": ","}
_SPELLINGS = {
    name: re.compile(rf"[+-]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)(\{mark}\d*)?(e[+-]?\d+)?")
    for name, mark, other in (("point", ".", ","), ("comma", ",", "."))
}
_WITH_UNIT = re.compile(
    r"(?P<sign>[-+\u2212]?)(?P<before>[A-Z]{0,2}[$€£¥₹]|CHF|EUR|USD)?\s?"
    r"(?P<number>[-+\u2212]?[.,]?\d(?:[\d.,'\u2019\s]*\d)?)\s?(?P<after>[%‰$€£¥₹]|(?:°|[^\W\d_])[^\d\s]{0,9})?"
)
_PLAINER = str.maketrans(
    {"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"} | {"\uff0e": ".", "\uff0d": "-"}
)


def is_numeric(cells: Sequence[Any]) -> bool:
    """Return whether a column is meant to hold numbers, which is so if most of its filled cells do."""
    sample = [cell for cell in cells[:: max(1, len(cells) // 200)] if not _is_missing(cell)]
    sample = sample or list(islice((cell for cell in cells if not _is_missing(cell)), 200))
    return 2 * sum(any(_number(cell, mark) is not None for mark in _MARKS) for cell in sample) > len(sample)


def without_unit(cells: Sequence[Any]) -> tuple[list[Any], str] | None:
    """Return a column such as `12%`, `$5` or `3 kg` as bare numbers, and its unit.

    The result is None unless every number has the same unit. Only 0 may be without one.
    """
    bare, units = [], set()
    for cell in cells:
        if _is_missing(cell) or as_number(cell) == 0:
            bare.append(cell)
            continue
        found = _WITH_UNIT.fullmatch(cell.strip()) if isinstance(cell, str) else None
        if not found or bool(found["before"]) == bool(found["after"]):
            return None
        bare.append(found["sign"] + found["number"])
        units.add(found["before"] or found["after"])
    return (bare, units.pop()) if len(units) == 1 else None


def as_number(cell: Any) -> float | None:
    """Return the number in a cell under whichever decimal mark fits it, or None if it holds none."""
    found = next((value for mark in _MARKS if (value := _number(cell, mark)) is not None), math.nan)
    return None if math.isnan(found) else found


def numbers(table: Table, columns: Mapping[str, Sequence[Any]], decimal: str | None) -> np.ndarray:
    """Return the columns as a matrix, with NaN for an empty cell.

    `decimal` is `point`, `comma` or None. It settles a column that can be read both ways, as do the other columns.
    """
    readings = {name: _readings(table, name, cells) for name, cells in columns.items()}
    evident = {next(iter(by_mark)) for by_mark in readings.values() if len(by_mark) == 1}
    usual = decimal or (next(iter(evident)) if len(evident) == 1 else None)
    matrix = np.empty((len(next(iter(columns.values()))), len(columns)))
    for place, (name, by_mark) in enumerate(readings.items()):
        matrix[:, place] = _choose(table, name, columns[name], by_mark, usual)
    return matrix


def _readings(table: Table, name: str, cells: Sequence[Any]) -> dict[str, np.ndarray]:
    """Return the column's values under each decimal mark that fits all of its cells."""
    with suppress(ValueError, TypeError, OverflowError):
        quick = np.array(cells, np.float64).reshape(len(cells))
        if not any(isinstance(cell, str) and "." in cell for cell in cells):
            return dict.fromkeys(_MARKS, quick)
        if not all(_number(cell, "comma") is not None for cell in cells):
            return {"point": quick}
    values = {mark: [_number(cell, mark) for cell in cells] for mark in _MARKS}
    if fitting := {mark: np.array(parsed) for mark, parsed in values.items() if None not in parsed}:
        return fitting
    row = min(values.values(), key=lambda parsed: parsed.count(None)).index(None)
    raise InputError(
        f"{table.place(row)}: '{name}' is '{cells[row]}', which is not a number like the column's others. "
        "Correct it, empty it, or list the column in data.ignore_columns or data.categorical_columns."
    )


def _choose(
    table: Table, name: str, cells: Sequence[Any], readings: Mapping[str, np.ndarray], usual: str | None
) -> np.ndarray:
    first, *others = readings.values()
    if not others or np.array_equal(first, others[0], equal_nan=True):
        return first
    if usual is not None:
        return readings[usual]
    if table.decimal_point and not any("," in str(cell) for cell in cells):
        return readings["point"]
    row = int(np.nanargmax(np.abs(first - others[0]) > 0))
    raise InputError(
        f"{table.place(row)}: '{name}' is '{cells[row]}', which could be {first[row]:g} or {others[0][row]:g}. "
        "Say which with --set data.decimal=point or --set data.decimal=comma."
    )


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in _MISSING
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _number(cell: Any, mark: str) -> float | None:
    if _is_missing(cell):
        return math.nan
    if not isinstance(cell, str):
        try:
            return float(cell)
        except (TypeError, ValueError, OverflowError):
            return None
    text = cell.translate(_PLAINER).strip().casefold()
    if not _SPELLINGS[mark].fullmatch(text):
        return _TRUTH.get(text)
    return float("".join(c for c in text if c not in ".,' " or c == _MARKS[mark]).replace(",", "."))
