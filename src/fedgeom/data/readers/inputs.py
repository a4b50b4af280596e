"""Finds a table's inputs for `read_dataset`: its images, its embeddings or its feature columns."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from fedgeom.data import limits
from fedgeom.data.images.files import is_image_cell
from fedgeom.data.images.paths import ImagePaths, is_file
from fedgeom.data.readers import cells
from fedgeom.data.readers.features import Vectors as Vectors
from fedgeom.data.readers.features import read_features
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Table, plain
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np

IMAGE_COLUMNS = (
    "image",
    "img",
    "image_path",
    "path",
    "file_path",
    "filepath",
    "file_name",
    "filename",
    "file",
    "image_id",
    "image_name",
)
VIEW_COLUMNS = ("embedding", "embedding_2")
HASH_COLUMN = "content_hash"
_SAMPLE = 20


class Images:
    """A column of images, which are read only as they are needed."""

    def __init__(self, table: Table, column: str, rows: int) -> None:
        self.column = column
        self._table, self._rows = table, rows
        listed, held = [], []
        for cell in table.stream(column, rows):
            listed.append(_listed_path(cell))
            held.append(_content(cell) is not None)
        elsewhere = [path for path, is_held in zip(listed, held, strict=True) if not is_held]
        finder = ImagePaths(table.folder, table.origin, elsewhere)
        located = [
            (path, None) if is_held or not path else finder.locate(path)
            for path, is_held in zip(listed, held, strict=True)
        ]
        self.warnings = finder.warnings
        self._files = [file for _, file in located]
        names = [name for name, _ in located]
        # Inside a file, a path is only a remark, which often repeats.
        self.names = names if not any(held) or (all(names) and len(set(names)) == rows) else None
        self.problems = {
            row: "its file does not exist" if file else "it names no image"
            for row, file in enumerate(self._files)
            if not held[row] and not is_file(file)
        }

    def __iter__(self) -> Iterator[Any]:
        """For each row a path, a file's bytes, a Pillow image or an array."""
        stream = self._table.stream(self.column, self._rows)
        return (file or _content(cell) for cell, file in zip(stream, self._files, strict=True))


def _listed_path(cell: Any) -> str:
    path = cell.get("path") if isinstance(cell, dict) else cell
    return path if isinstance(path, str) else ""


def _content(cell: Any) -> Any:
    """The image itself, or a `Path` that needs no looking for."""
    if isinstance(cell, dict):
        return cell.get("bytes") or None
    if isinstance(cell, os.PathLike):
        return Path(cell)
    return cell if not isinstance(cell, str) and (isinstance(cell, bytes) or is_image_cell(cell)) else None


def read_inputs(table: Table, rows: int, options: ReadOptions, taken: Collection[str]) -> Vectors | Images:
    """Return the inputs of the table's first `rows` rows. `taken` are the columns that have another role."""
    if options.feature_columns is not None:
        return read_features(table, rows, options, options.feature_columns)
    if options.image_column is not None and (column := table.find(options.image_column)):
        return Images(table, column, rows)
    if table.find(VIEW_COLUMNS[0]):
        return _embeddings(table, rows)
    ignored = {plain(name) for name in options.ignore_columns}
    free = [name for name in table.names if name not in taken and plain(name) not in ignored]
    if images := _images(table, rows, free):
        return images
    limits.require_columns(len(free), table.origin)
    return read_features(table, rows, options, free)


def _embeddings(table: Table, rows: int) -> Vectors:
    views = [cells.vectors(table, found, rows) for name in VIEW_COLUMNS if (found := table.find(name))]
    if views[0].shape != views[-1].shape:
        raise InputError(f"{table.origin}: its two views have the widths {[view.shape[1] for view in views]}.")
    hashes = None
    if table.provenance and HASH_COLUMN in table.names:
        hashes = np.array([int(text, 16) for text in cells.texts(table, HASH_COLUMN, rows)])
    return Vectors(views, hashes, provenance=table.provenance)


def _images(table: Table, rows: int, free: Sequence[str]) -> Images | None:
    """The column called `image`; else the one that holds images; else one whose name and files fit."""

    def sample(name: str) -> list[Any]:
        return list(table.stream(name, min(rows, _SAMPLE)))

    usual = [found for name in IMAGE_COLUMNS if (found := table.find(name)) and found in free]
    if usual and plain(usual[0]) == "image":
        return Images(table, usual[0], rows)
    for names in (usual, free):
        candidates = [name for name in names if any(map(is_image_cell, sample(name)))]
        if len(candidates) > 1:
            raise InputError(
                f"{table.origin} has images in {quote_names(candidates)}. Choose with --set data.image_column=NAME."
            )
        if candidates:
            return Images(table, candidates[0], rows)
    only_id = [] if free else [table.find("id")]
    named = (Images(table, name, rows) for name in (*usual, *only_id) if name)
    return next((images for images in named if len(images.problems) < rows), None)
