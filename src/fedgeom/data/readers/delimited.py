"""Reads CSV and TSV files, with any common separator. `formats.open_table` calls it."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fedgeom.data.images.files import has_image_suffix
from fedgeom.data.readers.encodings import read_text
from fedgeom.data.readers.grid import TOP_LINES, Grid, Line, find_header
from fedgeom.data.readers.records import Records
from fedgeom.utils.errors import InputError

_SEPARATORS = "\t;,|"
_QUOTED_NAMES_WITH_SPACES = re.compile(r'"[^"\r\n]+"( "[^"\r\n]+")+[\r\n]')
"""The header that R's `write.table` writes by default."""


class Delimited(Grid):
    """A text file of separated values. Unless it declares its separator, the one that fits best is used."""

    def __init__(self, path: Path, expected: Collection[str], encoding: str | None) -> None:
        text, self.warnings = read_text(path, encoding)
        text = _with_headers_apart(text)
        if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
            separator, text = declared[1], text[declared.end() :]
        elif _QUOTED_NAMES_WITH_SPACES.match(text):
            separator = " "
        else:
            separator = max(_SEPARATORS, key=lambda each: _fitness(path, text, each, expected))
        self.separator, self._is_quoted = separator, text.startswith('"')
        records = Records(str(path), text, separator)
        super().__init__(str(path), records, expected)
        if dittos := records.ditto_lines:
            where = f"line {dittos[0]}" + f" and {len(dittos) - 1:,} more" * (len(dittos) > 1)
            self.warnings = [*self.warnings, f"{path}, {where}: a lone quotation mark is read as the cell above it."]
        self.folder = path.parent
        self.decimal_point = separator != ";"

    def _has_row_names(self, origin: str, header: Line, below: Sequence[Line]) -> bool:
        """R's `write.table` starts each line with the row's name, and quotes the header unless told not to."""
        width, firsts = len(header.cells) + 1, [line.cells[0] for line in below]
        if len(below) < 2 or any(len(line.cells) != width for line in below if line.cells != header.cells):
            return False
        if not any(line.cells[-1].strip() for line in below):
            return False
        counts_up = firsts[:3] == ["1", "2", "3"] and all(map(str.isdigit, set(firsts) - {header.cells[0]}))
        if counts_up or (self._is_quoted and len(set(firsts)) == len(firsts) and not has_image_suffix(firsts[0])):
            return True
        raise InputError(
            f"{origin}: the lines have {width} cells, but the header in line {header.number} has {width - 1}. Add the "
            "missing name, such as id in front for R's row names, or put quotes around values that hold the separator."
        )

    def _overflows(self, origin: str, line: Line, width: int) -> None:
        raise InputError(
            f"{origin}, line {line.number}: {len(line.cells)} cells, but the header has {width}. "
            "Put quotes around any value that holds the separator, such as a number with a decimal comma."
        )


def _with_headers_apart(text: str) -> str:
    """Undo what joining files leaves: a byte-order mark within, or a header on the previous file's last line."""
    header = re.match(r'"?[^\W\d][^\r\n]{0,200}[\t;,|][^\r\n]*[\r\n]', text)
    if header and text.count(header[0]) > 1:
        text = re.sub(rf"(?<=[^\r\n\ufeff\t;,|])\ufeff?(?={re.escape(header[0])})", "\n", text)
    return text.replace("\n\ufeff", "\n").replace("\r\ufeff", "\r")


def _fitness(path: Path, text: str, separator: str, expected: Collection[str]) -> tuple[bool, bool, float, int]:
    """Rank a separator. The right one gives a header with a known name, and lines as long as that header."""
    top: list[Line] = []
    with suppress(InputError):
        top.extend(islice((line for line in Records(str(path), text[: 2**22], separator) if line.filled), TOP_LINES))
    if not top:
        return False, False, 0, 0
    header, *below = top[find_header(top, expected) :]
    even = sum(len(line.cells) == len(header.cells) for line in below) / max(len(below), 1)
    return header.naming(expected) > 0, header.filled > 1, even, header.filled
