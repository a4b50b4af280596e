"""Finds and reads the column of free text from which a model learns, for `inputs.py`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedgeom.data.readers.features import is_feature_name, text_with_gaps
from fedgeom.data.readers.numbers import is_numeric, without_unit
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Table, plain
from fedgeom.data.readers.text_kinds import is_free_text, why_not_categories
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np

TEXT_COLUMN = "text"


@dataclass(frozen=True)
class Texts:
    """A column of free text, which a sentence encoder embeds."""

    column: str
    values: np.ndarray
    """Each row's text, which is "" if it has none."""
    warnings: Sequence[str] = ()
    problems: Mapping[int, str] = field(default_factory=dict)
    """Always empty. A row without text is left out as one without a label is, however many there are."""


def named_text_column(table: Table, options: ReadOptions, has_other_inputs: bool) -> str | None:
    """Return the column that `data.text_column` names, or else the column `text`. It is None if that key is not set."""
    if options.text_column is None or options.feature_columns is not None:
        return None
    if (found := table.find(options.text_column)) or has_other_inputs:
        return found
    if found := table.find(TEXT_COLUMN):
        return found
    raise InputError(table.lacks(options.text_column, "Name its column of text with --set data.text_column=COL."))


def evident_text_column(table: Table, rows: int, options: ReadOptions, free: Collection[str]) -> str | None:
    """Return the column of free text if the table has no numbers to learn from, and otherwise None.

    Beside categories or other free text, only a column named `text` is taken without asking.
    """
    as_categories = set(map(plain, options.categorical_columns))
    if options.numbers_only or not as_categories.isdisjoint(map(plain, free)):
        return None
    strings = {}
    for name in filter(is_feature_name, free):
        if is_numeric(cells := table.cells(name, rows)):
            return None
        if not any(map(_is_nested, cells)):
            strings[name] = text_with_gaps(table, name, rows)
    rivals = [name for name, values in strings.items() if _could_be_features(name, values)]
    found = [name for name, values in strings.items() if is_free_text(plain(name), values.tolist())]
    if (usual := table.find(TEXT_COLUMN)) in strings:
        found, others = [usual], [name for name in dict.fromkeys([*found, *rivals]) if name != usual]
        if others:
            table.note(
                f"{table.origin}: the model learns from its text in '{usual}', and does not use {quote_names(others)}. "
                f"To silence this warning, add --set data.text_column={usual}."
            )
    elif len(found) > 1:
        raise InputError(
            f"{table.origin} has free text in {quote_names(found)}, and a model reads one column. Choose with --set "
            f"data.text_column={found[0]} or --set data.text_column={found[1]}, or join them into one."
        )
    elif found and (others := [name for name in rivals if name != found[0]]):
        raise InputError(
            f"{table.origin} could be learnt from its text in '{found[0]}', or from {quote_names(others)}. Choose the "
            f"text with --set data.text_column={found[0]}, or the others with --set data.ignore_columns={found[0]}."
        )
    return found[0] if found else None


def read_texts(table: Table, column: str, rows: int) -> Texts:
    """Read a column as texts. Line ends are unified, so that a text has one hash whichever program saved it."""
    values = text_with_gaps(table, column, rows)
    for row, text in enumerate(values):
        # JSON can hold half of a surrogate pair, which no tokenizer takes.
        values[row] = text.replace("\r\n", "\n").replace("\r", "\n").encode(errors="replace").decode()
    return Texts(column, values)


def holds_free_text(name: str, cells: Sequence[Any]) -> bool:
    """Return whether these cells of a column, as the file has them, are free text."""
    return is_free_text(plain(name), [cell if isinstance(cell, str) else "" for cell in cells])


def _is_nested(cell: Any) -> bool:
    return isinstance(cell, list | tuple | dict | bytes | np.ndarray)


def _could_be_features(name: str, values: np.ndarray) -> bool:
    """Return whether a column of text holds categories, or numbers with a unit."""
    return len(set(values)) > 1 and (not why_not_categories(plain(name), values) or bool(without_unit(list(values))))
