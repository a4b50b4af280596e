"""Gives class names to labels that are stored as whole numbers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fedgeom.data.readers import cells
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Table
from fedgeom.data.readers.views import View
from fedgeom.utils.errors import InputError, quote_names

_CODE = re.compile(r"-?\d{1,9}")


def are_codes(labels: Iterable[str]) -> bool:
    """Return whether all labels that are not empty are whole numbers."""
    return all(_CODE.fullmatch(label) for label in set(labels) if label)


def with_names(table: Table, label_columns: Collection[str], options: ReadOptions) -> Table:
    """Return the table with names for its codes: those that its file gives, or for the labels `data.class_names`."""
    names = {column: given for column, given in table.class_names.items() if column in table.names}
    if options.class_names is not None:
        names |= dict.fromkeys(label_columns, options.class_names)
    names = {column: given for column, given in names.items() if given}
    return _Named(table, names, label_columns, options) if names else table


class _Named(View):
    """A column is only named when it is read, so that a fault in one that is not needed stops nothing."""

    def __init__(
        self, table: Table, names: Mapping[str, Sequence[str]], labels: Collection[str], options: ReadOptions
    ) -> None:
        super().__init__(table)
        self.class_names, self._labels, self._options = names, labels, options

    def cells(self, name: str, rows: int) -> Any:
        if name not in self.class_names:
            return super().cells(name, rows)
        stored = cells.texts(self._table, name, rows)
        if isinstance(next(self._table.stream(name, 1)), str) and set(stored) <= {"", *self.class_names[name]}:
            return stored  # They are names already, even if those are numbers.
        first = self._options.first_code if name in self._labels else 0
        names = dict(enumerate(self.class_names[name], first))
        coded = {text: int(text) for text in set(stored) if _CODE.fullmatch(text)}
        codes = {code for text, code in coded.items() if code >= 0 and text not in (self._options.missing_labels or ())}
        if name in self._labels and codes - names.keys():
            fits = max(codes) - min(codes) < len(names)
            raise InputError(
                f"{self.origin}: the codes in '{name}' run from {min(codes)} to {max(codes)}, but its {len(names)} "
                f"class names {quote_names(list(names.values()))} are for the range {first} to {max(names)}. "
                + f"If {min(codes)} is '{names[first]}', add --set data.first_code={min(codes)}. "
                * fits
                + f"If {min(codes - names.keys())} means no label, add --set data.missing_labels="
                f"{min(codes - names.keys())}. Or give every name, with --set data.class_names=NAME,NAME."
            )
        return [names.get(coded[text]) if text in coded else text for text in stored]

    def stream(self, name: str, rows: int) -> Iterator[Any]:
        return iter(self.cells(name, rows)) if name in self.class_names else super().stream(name, rows)

    def pieces(self, name: str, rows: int) -> Iterator[Any]:
        return iter([self.cells(name, rows)]) if name in self.class_names else super().pieces(name, rows)
