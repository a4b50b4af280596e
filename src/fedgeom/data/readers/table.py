"""The interface behind which every file format is read, and its implementation for columns in memory."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fedgeom.data.images.tree import FileTree
from fedgeom.data.names import tidy
from fedgeom.utils.errors import InputError, nearest, quote_names


def plain(name: str) -> str:
    """Return a column's name in lower case, with each run of spaces, hyphens and underscores as one underscore."""
    return re.sub(r"[\s_-]+", "_", tidy(name).casefold())


@dataclass(frozen=True)
class Layout:
    """Where a table's rows and labels came from. `fedgeom inspect` shows it, and `fedgeom clean` writes alike."""

    form: str = "memory"
    """`folder` for class folders, `table`, `list` for one with no header, or an annotation tool's format."""
    files: Sequence[Path] = ()
    """The table files whose rows, end to end, are the source."""
    rows: Sequence[int] | None = None
    """The position of each row in those files, unless all their rows are read."""
    label_columns: Sequence[str] = ()
    """The column of labels as the file names it, or several that are one-hot."""
    class_level: int | None = None
    """In a folder, which part of an image's path is its class, counting from 1."""
    splits: Sequence[str] = ()
    """The splits that were read, if the source has any."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """The number of rows or images in each of its other splits."""
    is_guess: bool = False
    """Whether knowing the classes of other sites could change how the labels are read."""


class Table(ABC):
    """Named columns of equal length. It says what a file holds, and leaves the meaning to `RawDataset`."""

    origin: str
    """How messages refer to it."""
    names: Sequence[str]
    folder = Path()
    """Where its relative image paths start."""
    decimal_point = True
    """Whether `1.234` can be trusted to be a little over one."""
    provenance: Mapping[str, Any] | None = None
    """The encoder that made its embeddings, if `fedgeom embed` wrote it."""
    passed_over: Sequence[tuple[str, str]] = ()
    """Files that are no row of it, each with the reason."""
    warnings: Sequence[str] = ()
    class_names: Mapping[str, Sequence[str]] = {}
    """The class names that the file gives for each column of codes."""
    tree: FileTree | None = None
    """The folder or archive that was given as the source. The column `image_column` then names files in it."""
    image_column = "image"
    layout = Layout()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def cells(self, name: str, rows: int) -> Any:
        """Return a column's first `rows` values, as a list or an array. An empty cell is None or ""."""

    def stream(self, name: str, rows: int) -> Iterator[Any]:
        """Yield the same values as `cells` one by one, for a column that is too large to hold."""
        return iter(self.cells(name, rows))

    def pieces(self, name: str, rows: int) -> Iterator[Any]:
        """Yield the same values as `cells`, some rows at a time."""
        yield self.cells(name, rows)

    def note(self, *warnings: str, **layout: Any) -> None:
        """Add warnings about how the table was read, and change fields of its `layout`."""
        self.warnings, self.layout = [*self.warnings, *warnings], replace(self.layout, **layout)

    def place(self, row: int) -> str:
        """Return how a message refers to a row."""
        return f"{self.origin}, row {row} (counting from 0)"

    def find(self, name: str) -> str | None:
        """Return the table's spelling of a column's name, or None if it has no such column."""
        matches = self._spellings.get(plain(name), [])
        if len(matches) > 1:
            raise InputError(f"{self.origin} has several columns named {quote_names(matches)}. Rename all but one.")
        return matches[0] if matches else None

    def lacks(self, name: str, remedy: str = "") -> str:
        """Return the message for a column that cannot be found, which ends with the `remedy`."""
        closest = f"; the nearest is '{nearest(name, self.names)}'" if self.names else ""
        return (
            f"{self.origin} has no column '{name}'. It has {quote_names(self.names, 12) or 'none'}{closest}. {remedy}"
        )

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.names:
            spellings.setdefault(plain(name), []).append(name)
        return spellings


class Columns(Table):
    """Columns that are already in memory."""

    def __init__(self, origin: str, columns: Mapping[str, Any], lines: Sequence[int] = ()) -> None:
        """`lines` are the rows' line numbers, if they come from a file."""
        self.origin = origin
        self.names = list(columns)
        self._columns = columns
        self.lines = lines
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"'{name}' has {length:,}" for name, length in lengths.items())
            raise InputError(f"{origin}: the columns must have as many rows as each other, but {found}.")
        self._length = next(iter(lengths.values()), 0)

    def __len__(self) -> int:
        return self._length

    def cells(self, name: str, rows: int) -> Any:
        return self._columns[name][:rows]

    def place(self, row: int) -> str:
        return f"{self.origin}, line {self.lines[row]}" if self.lines else super().place(row)
