"""Finds the table in a spreadsheet's grid of cells, for the readers of CSV files and workbooks.

Titles above the header and empty lines are passed over, as are totals and the headers of exports that were joined.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from fedgeom.data import limits
from fedgeom.data.images.files import has_image_suffix
from fedgeom.data.readers.numbers import is_numeric
from fedgeom.data.readers.table import Columns, plain
from fedgeom.data.readers.totals import summary_rows
from fedgeom.utils.errors import InputError, quote_names

TOP_LINES = 60
"""The header is looked for among this many lines, not counting empty ones."""


class Line(NamedTuple):
    """One line of a file or sheet, with its number counted from 1."""

    number: int
    cells: Sequence[Any]

    @property
    def filled(self) -> int:
        """The number of cells that are not empty."""
        return sum(not _is_empty(cell) for cell in self.cells)

    def naming(self, expected: Collection[str]) -> int:
        """Return how many of the cells are `expected` column names."""
        return sum(isinstance(cell, str) and plain(cell) in expected for cell in self.cells)


def find_header(top: Sequence[Line], expected: Collection[str]) -> int:
    """Return the index of the line that names the most expected columns, or else of the first as wide as the data."""
    usual = Counter(line.filled for line in top).most_common(1)[0][0]
    naming = [at for at, line in enumerate(top) if line.naming(expected) and 2 * line.filled > usual]
    as_wide = next(at for at, line in enumerate(top) if line.filled >= usual)
    best = max(naming, key=lambda at: (top[at].naming(expected), top[at].filled), default=as_wide)
    # If exports were joined, the best line may be a later header. The rows above it are no titles.
    return next((at for at in naming if _is_like_header(top[at], top[best])), best)


class Grid(Columns):
    """The columns below a grid's header."""

    sheet = ""
    """The title of the sheet, if the grid is a workbook's."""

    def __init__(self, origin: str, lines: Iterable[Line], expected: Collection[str]) -> None:
        """`expected` are the plain names of columns, of which the header probably has one."""
        filled = (line for line in lines if not all(map(_is_empty, line.cells)))
        top = list(islice(filled, TOP_LINES))
        if not top:
            super().__init__(origin, {})
            return
        titles = find_header(top, expected)
        header, *below = top[titles:]
        limits.require_columns(header.filled, origin)
        if any(map(has_image_suffix, _names(header))):
            raise InputError(f"{origin} has no header. Add a first line that names the columns: image,label")

        width, lines = len(header.cells), []
        names = [""] * self._has_row_names(origin, header, below) + _names(header)
        # Where the last column may be empty, a stray separator leaves nothing but one more empty cell.
        ends_empty = any(len(line.cells) == len(names) and _is_empty(line.cells[-1]) for line in below)
        totals: list[int] = []
        for part in _parts(origin, top[:titles], header, chain(below, filled), shift=len(names) - width):
            summaries = set(summary_rows([line.cells for line in part]))
            totals += [part[at].number for at in sorted(summaries)]
            lines += [line for at, line in enumerate(part) if at not in summaries]
        for line in lines:
            beyond = line.cells[len(names) :]
            if beyond and (
                (ends_empty and not _is_empty(line.cells[len(names) - 1])) or not all(map(_is_empty, beyond))
            ):
                self._overflows(origin, line, len(names))

        widest = min(max(len(names), *(len(line.cells) for line in top[titles:])), len(names) + TOP_LINES)
        columns = [[line.cells[at] if at < len(line.cells) else None for line in lines] for at in range(widest)]
        named = {at: name for at, name in enumerate(names) if name}
        super().__init__(origin, {name: columns[at] for at, name in named.items()}, [line.number for line in lines])
        self.names = list(named.values())  # With repeats, which `find` refuses.
        first = min(named, default=0)
        unnamed = [at + 1 for at in range(widest) if at not in named and _is_measured(columns[at], at < first)]
        self.warnings = [*self.warnings, *_left_out(origin, totals, unnamed)]

    def _has_row_names(self, origin: str, header: Line, below: Sequence[Line]) -> bool:
        """Return whether each line starts with a cell that the header leaves out. In a workbook none can."""
        return False

    def _overflows(self, origin: str, line: Line, width: int) -> None:
        """Handle a line with cells to the right of the header. In a workbook they are notes, and are ignored."""


def _names(header: Line) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in header.cells]


def _is_like_header(line: Line, header: Line) -> bool:
    """Return whether the line has most of the header's names, and at least two."""
    names = {plain(name) for name in _names(header) if name and not name.isdigit()}
    return len(names.intersection(map(plain, _names(line)))) > max(1, len(names) // 2)


def _parts(origin: str, titles: Sequence[Line], header: Line, lines: Iterable[Line], shift: int) -> list[list[Line]]:
    """Divide the lines into the exports that were joined end to end, without their repeated titles and headers.

    The cells of every part are put in the first header's order. `shift` is the number of cells before the named ones.
    """
    names = [*map(plain, _names(header))]
    known, title_width = set(filter(None, names)), max((line.filled for line in titles), default=1)
    spellings = {spelt for name in _names(header) if name for spelt in (name, name.lower(), name.upper(), name.title())}
    parts, order = [list[Line]()], None
    for line in lines:
        is_suspect = any(isinstance(cell, str) and cell.strip() in spellings for cell in line.cells)
        others = [*map(plain, _names(line))] if is_suspect else []
        if is_suspect and set(filter(None, others)) == known:
            for _ in range(len(titles) + 1):  # Its titles, and a line such as `sep=;`.
                last = parts[-1][-1] if parts[-1] else header
                if last.filled <= title_width < header.filled and (titles or str(last.cells[0]).startswith("sep=")):
                    parts[-1].pop()
            parts.append([])
            order = None if others == names else [others.index(name) if name in others else None for name in names]
        elif is_suspect and _is_like_header(line, header):
            raise InputError(
                f"{origin}, line {line.number} is a second header, which differs from the first in "
                f"{quote_names(sorted(known ^ set(filter(None, others))))}. If two exports were joined, give them the "
                "same columns."
            )
        elif order is None:
            parts[-1].append(line)
        else:
            cells = [None if at is None or at + shift >= len(line.cells) else line.cells[at + shift] for at in order]
            parts[-1].append(Line(line.number, [*line.cells[:shift], *cells]))
    return parts


def _left_out(origin: str, totals: Sequence[int], unnamed: Sequence[int]) -> Iterator[str]:
    """Yield warnings about the lines of totals and the unnamed columns of numbers, both counted from 1."""

    def listed(numbers: Sequence[int]) -> str:
        return ", ".join(map(str, numbers[:5])) + f" and {len(numbers) - 5:,} more" * (len(numbers) > 5)

    if totals:
        yield f"{origin}, line {listed(totals)}: not used, as it holds totals or means of other rows."
    if unnamed:
        yield f"{origin}, column {listed(unnamed)}: it holds numbers but has no name, so it is not used. Name it."


def _is_measured(cells: Sequence[Any], is_first: bool) -> bool:
    """Return whether an unnamed column holds numbers, other than the row numbers that pandas and R write first."""
    if 2 * sum(not _is_empty(cell) for cell in cells) <= len(cells) or not is_numeric(cells):
        return False
    return not (is_first and all(str(cell).isdigit() for cell in cells) and 3 * len(set(cells)) > len(cells))


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
