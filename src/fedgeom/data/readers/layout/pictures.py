"""Finds the column of a table that holds or names its pictures, and the file for each row."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from fedgeom.data.images.files import is_image_cell
from fedgeom.data.images.paths import ImagePaths, portable
from fedgeom.data.names import tidy
from fedgeom.data.readers.layout.search import PICTURE_WORD, PictureIndex, index_near, sample_of
from fedgeom.data.readers.layout.splits import words_in
from fedgeom.data.readers.numbers import is_numeric, without_unit
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Table, plain
from fedgeom.data.readers.texts import holds_free_text
from fedgeom.utils.errors import InputError, quote_names

IMAGE_COLUMNS = (
    *("image", "img", "image_path", "path", "file_path", "filepath"),
    *("file_name", "filename", "file", "image_id", "image_name"),
)
_IDENTIFIERS = {"id", "ids", "uid", "uuid", "name", "code", "key", "hash", "sample", "case", "no", "nr", "number"}
_HEAD = 20
_UNRELATED = 4
"""A collection with so many numbered images for each row has the rows' numbers by chance."""
_NEARLY_ALL = 0.9
"""Numbered images under a table's own folder may belong to it if so many of its rows have one."""
_ENOUGH, _SOME = 0.75, 0.1
"""If the paths lead to a smaller share of the files, those are searched for. A column that finds some names them."""


def is_identifier(column: str) -> bool:
    """Return whether a column is named as one that identifies rows, such as `id_code` or `PatientID`."""
    return not _IDENTIFIERS.isdisjoint(words_in(column))


