"""Reads a folder of images with a subfolder for each class."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedgeom.data.images.files import has_image_suffix, starts_like_an_image
from fedgeom.data.names import tidy
from fedgeom.data.readers.table import Columns
from fedgeom.utils.errors import InputError, quote_names

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
_LIST_SUFFIXES = {".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".npz"}


class Folder(Columns):
    """A folder as a table, with the columns `image`, `id`, the label, and `folder`: the subfolder below the class."""

    def __init__(self, root: Path, label_column: str) -> None:
        files = sorted((tidy(path.relative_to(root).as_posix()), path) for path in _walk(root))
        images = [(name, path) for name, path in files if has_image_suffix(name) or starts_like_an_image(path)]
        others = sorted(set(files) - set(images))
        lists = [name for name, path in others if path.parent == root and path.suffix.lower() in _LIST_SUFFIXES]
        hint = f" It has the tables {quote_names(lists)}: name one, and join first any that are parts of one." * bool(
            lists
        )
        if not images:
            raise InputError(f"{root} is empty: it holds no images.{hint}")

        folders = [[*name.split("/")[:-1], "", ""] for name, _ in images]
        columns: dict[str, list[Any]] = {
            "image": [path.absolute() for _, path in images],
            "id": [name for name, _ in images],
            "folder": [parts[1] for parts in folders],
        }
        self._label_column, self._why_unlabelled = label_column, _why_no_classes(root, folders, hint)
        if not self._why_unlabelled:
            columns[label_column] = [parts[0] for parts in folders]
        super().__init__(str(root), columns)
        self.passed_over = [(name, "it is not an image") for name, _ in others]

    def lacks(self, name: str, remedy: str = "") -> str:
        if self._why_unlabelled and name == self._label_column:
            return self._why_unlabelled
        return f"{self.origin} is a folder, so it has no column '{name}'. Its only one is 'folder'."


def _why_no_classes(root: Path, folders: list[list[str]], hint: str) -> str | None:
    """`folders` are those above each image, from the top."""
    tops = {parts[0] for parts in folders} - {""}
    if not tops or (hint and len(tops) == 1 and tops <= {"images", "img", "data"}):
        return f"{root} has no labels. Put its images in a subfolder for each class.{hint}"
    splits = sorted(name for name in tops if name.casefold() in _SPLIT_NAMES)
    if len(splits) >= min(2, len(tops)) and all(parts[1] for parts in folders if parts[0] in splits):
        return (
            f"{root} has the subfolders {quote_names(splits)}, which are no classes. "
            f"Name the one that holds the class folders, such as {root / splits[-1]}."
        )
    return None


def _walk(root: Path) -> Iterator[Path]:
    """Every file. Links are followed, unless they lead back to where we are or have been."""
    home = root.resolve()
    seen = {home}

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.")

    def is_new(folder: Path) -> bool:
        real = folder.resolve()
        if real in seen or (folder.is_symlink() and (real.is_relative_to(home) or home.is_relative_to(real))):
            return False
        seen.add(real)
        return True

    for parent, folders, files in os.walk(root, followlinks=True, onerror=refuse):
        folders[:] = [name for name in sorted(folders) if _is_content(name) and is_new(Path(parent, name))]
        yield from (Path(parent, name) for name in files if _is_content(name))


def _is_content(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in _CLUTTER
