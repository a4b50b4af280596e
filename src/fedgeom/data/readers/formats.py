"""Chooses the reader for a path or a Python object, for `read_dataset`."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fedgeom.data.images.files import has_image_suffix, starts_like_an_image
from fedgeom.data.readers.delimited import Delimited
from fedgeom.data.readers.folder import Folder
from fedgeom.data.readers.in_memory import from_python
from fedgeom.data.readers.json_lines import open_json_lines
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Columns, Table
from fedgeom.utils.errors import InputError


def open_table(source: Any, name: str, options: ReadOptions, expected: Collection[str], labelled: bool) -> Table:
    """Open a source as a table.

    Args:
        source: A path, or data from Python.
        name: What messages call data from Python.
        options: The settings for reading.
        expected: The plain names of likely columns, by which a header is told from a title.
        labelled: Whether labels are needed. If not, a single image file is a source too.
    """
    if not isinstance(source, str | os.PathLike):
        return from_python(source, name, options.label_column)
    path = Path(source)
    if path.is_relative_to(Path.cwd()) and path != Path.cwd():
        path = path.relative_to(Path.cwd())  # Messages then name it as the user did.
    try:
        return _open_path(path, options, expected, labelled)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _open_path(path: Path, options: ReadOptions, expected: Collection[str], labelled: bool) -> Table:
    if path.is_dir():
        return Folder(path, options.label_column)
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    if (has_image_suffix(path.name) or starts_like_an_image(path)) and not labelled:
        return Columns(str(path), {"image": [path.absolute()], "id": [path.name]})
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt" | ".tab":
            return Delimited(path, expected, options.encoding)
        case ".jsonl" | ".ndjson" | ".json":
            return open_json_lines(path, options.encoding)
        case ".xlsx" | ".xlsm":
            from fedgeom.data.readers.excel import open_workbook

            return open_workbook(path, expected, options.sheet)
        case ".parquet" | ".pq":
            from fedgeom.data.readers.arrow import Parquet

            return Parquet(path)
        case ".npz":
            from fedgeom.data.readers.npz import Npz

            return Npz(path)
    raise InputError(
        f"{path} is in no form that fedgeom reads. Give a folder of images (unpack an archive first), or "
        "save the table as .csv, .tsv, .xlsx, .jsonl, .parquet or .npz."
    )
