"""Reads Excel workbooks. `formats.open_table` calls it."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from fedgeom.data import limits
from fedgeom.data.readers.grid import TOP_LINES, Grid, Line
from fedgeom.data.readers.table import plain
from fedgeom.utils.errors import InputError, quote_names

_MOST_ROWS = 2**20


class Shown(float):
    """A number that a cell's format shows in one definite way, as `007` or `1.0`."""

    text: str


def open_workbook(path: Path, expected: Collection[str], sheet_name: str | None) -> Grid:
    """Return the table on the named sheet, or else on the one sheet whose header has an `expected` name."""
    try:
        with zipfile.ZipFile(path) as archive:
            limits.require_unpacked(archive, limits.XLSX_BYTES)
        with (
            warnings.catch_warnings(action="ignore"),  # About styles and extensions, which we do not need.
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            grid = Grid(str(path), _lines(sheet := _choose_sheet(path, book, expected, sheet_name)), expected)
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx, without a password."
        ) from None
    grid.folder, grid.sheet = path.parent, sheet.title
    return grid


def _choose_sheet(path: Path, book: Any, expected: Collection[str], name: str | None) -> Any:
    if name is not None:
        titles = {plain(title): title for title in book.sheetnames}
        if plain(name) in titles:
            return book[titles[plain(name)]]
        if len(titles) > 1:
            raise InputError(f"{path} has no sheet '{name}'. It has {quote_names(book.sheetnames)}.")
    tops = {
        sheet.title: list(islice((line for line in _lines(sheet) if line.filled), TOP_LINES))
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    naming = [title for title, top in tops.items() if any(line.naming(expected) for line in top)]
    found = naming or [title for title, top in tops.items() if top] or list(tops)[:1]
    if len(found) > 1:
        raise InputError(f"{path} has tables on the sheets {quote_names(found)}. Choose with --set data.sheet=NAME.")
    return book[found[0]]


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # Some programs write wrong ones, which would cut rows off.
    for number, row in enumerate(islice(sheet.iter_rows(), _MOST_ROWS), start=1):
        yield Line(number, [_value(cell) for cell in row])


def _value(cell: Any) -> Any:
    if cell.data_type == "e":  # #N/A and the like.
        return None
    if type(cell.value) in (int, float) and (fixed := re.fullmatch(r"(0+)(\.0+)?", cell.number_format)):
        shown = Shown(cell.value)
        shown.text = f"{cell.value:0{len(fixed[0])}.{len(fixed[2] or '.') - 1}f}"
        if float(shown.text) == cell.value:
            return shown
    return cell.value
