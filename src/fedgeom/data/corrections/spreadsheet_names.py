"""Finds names again after a spreadsheet has rewritten those that look like numbers or dates."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from decimal import Decimal, getcontext
from functools import cached_property

from fedgeom.data.names import loosely, tidy
from fedgeom.utils.spreadsheet import defuse

_NUMBER = re.compile(r"[+-]?(\d{1,40}[.,]?\d{0,40}|[.,]\d{1,40})([eE][+-]?\d{1,3})?", re.ASCII)
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}"
_DATE = re.compile(
    rf"(?i)(\d{{1,4}}([-/:]\d{{1,4}}){{1,2}}|\d+\.\d+\.\d*|\d+[-/. ]*{_MONTH}([-/. ]+\d+)?|{_MONTH}[-/. ]*\d+)"
    r"([ T]\d+:[\d:.]+)?( ?[ap]m)?"
)
_KEPT_DIGITS = (6, 15)
"""In a CSV that Excel saves, and in its workbooks."""
_LEAST_ROUNDED = 10**11


def looks_like_a_date(text: str) -> bool:
    """Return whether a spreadsheet might read `text` as a date or a time."""
    return bool(_DATE.fullmatch(text))


class Names:
    """A set of names, such as the sites, the classes or one site's ids, in which cells are looked up."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {tidy(_as_written(name)): name for name in names}

    def exactly(self, cell: str) -> str | None:
        """Return the name that the cell spells, with or without the apostrophe that keeps it text, or None."""
        return self._exact.get(cell, self._exact.get(cell.removeprefix("'")))

    def alike(self, cell: str) -> list[str]:
        """Return every name that a spreadsheet could have turned into this cell."""
        if (number := _number(cell)) is None:
            return self._loose.get(_loosely(cell), [])
        margin = _lost_in(number, scientific="e" in cell.lower())
        first = bisect_right(self._numbers, number - margin, key=lambda pair: pair[0])
        last = bisect_left(self._numbers, number + margin, key=lambda pair: pair[0])
        return [name for _, name in self._numbers[first:last]]

    def guarded(self, name: str) -> str:
        """Return the name as a cell that is no formula, and stays text if `alike` could not find it again."""
        beyond_repair = looks_like_a_date(name) or (_number(name) is not None and len(self.alike(name)) > 1)
        return f"'{name}" if beyond_repair else defuse(_as_written(name))

    @cached_property
    def _numbers(self) -> list[tuple[Decimal, str]]:
        return sorted((number, name) for name in self._exact.values() if (number := _number(name)) is not None)

    @cached_property
    def _loose(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for plain, name in self._exact.items():
            groups.setdefault(_loosely(plain), []).append(name)
        return groups


def _number(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def _lost_in(number: Decimal, scientific: bool) -> Decimal:
    """Return by how much a spreadsheet may have changed a number. A long one becomes 1.2E+17, or ends in zeros."""
    _, digits, exponent = number.as_tuple()
    kept = [count for count in _KEPT_DIGITS if not any(digits[count:])]
    if abs(number) < _LEAST_ROUNDED or not kept:
        return Decimal(1).scaleb(number.adjusted() + 1 - getcontext().prec)
    return Decimal(1).scaleb(int(exponent) if scientific else number.adjusted() + 1 - min(kept))


def _as_written(name: str) -> str:
    """Escape what is not valid Unicode, which a file's name may hold."""
    return name.encode(errors="backslashreplace").decode()


def _loosely(text: str) -> str:
    """Ignore case and spacing, and the direction of slashes, which Windows reverses."""
    return loosely(text).replace("\\", "/")
