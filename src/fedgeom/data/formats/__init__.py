"""A reader for each form of data. Private."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedgeom.core.errors import InputError
from fedgeom.data.formats.table import Columns, Table


def open_table(source: Any, name: str, label_column: str) -> Table:
    """`source` is a path, an array, a pair of inputs and labels, or a mapping of columns."""
    if isinstance(source, str | Path):
        return _open_path(Path(source))
    if isinstance(source, Mapping):
        return Columns(name, source)
    if isinstance(source, tuple) and len(source) == 2:
        return Columns(name, {"embedding": source[0], label_column: list(source[1])})
    if hasattr(source, "__len__"):
        return Columns(name, {"embedding": source})
    raise InputError(f"{name} must be a path, a pair (inputs, labels) or a dictionary of columns.")


def _open_path(path: Path) -> Table:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    match path.suffix.lower():
        case ".parquet":
            from fedgeom.data.formats.parquet import Parquet

            return Parquet(path)
        case ".npz":
            from fedgeom.data.formats.npz import Npz

            return Npz(path)
    raise InputError(f"{path} is not a .parquet or .npz file with an 'embedding' column.")
