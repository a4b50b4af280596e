"""Opens any source as one table of the wanted split. In a folder, it decides what the data is and what labels it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgeom.data.images.files import split_suffix
from fedgeom.data.images.masks import find_masks
from fedgeom.data.images.tree import FileTree, is_tree, open_tree
from fedgeom.data.names import in_natural_order, tidy
from fedgeom.data.readers.formats import TABLE_SUFFIXES, as_typed, open_table
from fedgeom.data.readers.layout import splits
from fedgeom.data.readers.layout.folders import Folders, NoClassFoldersError
from fedgeom.data.readers.layout.label_files import LabelFiles, open_in
from fedgeom.data.readers.layout.request import Request, UnclearLabelsError
from fedgeom.data.readers.layout.search import PictureIndex
from fedgeom.data.readers.table import Columns, Table
from fedgeom.data.readers.views import Concatenation
from fedgeom.utils.errors import InputError, quote_names

_SHARD = re.compile(r"(?i)[-_]?\d+-of-(\d+).*|(?:^|[-_.])(?:part|shard|chunk|data)[-_.]?\d.*|^\d+(?=\.)")
"""What tells the shards of one table apart."""
_FEW_IMAGES = 10
"""Beside shards, fewer images than this are the figures of a README."""
_MOST_TEXT_TABLES = 5
"""More `.txt` files than this, unless they are named as shards, are documents and not tables."""


def open_source(source: Any, name: str, request: Request) -> Table:
    """Return a path or data from Python as one table. Messages call it `name` unless it is a path."""
    if isinstance(source, str | os.PathLike) and is_tree(path := as_typed(Path(source))):
        try:
            table = _open_folder(open_tree(path), request)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    else:
        table = _arrays(open_table(source, name, request.options, request.expected, request.needs_labels), request)
    return splits.by_column(table, request)


class _ImageFolder(Columns):
    """Its columns are `image`, `id`, any labels, and the folders below and above the class: `folder` and `parent`."""

    def lacks(self, name: str, remedy: str = "") -> str:
        offered = [column for column in ("folder", "parent") if column in self.names]
        return f"{self.origin} is a folder, so it has no column '{name}'. It has only {quote_names(offered)}."


def _open_folder(tree: FileTree, request: Request) -> Table:
    options = request.options
    images = list(filter(tree.is_image, tree.names))
    others = sorted(set(tree.names).difference(images))
    tables = [name for name in others if name.lower().endswith(TABLE_SUFFIXES)]
    if not images or (len(images) < _FEW_IMAGES and any(re.search(r"\d-of-\d", name) for name in tables)):
        return _tables(tree, tables, request)
    if options.image_folder:
        images = _within(tree, images, options.image_folder)
    masks = find_masks(tree, images) if options.skip_masks else set()
    images = [name for name in images if name not in masks]
    folders = Folders(tree.root, images, request)
    wanted = list(filter(folders.has, images))

    by_folders, unclear, table = None, None, None
    try:
        by_folders = _by_folders(tree, wanted, folders, request) if request.label_names else None
    except UnclearLabelsError as error:
        unclear = error
    files = LabelFiles(PictureIndex(tree, images, options.image_suffix, set(wanted)), wanted, request)
    if request.label_names and (options.label_file or not options.class_level):
        table = files.table(tables, by_folders)
    if table is None and unclear and (request.needs_labels or not isinstance(unclear, NoClassFoldersError)):
        raise UnclearLabelsError(" ".join([str(unclear), *files.hints(tables)]))
    if table is None and (table := by_folders) is None:
        wanted = wanted if options.split else images
        table = _ImageFolder(str(tree.root), {"image": wanted, "id": wanted, "folder": [""] * len(wanted)})
    table.origin, table.tree = str(tree.root), tree
    table.note(*files.warnings, form="folder" if isinstance(table, _ImageFolder) else table.layout.form)
    if folders.splits and len(wanted) < len(images):
        splits.record(table, folders.splits, folders.split_sizes, request)
    passed_over = [(name, "it is not an image") for name in others if name not in files.used]
    passed_over += [(name, "it is a segmentation mask") for name in sorted(masks)]
    table.passed_over = [(tidy(name), reason) for name, reason in (*passed_over, *files.unlisted)]
    return table


def _by_folders(tree: FileTree, images: Sequence[str], folders: Folders, request: Request) -> Table:
    depth = folders.class_depth()
    columns = {"image": images, "id": images, "folder": folders.names(images, folders.step(depth))}
    if request.options.class_level and folders.step(depth, -1) >= 0:
        columns["parent"] = folders.names(images, folders.step(depth, -1))
    table = _ImageFolder(str(tree.root), columns | {request.options.label_column: folders.names(images, depth)})
    table.note(*folders.warnings, class_level=depth + 1, is_guess=folders.is_guess)
    return table


def _within(tree: FileTree, images: Sequence[str], folders: Sequence[str]) -> list[str]:
    """Return the images in the `folders`, whose paths start at the tree or at the working folder."""
    root = tree.root.absolute()
    paths = [Path(folder).absolute() for folder in folders]
    inside = [path.relative_to(root) for path in paths if path.is_relative_to(root)]
    prefixes = tuple(f"{folder.as_posix()}/" for folder in (*map(Path, folders), *inside))
    if not (found := [name for name in images if name.startswith(prefixes)]):
        raise InputError(f"{tree.root} has no images in {quote_names(folders)}. Correct --set data.image_folder.")
    return found


def _tables(tree: FileTree, names: Sequence[str], request: Request) -> Table:
    """Return the one table that a folder without images holds, which may be in shards and have splits."""
    documents = [name for name in names if name.lower().endswith(".txt")]
    if len(documents) == len(names) > _MOST_TEXT_TABLES and not any(
        re.search(r"\d-of-\d|(?i:part|shard|chunk)", name) for name in names
    ):
        raise InputError(
            f"{tree.root} holds only text files, such as '{documents[0]}'. To learn from texts, put them in one table "
            "with the columns text and label."
        )
    names = [name for name in names if _SHARD.search(_file(name))] or [
        name for name in names if not name.lower().endswith((".txt", ".json")) and "submission" not in name.lower()
    ]
    if not names:
        raise InputError(f"{tree.root} is empty: it holds no images, and no table.")
    by_split: dict[str, list[str]] = {}
    for name in in_natural_order(names):
        parts = (*name.split("/")[:-1], _stem(name))
        by_split.setdefault(next(filter(splits.role_of, reversed(parts)), ""), []).append(name)
    if "" in by_split and len(by_split) > 1:
        by_split = {"": list(names)}
    chosen = [""] if "" in by_split else splits.choose(str(tree.root), by_split, request)
    for files in map(by_split.__getitem__, chosen):
        if len({(name.rpartition("/")[0], _stem(name), Path(name).suffix) for name in files}) > 1:
            raise InputError(
                f"{tree.root} holds no images, but the tables {quote_names(files)}, which are not shards of one. Give "
                "the one to read, or each as a site."
            )
        if (total := re.search(r"\d-of-(\d+)", files[0])) and int(total[1]) != len(files):
            raise InputError(
                f"{tree.root} has {len(files)} of the {int(total[1])} shards like {files[0]}. Get them all."
            )
    opened = {name: _arrays(open_in(tree, name, request), request) for name in names}
    table = Concatenation(str(tree.root), [opened[name] for split in chosen for name in by_split[split]])
    if chosen != [""]:
        sizes = {split: sum(len(opened[name]) for name in files) for split, files in by_split.items()}
        splits.record(table, chosen, sizes, request)
    return table


def _arrays(table: Table, request: Request) -> Table:
    """Return the wanted split of an `.npz` file with arrays such as `train_images` or `x_test`. Others pass through."""
    is_npz = table.layout.files and table.layout.files[0].suffix.lower() == ".npz"
    if not is_npz or request.options.feature_columns is not None or request.options.image_column is not None:
        return table
    from fedgeom.data.readers.npz import Npz

    assert isinstance(table, Npz)
    label_column = request.options.label_column
    by_split: dict[str, dict[str, str]] = {}
    for array in table.names:
        words = splits.words_in(array)
        if len(words) > 1 and (split := next(filter(splits.is_only_a_split, words), None)):
            by_split.setdefault(split, {})[re.sub(split, "", array, flags=re.IGNORECASE).strip("_-/ ")] = array
    if any(map(table.find, (label_column, "embedding", "image"))) or not (by_split or table.has_usual_inputs()):
        return table
    if not by_split:
        return table.part({name: name for name in table.names}, label_column)
    parts: Mapping[str, Table] = {split: table.part(arrays, label_column) for split, arrays in by_split.items()}
    chosen = splits.choose(table.origin, parts, request)
    whole = Concatenation(table.origin, [parts[split] for split in chosen])
    splits.record(whole, chosen, {split: len(part) for split, part in parts.items()}, request)
    return whole


def _file(name: str) -> str:
    return name.rpartition("/")[2]


def _stem(name: str) -> str:
    """Return what the shards of one table have in common: `train` for `data/train-00001-of-00002.parquet`."""
    stem = _SHARD.sub("", split_suffix(_file(name))[0]).partition(".")[0]
    return re.sub(r"[-_]?\d+$", "", stem) if splits.role_of(stem) else stem
