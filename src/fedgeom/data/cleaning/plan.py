"""Works out the files of a corrected data set: which are copied, which move to another folder, and which are edited."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Any

from fedgeom.data.cleaning.table_files import TableEdit
from fedgeom.data.images.tree import is_tree, walk
from fedgeom.data.names import tidy
from fedgeom.data.readers import cells
from fedgeom.data.readers.formats import open_table
from fedgeom.data.readers.inputs import Images
from fedgeom.data.readers.npz import LABEL_ARRAYS
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.raw_dataset import RawDataset, read_dataset
from fedgeom.data.readers.table import Table, plain
from fedgeom.utils.errors import InputError

_INSTEAD = "Fit with --corrections instead"


@dataclass(frozen=True)
class Plan:
    """The files of a corrected data set."""

    files: Mapping[str, Callable[[Path], object]]
    """For each file's path within the output folder, a function that writes it to the path that it is given."""
    data: str
    """The path within the output folder that is to be given to `fit`."""


def require_writable_form(source: Path, raw: RawDataset) -> None:
    """Refuse a source that is in a form which fedgeom reads but does not write."""
    layout = raw.table.layout
    if is_tree(source) and source.is_file():
        raise InputError(f"{source} is an archive, which `clean` does not write. Unpack it, and give the folder.")
    if layout.form not in ("folder", "table", "list"):
        raise InputError(
            f"{source} is a {layout.form} file, which `clean` does not write. {_INSTEAD}, or export a CSV."
        )
    if layout.splits and any(file.suffix.lower() == ".npz" for file in layout.files):
        raise InputError(f"{source} is an .npz file with splits, which `clean` does not write. {_INSTEAD}.")


def plan(source: Path, raw: RawDataset, options: ReadOptions, labels: Mapping[int, str], dropped: set[int]) -> Plan:
    """Plan a copy of `source`, read as `raw`, with these new `labels` by row and without the `dropped` rows."""
    images = raw.inputs.files if isinstance(raw.inputs, Images) else [None] * len(raw)
    paths = [image and _absolute(image) for image in images]
    unwanted = {paths[row] for row in dropped} - {path for row, path in enumerate(paths) if row not in dropped}
    tables = {} if raw.table.layout.form == "folder" else _table_edits(raw, options, labels, dropped)
    wanted = [path for path in _files_of(source, raw, options) if path not in unwanted]
    top = _absolute(source if source.is_dir() else source.parent)
    root = Path(os.path.commonpath([top, *(path.parent for path in (*wanted, *tables))]))
    names = {path: path.relative_to(root).as_posix() for path in (*wanted, *tables)}
    if level := raw.table.layout.class_level:
        taken = {tidy(path.relative_to(root).as_posix()).casefold() for path in paths if path}
        folders = _class_folders(raw, level)
        for row, label in labels.items():
            if path := paths[row]:
                names[path] = _moved(names[path], level, folders.get(label) or _as_folder(label), taken)
    files = {
        name: tables[path].write if path in tables else partial(shutil.copy2, path) for path, name in names.items()
    }
    return Plan(files, _absolute(source).relative_to(root).as_posix())


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its place)


def _files_of(source: Path, raw: RawDataset, options: ReadOptions) -> Iterator[Path]:
    """Yield all files of a folder, or the images that a table file names by relative paths, in any of its splits."""
    if source.is_dir():
        yield from (path for name in walk(source) if (path := _absolute(source / name)).is_file())
    elif isinstance(raw.inputs, Images) and any(raw.inputs.files):
        if raw.table.layout.rows is not None:
            raw = read_dataset(source, "The data", options.model_copy(update={"split": None}), wanted={})
        assert isinstance(raw.inputs, Images)
        for file, cell in zip(raw.inputs.files, raw.table.stream(raw.inputs.column, len(raw)), strict=True):
            if file and not (isinstance(cell, str) and Path(cell) == file and file.is_absolute()):
                yield _absolute(file)


