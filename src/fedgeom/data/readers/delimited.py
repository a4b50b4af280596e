"""Reads CSV and TSV files, with any common separator. `formats.open_table` calls it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fedgeom.data.readers.encodings import read_text
from fedgeom.data.readers.grid import TOP_LINES, Grid, Line, find_header
from fedgeom.utils.errors import InputError
from fedgeom.utils.spreadsheet import restore

_SEPARATORS = "\t;,|"
_EXCEL_TEXT = re.compile(r'="([^"]*)"')
"""Exports write a cell in this form to keep Excel from turning 007 into 7."""

csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # A wide embedding, written out, is over the usual limit.


class Delimited(Grid):
    """A text file of separated values. Unless it declares its separator, the one that fits best is used."""

    def __init__(self, path: Path, expected: Collection[str], encoding: str | None) -> None:
        text, self.warnings = read_text(path, encoding)
        if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
            separator, text = declared[1], text[declared.end() :]
        else:
            separator = max(_SEPARATORS, key=lambda each: _fitness(path, text, each, expected))
        super().__init__(str(path), _lines(path, text, separator), expected)
        self.folder = path.parent
        self.decimal_point = separator != ";"

    def _overflows(self, origin: str, line: Line, width: int) -> None:
        raise InputError(
            f"{origin}, line {line.number}: {len(line.cells)} cells, but the header has {width}. "
            "Put quotes around any value that holds the separator, such as a number with a decimal comma."
        )


def _lines(path: Path, text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield Line(start, [_unwrapped(cell) if cell.startswith(("'", "=")) else cell for cell in cells])
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: {error}. Look for a stray quotation mark.") from None


def _unwrapped(cell: str) -> str:
    return quoted[1] if (quoted := _EXCEL_TEXT.fullmatch(cell)) else restore(cell)


def _fitness(path: Path, text: str, separator: str, expected: Collection[str]) -> tuple[bool, bool, float, int]:
    """Rank a separator. The right one gives a header with a known name, and lines as long as that header."""
    top: list[Line] = []
    with suppress(InputError):
        top.extend(islice((line for line in _lines(path, text[: 2**22], separator) if line.filled), TOP_LINES))
    if not top:
        return False, False, 0, 0
    header, *below = top[find_header(top, expected) :]
    even = sum(len(line.cells) == len(header.cells) for line in below) / max(len(below), 1)
    return header.naming(expected) > 0, header.filled > 1, even, header.filled
