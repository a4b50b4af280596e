"""Finds the table in a spreadsheet's grid of cells, for the readers of CSV files and workbooks.

Title lines above the header are passed over, and so are empty lines and repeats of the header.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from fedgeom.data import limits
from fedgeom.data.images.files import has_image_suffix
from fedgeom.data.readers.table import Columns, plain
from fedgeom.utils.errors import InputError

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
    return max(naming, key=lambda at: (top[at].naming(expected), top[at].filled), default=as_wide)


class Grid(Columns):
    """The columns below a grid's header."""

    def __init__(self, origin: str, lines: Iterable[Line], expected: Collection[str]) -> None:
        """`expected` are the plain names of columns, of which the header probably has one."""
        filled = (line for line in lines if not all(map(_is_empty, line.cells)))
        top = list(islice(filled, TOP_LINES))
        if not top:
            super().__init__(origin, {})
            return
        header, *below = top[find_header(top, expected) :]
        names = ["" if cell is None else str(cell).strip() for cell in header.cells]
        limits.require_columns(header.filled, origin)
        if any(map(has_image_suffix, names)):
            raise InputError(f"{origin} has no header. Add a first line that names the columns: image,label")

        columns: dict[int, list[Any]] = {at: [] for at, name in enumerate(names) if name}
        numbers = []
        # Where the last column may be empty, a stray separator leaves nothing but one more empty cell.
        ends_empty = any(len(line.cells) == len(names) and _is_empty(line.cells[-1]) for line in below)
        for line in chain(below, filled):
            beyond = line.cells[len(names) :]
            if beyond and (
                (ends_empty and not _is_empty(line.cells[len(names) - 1])) or not all(map(_is_empty, beyond))
            ):
                self._overflows(origin, line, len(names))
            if line.cells != header.cells:  # Files joined end to end repeat it.
                numbers.append(line.number)
                for at, column in columns.items():
                    column.append(line.cells[at] if at < len(line.cells) else None)
        super().__init__(origin, {names[at]: column for at, column in columns.items()}, numbers)
        self.names = [names[at] for at in columns]  # With repeats, which `find` refuses.

    def _overflows(self, origin: str, line: Line, width: int) -> None:
        """Handle a line with cells to the right of the header. In a workbook they are notes, and are ignored."""


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
