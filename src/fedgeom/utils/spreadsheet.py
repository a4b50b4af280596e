"""CSV that is safe to open: no text becomes a formula, and our readers get the text back unchanged."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from fedgeom.utils.files import replacing

_LOOKS_LIKE_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def defuse(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run. `restore` undoes it exactly."""
    return f"'{text}" if _is_dangerous(text) else text


def restore(text: str) -> str:
    """Remove the apostrophe that `defuse` put before a text, if it did."""
    return text[1:] if text.startswith("'") and _is_dangerous(text[1:]) else text


def _is_dangerous(text: str) -> bool:
    return bool(_LOOKS_LIKE_FORMULA.match(text)) and not _PLAIN_NUMBER.fullmatch(text)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a CSV file atomically. None becomes an empty cell, and a boolean `true` or `false`."""
    with replacing(path) as file:
        _write(file, header, rows)


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Return the bytes that `write_csv` would write."""
    _write(buffer := io.BytesIO(), header, rows)
    return buffer.getvalue()


def _write(file: BinaryIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    # File names need not be valid Unicode.
    text = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    text.detach()


def read_csv(path: Path) -> list[dict[str, str]]:
    """Return the rows of a file that `write_csv` wrote, each as text by column name."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = ([*map(restore, row)] for row in csv.reader(file))
    return [dict(zip(header, row, strict=True)) for row in rows]


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value if value[:1].isalnum() else defuse(value)  # Most cells are spared the regular expressions.
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    return repr(value) if isinstance(value, int | float) else defuse(str(value))
