"""Parquet files, read a column at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedgeom.core.errors import InputError
from fedgeom.data.formats.table import Table

_BATCH_ROWS = 4096


class Parquet(Table):
    def __init__(self, path: Path) -> None:
        self.origin = str(path)
        with self._readable():
            self._file = pq.ParquetFile(path)
        self.names = self._file.schema_arrow.names
        self._class_names = _class_names(self._file.schema_arrow)

    def __len__(self) -> int:
        return self._file.metadata.num_rows

    def cells(self, name: str, rows: int) -> Any:
        parts, read = [], 0
        with self._readable():
            for batch in self._file.iter_batches(_BATCH_ROWS, columns=[name]):
                parts.append(batch.column(0)[: rows - read])
                if (read := read + len(batch)) >= rows:
                    break
            column = pa.concat_arrays(parts)
        if (names := self._class_names.get(name)) and pa.types.is_integer(column.type):
            return [dict(enumerate(names)).get(code) for code in column.to_pylist()]
        return _as_matrix(column) if _is_matrix(column) else column.to_pylist()

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.origin} cannot be read as Parquet: {error}") from None


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face stores labels as numbers, and their names in the file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: kind["names"] for name, kind in features.items() if "names" in kind}
    except (TypeError, KeyError, ValueError):
        return {}


def _is_matrix(column: pa.Array) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    if not isinstance(column.type, lists) or column.null_count:
        return False
    numeric = pa.types.is_floating(column.type.value_type) or pa.types.is_integer(column.type.value_type)
    return numeric and len(pc.unique(pc.list_value_length(column))) == 1


def _as_matrix(column: pa.Array) -> Any:
    return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), len(column[0]))
