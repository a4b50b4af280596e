"""Chooses the reader for a table file or a Python object, for `layout/` and for corrections."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fedgeom.data.images.files import has_image_suffix, starts_like_an_image
from fedgeom.data.readers.bare_list import read_bare_list
from fedgeom.data.readers.delimited import Delimited
from fedgeom.data.readers.in_memory import from_python
from fedgeom.data.readers.json_lines import open_json_lines
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Columns, Table
from fedgeom.utils.errors import InputError

_DELIMITED = (".csv", ".tsv", ".txt", ".tab", ".lst")
_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
TABLE_SUFFIXES = (*_DELIMITED, *_JSON, *_WORKBOOKS, *_PARQUET, ".npz")


def open_table(source: Any, name: str, options: ReadOptions, expected: Collection[str], labelled: bool) -> Table:
    """Open a file or data from Python as a table.

    Args:
        source: A file's path, or data from Python.
        name: What messages call data from Python.
        options: The settings for reading.
        expected: The plain names of likely columns, by which a header is told from a title.
        labelled: Whether labels are needed. If not, a single image file is a source too.
    """
    if not isinstance(source, str | os.PathLike):
        return from_python(source, name, options.label_column)
    path = as_typed(Path(source))
    try:
        table = _open_file(path, options, expected, labelled)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    table.note(form="table" if table.layout.form == "memory" else table.layout.form, files=[path])
    return table


def as_typed(path: Path) -> Path:
    """Return a path relative to the working folder if it is inside it, so that messages name it as the user did."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) and path != Path.cwd() else path


def _open_file(path: Path, options: ReadOptions, expected: Collection[str], labelled: bool) -> Table:
    if not path.is_file():
        raise InputError(f"{path} {'is a folder, not a table' if path.is_dir() else 'does not exist'}.")
    if (has_image_suffix(path.name) or starts_like_an_image(path)) and not labelled:
        return Columns(str(path), {"image": [path.absolute()], "id": [path.name]})
    suffix = path.suffix.lower()
    if suffix in _DELIMITED:
        return read_bare_list(path, options) or Delimited(path, expected, options.encoding)
    if suffix in _JSON:
        return open_json_lines(path, options.encoding)
    if suffix in _WORKBOOKS:
        from fedgeom.data.readers.excel import open_workbook

        return open_workbook(path, expected, options.sheet)
    if suffix in _PARQUET:
        from fedgeom.data.readers.arrow import Parquet

        return Parquet(path)
    if suffix == ".npz":
        from fedgeom.data.readers.npz import Npz

        return Npz(path)
    raise InputError(
        f"{path} is in no form that fedgeom reads. Give a folder, a .zip or a .tar of images, or "
        "save the table as .csv, .tsv, .xlsx, .jsonl, .parquet or .npz."
    )
