"""Reads JSON Lines and a JSON list of objects, and hands an annotation tool's JSON to `exports.py`."""

import json
import re
from pathlib import Path
from typing import Any

from fedgeom.data import limits
from fedgeom.data.readers.encodings import read_text
from fedgeom.data.readers.exports import read_export
from fedgeom.data.readers.table import Columns, plain
from fedgeom.utils.errors import InputError

_GAP = re.compile(r"[\s\ufeff]*")


def open_json_lines(path: Path, encoding: str | None) -> Columns:
    """Read a file with an object for each row. A key that an object lacks is an empty cell."""
    text, warnings = read_text(path, encoding)
    objects, lines = _parse(path, text.replace("\r\n", "\n").replace("\r", "\n"))
    table = read_export(str(path), objects) or _table_of(path, objects, lines)
    table.folder = path.parent
    table.note(*warnings)
    return table


def _table_of(path: Path, objects: list[Any], lines: list[int]) -> Columns:
    spellings: dict[str, str] = {}
    columns: dict[str, list[Any]] = {}
    for row, (fields, line) in enumerate(zip(objects, lines, strict=True)):
        if not isinstance(fields, _Fields):
            raise InputError(f'{path}, line {line}: expected an object such as {{"image": ..., "label": ...}}.')
        if fields.repeats:
            raise InputError(f"{path}, line {line}: an object has the same key twice. Keep one.")
        for key, value in fields.items():
            if (name := spellings.setdefault(plain(key), key)) not in columns:
                limits.require_columns(len(spellings), str(path))
                columns[name] = [None] * len(objects)
            columns[name][row] = value
    return Columns(str(path), columns, lines)


class _Fields(dict[str, Any]):
    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeats = len({plain(key) for key in self}) < len(pairs)


def _parse(path: Path, text: str) -> tuple[list[Any], list[int]]:
    decoder, objects, lines = json.JSONDecoder(object_pairs_hook=_Fields), [], []
    start, end, line = 0, 0, 1
    while (following := _after_gap(text, end)) < len(text):
        line, start = line + text.count("\n", start, following), following
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            where, cause = getattr(error, "lineno", line), getattr(error, "msg", error)
            raise InputError(f"{path}, line {where} is not valid JSON: {cause}.") from None
        values = value if isinstance(value, list) else [value]
        objects += values
        lines += [line] * len(values)
    return objects, lines


def _after_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position
