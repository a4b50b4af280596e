"""Divides a CSV file's text into records, and keeps stray quotation marks from swallowing rows.

To the `csv` module, a mark at the start of a cell opens it until the next mark, however many lines later that is.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import zip_longest

from fedgeom.data.images.files import has_image_suffix
from fedgeom.data.readers.grid import Line
from fedgeom.utils.errors import InputError
from fedgeom.utils.spreadsheet import restore

_EXCEL_TEXT = re.compile(r'="([^"]*)"')
"""Exports write a cell in this form to keep Excel from turning 007 into 7."""

csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # A wide embedding, written out, is over the usual limit.


class Records:
    """The records of a text. A cell in quotes may run over several lines, unless those look like rows themselves."""

    def __init__(self, origin: str, text: str, separator: str) -> None:
        self._origin, self._separator, self._width = origin, separator, 2
        self._lines = io.StringIO(text, newline="").readlines()
        self._ditto = re.compile(rf'(^|{re.escape(separator)}) *" *(?={re.escape(separator)}|[\r\n]|$)')
        self.ditto_lines: list[int] = []
        """The numbers of the lines so far in which a lone quotation mark was replaced by the cell above it."""

    def __iter__(self) -> Iterator[Line]:
        lines, start, above = self._lines, 0, list[str]()
        while start < len(lines):
            if '"' in lines[start] and (with_marks := self._with_ditto_marks(start)):
                pairs, end = zip_longest(with_marks, above, fillvalue=""), start + 1
                cells = [before if cell == '"' else cell for cell, before in pairs]
                self.ditto_lines.append(end)
            else:
                cells, end = self._checked_record(start)
            yield Line(start + 1, [_unwrapped(cell) if cell.startswith(("'", "=")) else cell for cell in cells])
            start, self._width, above = end, max(self._width, len(cells)), cells

    def _checked_record(self, start: int) -> tuple[list[str], int]:
        place = f"{self._origin}, line {start + 1}"
        try:
            cells, end = self._record(self._lines, start)
        except csv.Error as error:
            raise InputError(f"{place}: {error}. Look for a stray quotation mark.") from None
        if end > start + 1 and not self._is_prose(start, end, cells) and self._are_rows(start, end):
            raise InputError(
                f"{place}: a quotation mark opens a cell that ends only in line {end}, and would swallow the rows "
                "between. Remove the stray marks. If it really is one cell, remove its line breaks."
            )
        return cells, end

    def _record(self, lines: Sequence[str], start: int) -> tuple[list[str], int]:
        """Return the cells of the record that begins at this line, and the position of the line after it."""
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=self._separator, skipinitialspace=True, strict=True)
        return next(reader), start + reader.line_num

    def _with_ditto_marks(self, at: int) -> list[str] | None:
        """Return the line's cells if it is a whole row only when its lone quotation marks are taken as text."""

        def cells_in(line: str) -> list[str]:
            try:
                return self._record([line], 0)[0]
            except csv.Error:
                return []

        quoted, marks = self._ditto.subn(r'\1""""', self._lines[at])
        if not (marks and len(cells_in(self._lines[at])) < len(cells := cells_in(quoted)) == self._width):
            return None
        is_last = not "".join(self._lines[at + 1 : at + 3]).strip()
        return cells if is_last or self._are_rows(at, at + 2) else None

    def _is_prose(self, start: int, end: int, cells: Sequence[str]) -> bool:
        """Return whether the lines make a whole row together, and the first or the last is too short to be one."""
        first, last = (self._between_cells.split(self._lines[at]) for at in (start, end - 1))
        is_greeting = len(first) == 2 and not first[1].strip()  # As in "Hello,".
        return len(cells) == self._width and (min(len(first), len(last)) < self._width or is_greeting)

    def _are_rows(self, start: int, end: int) -> bool:
        """Return whether most lines after `start` have about the table's width, and about as many numbers as it."""

        def data_in(cells: Sequence[str]) -> int:
            return sum(has_image_suffix(cell) or any(map(str.isdigit, cell)) for cell in cells)

        if re.search(r'"[\[{]', self._lines[start]):  # A list or JSON, set out over several lines.
            return False
        first, *rows = (line.split(self._separator) for line in self._lines[start:end] if line.strip())
        slack = self._width > 3
        alike = [abs(len(cells) - self._width) <= slack and 2 * data_in(cells) >= data_in(first) for cells in rows]
        return 2 * sum(alike) > len(rows)

    @cached_property
    def _between_cells(self) -> re.Pattern[str]:
        """A comma in prose has a space after it. A separator has one only in files whose header does too."""
        header = next((line for line in self._lines if self._separator in line), "")
        return re.compile(re.escape(self._separator) + ("" if f"{self._separator} " in header else "(?! \\S)"))


def _unwrapped(cell: str) -> str:
    return quoted[1] if (quoted := _EXCEL_TEXT.fullmatch(cell)) else restore(cell)
