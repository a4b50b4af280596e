"""Parquet files and Hugging Face data sets, read a column at a time."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedgeom.data.readers.table import Table
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import parse_versioned, replacing

EMBEDDINGS_FORMAT = 2
PROVENANCE_KEY = b"fedgeom"
_BATCH_ROWS = 4096
_STREAM_ROWS = 64


class _Arrow(Table):
    @abstractmethod
    def _batches(self, name: str, size: int) -> Iterator[pa.Array]: ...

    def cells(self, name: str, rows: int) -> Any:
        with self._readable():
            return _values(pa.concat_arrays(list(self._first(name, rows, _BATCH_ROWS))))

    def stream(self, name: str, rows: int) -> Iterator[Any]:
        with self._readable():
            for batch in self._first(name, rows, _STREAM_ROWS):
                yield from _values(batch)

    def pieces(self, name: str, rows: int) -> Iterator[Any]:
        with self._readable():
            yield from (_values(batch) for batch in self._first(name, rows, _BATCH_ROWS))

    def _first(self, name: str, rows: int, size: int) -> Iterator[pa.Array]:
        for batch in self._batches(name, min(size, rows)):
            yield batch[:rows]
            if (rows := rows - len(batch)) <= 0:
                return
        if rows > 0:
            raise ValueError(f"its column '{name}' ends {rows:,} rows early")

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InputError(f"{self.origin} cannot be read as Parquet: {error}") from None


class Parquet(_Arrow):
    """A Parquet file. Class names are taken from Hugging Face's metadata, if it has any."""

    def __init__(self, path: Path) -> None:
        self.origin = str(path)
        self.folder, self._path = path.parent, path.absolute()
        with self._readable():
            # Buffered, so that a file of images that is one huge row group still streams.
            self._file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
            self.names = self._file.schema_arrow.names
            groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
            if sum(group.num_rows for group in groups) != len(self):
                raise ValueError("its counts of rows disagree")
        metadata = self._file.schema_arrow.metadata or {}
        with suppress(TypeError, KeyError, ValueError, AttributeError):
            features = json.loads(metadata[b"huggingface"])["info"]["features"]
            self.class_names = {name: list(kind["names"]) for name, kind in features.items() if "names" in kind}
        if PROVENANCE_KEY in metadata:
            self.provenance = parse_versioned(metadata[PROVENANCE_KEY], path, EMBEDDINGS_FORMAT)

    def __reduce__(self) -> tuple[Any, ...]:
        """An open file cannot be handed to a worker."""
        return Parquet, (self._path,)

    def __len__(self) -> int:
        return self._file.metadata.num_rows

    def _batches(self, name: str, size: int) -> Iterator[pa.Array]:
        return (batch.column(name) for batch in self._file.iter_batches(size, columns=[name]))


class HuggingFace(_Arrow):
    """One split of a Hugging Face data set that is given from Python."""

    def __init__(self, origin: str, dataset: Any) -> None:
        if not hasattr(dataset, "features") or not hasattr(dataset, "__len__"):
            raise InputError(f"{origin} must be one split of a data set, not streamed, such as data['train'].")
        self.origin = origin
        self.names = dataset.column_names
        self._dataset = dataset
        kinds = dataset.features.items()
        self.class_names = {name: list(kind.names) for name, kind in kinds if hasattr(kind, "names")}

    def __len__(self) -> int:
        return len(self._dataset)

    def _batches(self, name: str, size: int) -> Iterator[pa.Array]:
        tables = self._dataset.select_columns([name]).with_format("arrow").iter(size)
        return (table.column(0).combine_chunks() for table in tables)


def write_embeddings(path: Path, parts: Iterator[Mapping[str, Any]], provenance: Mapping[str, Any]) -> None:
    """Write a Parquet file of embeddings atomically, with the encoder's `provenance` in its metadata.

    Each of the `parts` holds some rows of every column, as an array of text or a matrix.
    """

    def column(values: Any) -> pa.Array:
        if values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(values.flatten(), values.shape[1])
        return pa.array([text.encode(errors="backslashreplace") for text in values], pa.string())

    metadata = {PROVENANCE_KEY: json.dumps({"format": EMBEDDINGS_FORMAT, **provenance})}
    tables = (pa.table({name: column(values) for name, values in part.items()}, metadata=metadata) for part in parts)
    first = next(tables)
    options = {"use_dictionary": False, "write_page_checksum": True}
    with replacing(path) as file, pq.ParquetWriter(file, first.schema, **options) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _values(column: pa.Array) -> Any:
    if _is_matrix(column):
        return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), len(column[0]))
    return column.to_pylist()


def _is_matrix(column: pa.Array) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    if not isinstance(column.type, lists) or column.null_count:
        return False
    numeric = pa.types.is_floating(column.type.value_type) or pa.types.is_integer(column.type.value_type)
    return numeric and len(pc.unique(pc.list_value_length(column))) == 1