def _class_folders(raw: RawDataset, level: int) -> dict[str, str]:
    """Return the folder of each class that has one of its own name, as it is spelled on disk."""
    assert raw.table.tree is not None
    folders = {parts[level - 1] for name in raw.table.tree.names if len(parts := name.split("/")) > level}
    return {tidy(folder): folder for folder in folders}


def _as_folder(label: str) -> str:
    if label.startswith(".") or {"/", "\\", "\0"} & set(label):
        raise InputError(f"The class '{label}' cannot be the name of a folder. Give it another with --rename-class.")
    return label


def _moved(name: str, level: int, folder: str, taken: set[str]) -> str:
    """Return the file's name in another class's folder. It gets a number if any other image has or had that name."""
    parts = name.split("/")
    if parts[level - 1] == folder:
        return name
    path = PurePosixPath(*parts[: level - 1], folder, *parts[level:])
    candidates = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    free = next(str(each) for each in candidates if tidy(str(each)).casefold() not in taken)
    taken.add(tidy(free).casefold())
    return free


def _table_edits(
    raw: RawDataset, options: ReadOptions, labels: Mapping[int, str], dropped: set[int]
) -> dict[Path, TableEdit]:
    layout, expected = raw.table.layout, {*map(plain, [*raw.table.names, *raw.table.layout.label_columns])}
    tables = [open_table(file, str(file), options, expected, labelled=True) for file in layout.files]
    places = [(number, row) for number, table in enumerate(tables) for row in range(len(table))]
    if layout.rows is None and len(places) != len(raw):
        raise InputError(f"{raw.origin}: `clean` cannot write several tables that each mix splits. Give one at a time.")
    places = [places[position] for position in layout.rows or range(len(places))]
    columns = [[_stored_name(table, name) for name in layout.label_columns] for table in tables]
    stored = [[table.cells(name, len(table)) for name in names] for table, names in zip(tables, columns, strict=True)]

    # A class is stored as other rows have it, whether that is a name, a code or a one in one of several columns.
    as_read = _labels_as_read(raw)
    known = {
        name: [column[row] for column in stored[number]] for name, (number, row) in zip(as_read, places, strict=True)
    }
    changes: list[dict[int, dict[str, Any]]] = [{} for _ in tables]
    for row, label in labels.items():
        if label != as_read[row]:
            number, position = places[row]
            values = known.get(label) or _new_value(raw, label, known[as_read[row]], options)
            changes[number][position] = dict(zip(columns[number], values, strict=True))
    return {
        _absolute(file): TableEdit(
            tables[number], options, changes[number], frozenset(places[r][1] for r in dropped if places[r][0] == number)
        )
        for number, file in enumerate(layout.files)
    }


def _labels_as_read(raw: RawDataset) -> Sequence[str]:
    """Return each row's label before any classes were merged or renamed."""
    columns = raw.table.layout.label_columns
    return list(cells.texts(raw.table, columns[0], len(raw)) if len(columns) == 1 else raw.text["label"])


def _stored_name(table: Table, column: str) -> str:
    """An .npz file may call its labels `y`."""
    return table.find(column) or next(name for name in table.names if plain(name) in LABEL_ARRAYS)


def _new_value(raw: RawDataset, label: str, old: Sequence[Any], options: ReadOptions) -> list[Any]:
    """Return the cells for a class that no row has, given the `old` ones of the row."""
    columns = raw.table.layout.label_columns
    if len(columns) > 1:
        one, zero = (pick(old, key=lambda cell: str(cell or 0).casefold()) for pick in (max, min))
        if label in columns:
            return [one if name == label else zero for name in columns]
    elif label in (names := list(raw.table.class_names.get(columns[0], ()))):
        return [type(old[0])(names.index(label) + options.first_code)]
    elif isinstance(old[0], str) and not names:
        return [label]
    elif label.removeprefix("-").isdecimal() and not names:
        return [int(label)]
    raise InputError(f"{raw.origin} stores its classes as numbers or columns, and has none for '{label}'. {_INSTEAD}.")
