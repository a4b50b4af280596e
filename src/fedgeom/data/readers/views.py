"""Tables that are made of other tables: some of their rows, other columns, or several end to end.

The steps of `layout/` return these, so that no reader of a file format needs to know about layouts.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import Any

from fedgeom.data.readers.table import Table, plain
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np


class View(Table):
    """A table with columns `added` or replaced, and others `hidden`. All else is as in the table behind it."""

    def __init__(self, table: Table, added: Mapping[str, Any] | None = None, hidden: Collection[str] = ()) -> None:
        vars(self).update({key: value for key, value in vars(table).items() if not key.startswith("_")})
        self._table, self._added = table, dict(added or {})
        self.names = [name for name in table.names if name not in hidden]
        self.names += [name for name in self._added if name not in self.names]

    def __len__(self) -> int:
        return len(self._table)

    def cells(self, name: str, rows: int) -> Any:
        return self._added[name][:rows] if name in self._added else self._table.cells(name, rows)

    def stream(self, name: str, rows: int) -> Iterator[Any]:
        return iter(self.cells(name, rows)) if name in self._added else self._table.stream(name, rows)

    def pieces(self, name: str, rows: int) -> Iterator[Any]:
        return super().pieces(name, rows) if name in self._added else self._table.pieces(name, rows)

    def place(self, row: int) -> str:
        return self._table.place(row)

    def lacks(self, name: str, remedy: str = "") -> str:
        return self._table.lacks(name, remedy)


class Selection(View):
    """The rows of a table for which `kept` is true."""

    def __init__(self, table: Table, kept: Sequence[bool]) -> None:
        super().__init__(table)
        self._kept, self._rows = kept, list(compress(range(len(table)), kept))
        self.note(rows=list(compress(table.layout.rows or range(len(table)), kept)))

    def __len__(self) -> int:
        return len(self._rows)

    def cells(self, name: str, rows: int) -> Any:
        whole = self._table.cells(name, self._rows[rows - 1] + 1)
        return whole[self._rows[:rows]] if isinstance(whole, np.ndarray) else list(compress(whole, self._kept))

    def stream(self, name: str, rows: int) -> Iterator[Any]:
        return compress(self._table.stream(name, self._rows[rows - 1] + 1), self._kept)

    def pieces(self, name: str, rows: int) -> Iterator[Any]:
        yield self.cells(name, rows)

    def place(self, row: int) -> str:
        return self._table.place(self._rows[row])


class Concatenation(View):
    """The rows of several tables with the same columns, such as the shards of one data set."""

    def __init__(self, origin: str, parts: Sequence[Table]) -> None:
        super().__init__(first := parts[0])
        for part in parts[1:]:
            if unshared := sorted(set(map(plain, first.names)) ^ set(map(plain, part.names))):
                raise InputError(
                    f"Only one of {first.origin} and {part.origin} has {quote_names(unshared)}, so they cannot be read "
                    "as one table. Give one of them, or choose a split with data.split."
                )
            if (part.class_names, part.provenance) != (first.class_names, first.provenance):
                raise InputError(f"{first.origin} and {part.origin} differ in their class names or their encoder.")
        self.origin, self._parts = origin, [part for part in parts if len(part)]
        self.warnings = [warning for part in parts for warning in part.warnings]
        left_out = sum((Counter(part.layout.left_out) for part in parts), Counter[str]())
        files = dict.fromkeys(file for part in parts for file in part.layout.files)
        self.note(files=list(files), rows=None, left_out=dict(left_out))

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def cells(self, name: str, rows: int) -> Any:
        pieces = [part.cells(column, count) for part, column, count in self._spans(name, rows)]
        if all(isinstance(piece, np.ndarray) and piece.shape[1:] == pieces[0].shape[1:] for piece in pieces):
            return np.concatenate(pieces)
        return list(chain.from_iterable(pieces))

    def stream(self, name: str, rows: int) -> Iterator[Any]:
        return chain.from_iterable(part.stream(column, count) for part, column, count in self._spans(name, rows))

    def pieces(self, name: str, rows: int) -> Iterator[Any]:
        return chain.from_iterable(part.pieces(column, count) for part, column, count in self._spans(name, rows))

    def place(self, row: int) -> str:
        *_, (part, _, count) = self._spans(self.names[0], row + 1)
        return part.place(count - 1)

    def _spans(self, name: str, rows: int) -> Iterator[tuple[Table, str, int]]:
        """Yield each part that the first `rows` rows reach, with its name for the column and its number of them."""
        for part in self._parts:
            if rows > 0:
                yield part, part.find(name) or name, min(rows, len(part))
            rows -= len(part)
