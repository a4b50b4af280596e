"""The one interface behind which every form of data is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from fedgeom.core.errors import InputError


class Table(ABC):
    """Named columns of equal length. It says what a file holds, and leaves the meaning to `Dataset`."""

    origin: str
    """How messages refer to it."""
    names: Sequence[str]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def cells(self, name: str, rows: int) -> Any:
        """A column's first `rows` values, as a list or an array. An empty cell is None."""

    def place(self, row: int) -> str:
        return f"{self.origin}, row {row} (counting from 0)"


class Columns(Table):
    """Columns that are already in memory."""

    def __init__(self, origin: str, columns: Mapping[str, Any]) -> None:
        self.origin = origin
        self.names = list(columns)
        self._columns = columns
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"'{name}' has {length:,}" for name, length in lengths.items())
            raise InputError(f"{origin}: the columns must have as many rows as each other, but {found}.")
        self._length = next(iter(lengths.values()), 0)

    def __len__(self) -> int:
        return self._length

    def cells(self, name: str, rows: int) -> Any:
        return self._columns[name][:rows]
