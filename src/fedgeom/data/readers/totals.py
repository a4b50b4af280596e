"""Finds the rows of totals and means that people put below a table, which are no data. `grid.py` calls it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from fedgeom.data.readers.numbers import as_number

_TOTAL = re.compile(
    r"(?i)(.{1,40} |sub-?)?(totals?|totale|totaal|totalt|total général|sum|summe|suma|soma|summa|gesamt|gesamtergebnis"
    r"|razem|celkem|toplam|итого|всего|合計|合计|总计|總計|합계)( ?\(.*\)| ?:.{0,20}|\.)?"
)
_MEAN = re.compile(r"(?i)(mean|average|avg|mittelwert|moyenne|media|promedio|среднее|平均)[:.]?")
_STATISTIC = re.compile(r"(?i)(median|sd|std|stdev|std\.? ?dev|min|max|minimum|maximum|count|n)[:.]?")
_MOST_CLOSING = 8
_MANY_ROWS = 10

Row = Sequence[Any]


def summary_rows(rows: Sequence[Row]) -> list[int]:
    """Return the positions of the subtotals among these rows, and of the totals and means that close them.

    `Total` and `average` can be real classes, so a word alone is not enough. The row's numbers must add up, or the row
    must close the table with a word that no other row has there.
    """
    end = len(rows)
    while end > max(2, len(rows) - _MOST_CLOSING) and _word(rows[end - 1], _TOTAL, _MEAN, _STATISTIC):
        end -= 1
    subtotals, start = [], 0
    for at in range(end):
        if _word(rows[at], _TOTAL):
            if at - start > 1 and _matches(rows[at], rows[start:at], by_mean=False):
                subtotals.append(at)
            start = at + 1
    body = [rows[at] for at in sorted(set(range(end)) - set(subtotals))]
    closing = [at for at in range(end, len(rows)) if _closes(rows[at], body, rows[start:end])]
    if closing:  # Beside a total or a mean, a row called `max` is one more statistic.
        closing = [at for at in range(end, len(rows)) if at in closing or _is_only_one(rows[at], body)]
    elif len(body) > _MANY_ROWS and end == len(rows) and _is_unnamed_total(body[-1], body[:-1]):
        closing = [end - 1]
    return sorted({*subtotals, *closing})


def _word(row: Row, *patterns: re.Pattern[str]) -> tuple[int, str] | None:
    """Return the place and text of the first cell that is such a word, among the row's first two and last two."""
    for place in (0, 1, len(row) - 2, len(row) - 1) if len(row) > 1 else (0,):
        cell = row[place]
        if isinstance(cell, str) and cell[:1] not in "0123456789" and any(p.fullmatch(cell.strip()) for p in patterns):
            return place, cell.strip().casefold()
    return None


def _is_only_one(row: Row, body: Sequence[Row]) -> bool:
    place, word = _word(row, _TOTAL, _MEAN, _STATISTIC) or (0, "")
    return not any(place < len(other) and str(other[place]).strip().casefold() == word for other in body)


def _closes(row: Row, body: Sequence[Row], last_block: Sequence[Row]) -> bool:
    if total := _word(row, _TOTAL):
        is_bare = " " not in re.sub(r"^grand | ?[(:].*", "", total[1])  # A note may end in the word, too.
        return (
            _matches(row, body, by_mean=False)
            or _matches(row, last_block, by_mean=False)
            or (is_bare and _is_only_one(row, body) and (len(body) >= _MANY_ROWS or total[0] == 0))
        )
    return bool(_word(row, _MEAN)) and _is_only_one(row, body) and _matches(row, body, by_mean=True)


def _is_unnamed_total(row: Row, body: Sequence[Row]) -> bool:
    """Return whether at least two numbers add up and are larger than any above, whatever the row is called."""
    pairs = _numbers(row, body[-_MANY_ROWS:])
    is_largest = sum(value > 2 * max(above) > 0 for value, above in pairs) > max(1, len(pairs) // 2)
    return is_largest and _matches(row, body, by_mean=False)


def _matches(row: Row, body: Sequence[Row], by_mean: bool) -> bool:
    """Return whether most of the row's numbers other than 0 are the sums of those above, or else their means."""
    pairs = [(value, sum(above) / (len(above) if by_mean else 1)) for value, above in _numbers(row, body) if value]
    return len(body) > 1 and 2 * sum(math.isclose(*pair, rel_tol=0.005) for pair in pairs) > len(pairs)


def _numbers(row: Row, body: Sequence[Row]) -> list[tuple[float, list[float]]]:
    """Return up to 20 of the row's numbers, each with the numbers above it."""
    pairs = []
    for cell, column in zip(row[:20], zip_longest(*(other[:20] for other in body)), strict=False):
        value = as_number(cell)
        if value is not None and (above := [number for number in map(as_number, column) if number is not None]):
            pairs.append((value, above))
    return pairs