class Images:
    """A column of images, which are read only as they are needed."""

    def __init__(self, table: Table, column: str, rows: int, finder: PictureFinder) -> None:
        self.column = column
        self._table, self._rows = table, rows
        listed, held = [], []
        for cell in table.stream(column, rows):
            held.append(_content(cell) is not None)
            listed.append(_listed_path(cell))
        self._tree = table.tree
        self.warnings: list[str] = []
        self.was_searched = False
        """Whether the files were found by their names, without a path or a setting that says where they are."""
        elsewhere = ["" if is_held else path for path, is_held in zip(listed, held, strict=True)]
        self._files: Sequence[str | None]
        ids, self._files = self._locate(elsewhere, finder) if any(elsewhere) else (listed, [None] * rows)
        ids = [path if is_held else name for name, path, is_held in zip(ids, listed, held, strict=True)]
        # Inside a file, a path is only a remark, which often repeats.
        self.names = ids if not any(held) or (all(ids) and len(set(ids)) == rows) else None
        """Each row's path relative to the site, or None if the rows have no distinct paths."""
        self.problems = {
            row: "its file does not exist" if listed[row] else "it names no image"
            for row, file in enumerate(self._files)
            if not held[row] and file is None
        }

    def __iter__(self) -> Iterator[Any]:
        """Yield for each row a path, a file's bytes, a Pillow image or an array."""
        files = self._tree.read(self._files) if self._tree else (file and Path(file) for file in self._files)
        stream = self._table.stream(self.column, self._rows)
        return (_content(cell) if file is None else file for cell, file in zip(stream, files, strict=True))

    @cached_property
    def files(self) -> list[Path | None]:
        """Each row's file, or None if its image is missing or is inside a table or an archive."""
        if self._tree and self._tree.is_archive:
            return [None] * self._rows
        return [image if isinstance(image, Path) else None for image in self]

    def sample(self, count: int) -> list[Any]:
        """Return about so many of the images: files from all over the column, or else the first that it holds."""
        if not (files := list(filter(None, self._files))):
            return [_content(cell) for cell in self._table.stream(self.column, min(count, self._rows))]
        files = files[:: max(1, len(files) // count)]
        return list(self._tree.read(files) if self._tree else map(Path, files))

    def _locate(self, listed: list[str], finder: PictureFinder) -> tuple[list[str], list[str | None]]:
        """Return each row's id and its file, which is a name in `_tree` if there is one and otherwise a whole path."""
        table, options = self._table, finder.options
        if table.tree:
            names = set(table.tree.names)
            return list(map(tidy, listed)), [name if name in names else None for name in listed]
        paths = ImagePaths(table.folder, table.origin, listed, options.image_suffix)
        sample = sample_of(listed)
        share = 0 if options.image_folder else sum(bool(paths.locate(path)[1]) for path in sample) / max(len(sample), 1)
        if options.image_folder or (share < _ENOUGH and finder.index.share_found(listed) > max(share, _SOME)):
            self._tree, self.was_searched = finder.index.tree, not options.image_folder
            files = finder.index.locate(listed, table.origin, Path(table.origin).name)
            ids = [tidy(file or portable(path)) for file, path in zip(files, listed, strict=True)]
        else:
            ids, files = map(list, zip(*(paths.locate(path) if path else ("", None) for path in listed), strict=True))
        if (self.was_searched or paths.is_elsewhere) and any(files) and not options.image_folder:
            path, file = next((path, file) for path, file in zip(listed, files, strict=True) if file)
            self.warnings.append(
                f"{table.origin}: its images are not where it says. '{portable(path)}' is taken to be "
                f"{self._tree.root / file if self._tree else file}, and the others likewise."
            )
        return ids, files


class PictureFinder:
    """Looks for one table's pictures. Its surroundings are searched at most once, and only if need be."""

    def __init__(self, table: Table, options: ReadOptions, index: PictureIndex | None = None) -> None:
        """`index` has the images of the folder that the table was found in, if it was not given itself."""
        self.table, self.options, self._index = table, options, index
        self._head = cache(lambda name: list(table.stream(name, min(len(table), _HEAD))))

    @cached_property
    def index(self) -> PictureIndex:
        """The image files that the table could mean."""
        return self._index or index_near(self.table, self.options)

    def images(self, rows: int, taken: Collection[str]) -> Images | None:
        """Return the table's pictures, or None if it has none. `taken` are the columns that have another role."""
        table = self.table
        if table.tree:
            return Images(table, table.image_column, rows, self)
        free = self._free(taken)
        if column := self._evident_column(free):
            return Images(table, column, rows, self)
        usual = [found for name in IMAGE_COLUMNS if (found := table.find(name)) and found in free]
        for name in (*usual, *([] if free else filter(None, [table.find("id")]))):
            if len((images := Images(table, name, rows, self)).problems) < rows:
                return images
        column = self._column_of_ids(free)
        return Images(table, column, rows, self) if column else None

    def listed(self, taken: Collection[str]) -> tuple[str, list[str]] | None:
        """Return the column that names images of the `index`, with its cells as text, or None if there is none."""
        free = self._free(taken)
        column = self._evident_column(free) or self._column_of_ids(free)
        if column is None or _content(self._head(column)[0]) is not None:
            return None
        return column, self._paths(column)

    def _free(self, taken: Collection[str]) -> list[str]:
        ignored = set(map(plain, self.options.ignore_columns))
        return [name for name in self.table.names if name not in taken and plain(name) not in ignored]

    def _evident_column(self, free: Sequence[str]) -> str | None:
        """Return the column that the settings name, or else `image`, or else the one with images or their paths."""
        table = self.table
        if self.options.image_column is not None and (named := table.find(self.options.image_column)):
            return named
        usual = [found for name in IMAGE_COLUMNS if (found := table.find(name)) and found in free]
        if usual and plain(usual[0]) == "image":
            return usual[0]
        for names in (usual, free):
            if candidates := [name for name in names if self._has_images(name)]:
                return self._only(candidates)
        return None

    def _has_images(self, name: str) -> bool:
        """A few sentences that end in a file's name, such as `see photo.jpg`, do not make a column of images."""
        count = sum(map(is_image_cell, head := self._head(name)))
        return 2 * count > len(head) or (count > 0 and not holds_free_text(name, head))

    def _column_of_ids(self, free: Sequence[str]) -> str | None:
        """Return the column whose values are the names of image files nearby, or None."""
        table, ignored = self.table, set(map(plain, self.options.ignore_columns))
        columns = [*free, *(name for name in [table.find("id")] if name and name not in free and "id" not in ignored)]
        listed = {name: self._paths(name) for name in columns if self._could_be_ids(name)}
        distinct = {name: ids for name, ids in listed.items() if 2 * len(set(ids)) > len(ids)}
        shares = {name: self.index.share_found(ids) for name, ids in distinct.items()}
        found = [name for name, share in shares.items() if share > max(_SOME, max(shares.values()) / 2)]
        if named := [name for name in found if PICTURE_WORD.search(name)] or [
            name for name in found if not self._holds_numbers(name)
        ]:
            return self._only(named)
        if not (found := [name for name in found if shares[name] > 0.5]):
            return None
        # Rows and files that are merely numbered alike may have nothing to do with each other.
        inputs = [name for name in free if name not in found and self._could_be_input(name)]
        if not inputs or self._index is not None or self.options.image_folder:
            return self._only(found)
        if len(self.index.images) > _UNRELATED * len(table):
            return None
        images = f"the images in {self.index.tree.root} that are numbered like its column '{found[0]}'"
        settings = f"data.ignore_columns={found[0]}, or the images with --set data.image_column={found[0]}."
        if self.index.tree.root == table.folder and shares[found[0]] > _NEARLY_ALL:
            raise InputError(
                f"{table.origin} could be learnt from {quote_names(inputs)}, or from {images}. Choose the columns with "
                f"--set {settings}"
            )
        table.note(
            f"{table.origin} is learnt from its own columns, not from {images}. Confirm that with --set {settings}"
        )
        return None

    def _could_be_input(self, name: str) -> bool:
        return self._holds_numbers(name) or holds_free_text(name, self._head(name))

    def _holds_numbers(self, name: str) -> bool:
        return is_numeric(head := self._head(name)) or without_unit(head) is not None

    def _could_be_ids(self, name: str) -> bool:
        """Measurements are not ids, and nor is text that keeps repeating."""
        head = [path for path in map(_listed_path, self._head(name)) if path]
        if not head or PICTURE_WORD.search(name) or is_identifier(name):
            return bool(head)
        return 2 * len(set(head)) > len(head) and not is_numeric(head)

    def _only(self, columns: Sequence[str]) -> str:
        if len(columns) > 1:
            raise InputError(
                f"{self.table.origin} has images in {quote_names(columns)}. Choose with --set "
                f"data.image_column={columns[0]} or --set data.image_column={columns[1]}."
            )
        return columns[0]

    def _paths(self, name: str) -> list[str]:
        return list(map(_listed_path, self.table.stream(name, len(self.table))))


def _listed_path(cell: Any) -> str:
    """A workbook or a Parquet file stores an id such as 1043 as a number."""
    path: Any = cell.get("path") if isinstance(cell, dict) else cell
    if isinstance(path, str):
        return path
    number = path.item() if getattr(path, "ndim", None) == 0 else path
    is_whole = type(number) is int or (isinstance(number, float) and number.is_integer())
    return str(int(number)) if is_whole else ""


def _content(cell: Any) -> Any:
    """Return the image itself, or a `Path` that needs no looking for, or else None."""
    if isinstance(cell, str):
        return None
    if isinstance(cell, dict):
        return cell.get("bytes") or None
    if isinstance(cell, os.PathLike):
        return Path(cell)
    return cell if isinstance(cell, bytes) or is_image_cell(cell) else None
