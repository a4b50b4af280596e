"""Copies one table file with some cells changed and some rows left out. All else in the file stays as it is."""

from __future__ import annotations

import codecs
import csv
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from fedgeom.data.readers.delimited import Delimited
from fedgeom.data.readers.encodings import read_text
from fedgeom.data.readers.grid import Grid
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.records import Records
from fedgeom.data.readers.table import Columns, Table, plain
from fedgeom.utils.spreadsheet import defuse

_BATCH_ROWS = 256


@dataclass(frozen=True)
class TableEdit:
    """The changes to one file, by the position of the row in `table`, which is the file as it was read."""

    table: Table
    options: ReadOptions
    cells: Mapping[int, Mapping[str, Any]]
    """The new value of each changed cell, by row and column."""
    dropped: frozenset[int]

    @property
    def source(self) -> Path:
        """The path of the file."""
        return self.table.layout.files[0]

    def write(self, target: Path) -> None:
        """Write the changed copy. Text comes out as UTF-8."""
        writers: dict[str, Callable[[TableEdit, Path], None]] = {".parquet": _parquet, ".pq": _parquet, ".npz": _npz}
        if self.table.layout.form == "list":
            _bare_list(self, target)
        elif isinstance(self.table, Grid):
            (_delimited if isinstance(self.table, Delimited) else _workbook)(self, target)
        else:
            writers.get(self.source.suffix.lower(), _json)(self, target)

    def by_line(self) -> tuple[dict[int, Mapping[str, Any]], set[int]]:
        """Return the changed cells and the dropped rows by their line numbers, for a text file or a workbook."""
        assert isinstance(self.table, Columns)
        lines = self.table.lines
        return {lines[row]: cells for row, cells in self.cells.items()}, {lines[row] for row in self.dropped}


def _delimited(edit: TableEdit, target: Path) -> None:
    assert isinstance(edit.table, Delimited)
    text, separator = read_text(edit.source, edit.options.encoding)[0], edit.table.separator
    lines, (changed, dropped) = io.StringIO(text, newline="").readlines(), edit.by_line()
    records, data_lines, header = Records(str(edit.source), text, separator), set(edit.table.lines), list[str]()
    starts = [*records]
    dittos, written = set(records.ditto_lines), io.StringIO(newline="")
    for (number, cells), end in zip(starts, [*(each.number for each in starts[1:]), len(lines) + 1], strict=True):
        as_it_was = "".join(lines[number - 1 : end - 1])
        if number not in data_lines and {*map(plain, edit.table.names)} <= {*map(plain, cells)}:
            header = [*map(plain, cells)]
        if number in dropped:
            continue
        if number not in changed and number not in dittos:  # A ditto mark would repeat a cell that has changed.
            written.write(as_it_was)
            continue
        new = [*cells, *[""] * (len(header) - len(cells))]
        shift = int(len(new) > len(header) and bool(new[-1]))  # R starts each line with a row name.
        for column, value in changed.get(number, {}).items():
            new[shift + header.index(plain(column))] = value
        writer = csv.writer(written, delimiter=separator)
        writer.writerow(defuse(str(cell)) if cell else "" for cell in new)
        written.truncate(written.seek(written.tell() - len("\r\n")))
        written.write(as_it_was[len(as_it_was.rstrip("\r\n")) :])
    _write_text(edit, target, written.getvalue())


def _bare_list(edit: TableEdit, target: Path) -> None:
    lines, (changed, dropped) = read_text(edit.source, edit.options.encoding)[0].splitlines(True), edit.by_line()
    images, labels = (edit.table.cells(name, len(edit.table)) for name in edit.table.names)
    for row, (number, cells) in zip(edit.cells, changed.items(), strict=True):
        before, path, after = lines[number - 1].rpartition(images[row])
        (new,) = map(str, cells.values())
        if labels[row] in after:
            after = after.replace(labels[row], new, 1)
        else:
            before = before.replace(labels[row], new, 1)
        lines[number - 1] = before + path + after
    _write_text(edit, target, "".join(line for number, line in enumerate(lines, 1) if number not in dropped))


def _json(edit: TableEdit, target: Path) -> None:
    text = read_text(edit.source, edit.options.encoding)[0].strip()
    is_list = text.startswith("[")
    objects = json.loads(text) if is_list else [json.loads(line) for line in io.StringIO(text, None) if line.strip()]
    for row, cells in edit.cells.items():
        spellings = {plain(key): key for key in objects[row]}
        objects[row] |= {spellings.get(plain(column), column): value for column, value in cells.items()}
    kept = [json.dumps(fields, ensure_ascii=False) for row, fields in enumerate(objects) if row not in edit.dropped]
    whole = "[\n" + ",\n".join(kept) + "\n]" if is_list else "\n".join(kept)
    target.write_bytes(f"{whole}\n".encode(errors="backslashreplace"))


def _write_text(edit: TableEdit, target: Path, text: str) -> None:
    """Excel needs the byte-order mark to read UTF-8, so a file that had one, or another encoding, gets one."""
    content = edit.source.read_bytes()
    was_plain = not content.startswith(codecs.BOM_UTF8) and content.decode(errors="replace").encode() == content
    target.write_bytes(text.encode("utf-8" if was_plain else "utf-8-sig"))


def _workbook(edit: TableEdit, target: Path) -> None:
    """Formulas become their values, since openpyxl can neither compute them nor adjust them when rows move up."""
    import openpyxl

    assert isinstance(edit.table, Grid)
    book, (changed, dropped) = openpyxl.load_workbook(edit.source, data_only=True), edit.by_line()
    sheet, names = book[edit.table.sheet], {*map(plain, edit.table.names)}
    above = ([plain(str(value)) for value in row] for row in sheet.iter_rows(1, edit.table.lines[0], values_only=True))
    header = next(cells for cells in above if names <= set(cells))
    for number, cells in changed.items():
        for column, value in cells.items():
            cell = sheet.cell(number, header.index(plain(column)) + 1)
            cell.value, cell.number_format = getattr(value, "text", value), "General"
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type  # Never a formula.
    last, right = sheet.max_row, openpyxl.utils.get_column_letter(sheet.max_column)
    for gaps, (gap, following) in enumerate(pairwise([*sorted(dropped), last + 1]), 1):
        if following > gap + 1:
            sheet.move_range(f"A{gap + 1}:{right}{following - 1}", rows=-gaps)
    if dropped:
        sheet.delete_rows(last + 1 - len(dropped), len(dropped))
    book.save(target)


def _parquet(edit: TableEdit, target: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns, start = {column for cells in edit.cells.values() for column in cells}, 0
    with pq.ParquetFile(edit.source) as file, pq.ParquetWriter(target, file.schema_arrow) as writer:
        for batch in file.iter_batches(_BATCH_ROWS):
            rows, arrays = (
                range(start, (start := start + len(batch))),
                dict(zip(batch.schema.names, batch, strict=True)),
            )
            for name in columns:
                old = zip(rows, arrays[name].to_pylist(), strict=True)
                arrays[name] = pa.array(
                    [edit.cells.get(row, {}).get(name, value) for row, value in old], arrays[name].type
                )
            changed = pa.RecordBatch.from_arrays(list(arrays.values()), schema=file.schema_arrow)
            writer.write_batch(changed.filter([row not in edit.dropped for row in rows]))


def _npz(edit: TableEdit, target: Path) -> None:
    import numpy as np

    with np.load(edit.source, allow_pickle=False) as archive:
        arrays = dict(archive)
    for name in {column for cells in edit.cells.values() for column in cells}:
        values, is_one_hot = np.array([cells[name] for cells in edit.cells.values()]), arrays[name][0].size > 1
        if arrays[name].dtype.kind in "SU":  # The new names may be longer than the array allows.
            arrays[name] = arrays[name].astype(np.promote_types(arrays[name].dtype, values.dtype))
        values = np.eye(arrays[name].shape[1])[values] if is_one_hot else values.reshape(-1, *arrays[name].shape[1:])
        arrays[name][list(edit.cells)] = values
    by_row = [name for name, array in arrays.items() if array.shape[:1] == (len(edit.table),)]
    with target.open("wb") as file:
        np.savez(file, **arrays | {name: np.delete(arrays[name], sorted(edit.dropped), 0) for name in by_row})
