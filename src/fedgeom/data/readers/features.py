"""Reads a table's feature columns. `inputs.read_inputs` calls it for a table without images or embeddings.

Training data is read as it stands, and `data/columns.py` then chooses among the columns of all sites. Test data and
data to predict on are read as the model's schema says.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fedgeom.core.schema import Column, Schema
from fedgeom.data import one_hot
from fedgeom.data.names import in_natural_order
from fedgeom.data.readers import cells
from fedgeom.data.readers.numbers import is_numeric, numbers, without_unit
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Table, plain
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np

_IDENTIFIER = re.compile(r".*[a-z](ID|Id)|(?i:(.*[ _-])?id|index|no\.|nr\.?|#|unnamed: \d+|__index_level_\d+__)")
_EMPTY_TEXT = re.compile(r"(?i)|n/?a|nan|null|<na>|\?|#(n/a|div/0!|value!|num!|ref!|name\?|null!)")
"""Fewer words mean a gap here than among numbers, because `none` and `-` are often categories."""


@dataclass(frozen=True)
class Vectors:
    """Inputs that a source already holds as numbers: embeddings, or a table's features."""

    views: Sequence[np.ndarray]
    """For a table, NaN is a gap. Until `encoded` is called, only its columns of numbers are here."""
    hashes: np.ndarray | None = None
    """The hashes of the images behind the embeddings, or of a table's rows, unless those follow from `views`."""
    features: Schema | None = None
    """A table's columns, or None for embeddings."""
    provenance: Mapping[str, Any] | None = None
    problems: Mapping[int, str] = field(default_factory=dict)
    """Rows that cannot be used, each with the reason."""
    warnings: Sequence[str] = ()
    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Each of a table's columns by its plain name: float32 numbers, or text with "" for a gap."""

    def encoded(self, schema: Schema) -> Vectors:
        """Return a table's rows as the inputs of a model with this schema. A row with no value cannot be used."""
        rows = len(self.views[0])
        empty = np.ones(rows, bool)
        for name in schema:
            empty &= one_hot.is_gap(self.values[name])
        problems = dict.fromkeys(np.flatnonzero(empty).tolist(), "all its features are empty") | dict(self.problems)
        return replace(self, views=[one_hot.encode(self.values, schema, rows)], features=schema, problems=problems)


def read_features(table: Table, rows: int, options: ReadOptions, names: Sequence[str]) -> Vectors:
    """Read the columns `names`, in the order of their plain names so that every site's columns line up."""
    if isinstance(options.feature_columns, Schema):
        return _read_as(options.feature_columns, table, rows, options)
    ordered = in_natural_order(plain(_required(table, name)) for name in names)
    given = {found: table.cells(found, rows) for found in (_required(table, name) for name in ordered)}
    is_chosen, as_text = options.feature_columns is not None, set(map(plain, options.categorical_columns))
    numeric, units, text, left_out = {}, {}, {}, []
    for name, column in given.items():
        if plain(name) in as_text:
            text[name] = text_with_gaps(table, name, rows)
        elif not is_chosen and not is_feature_name(name):
            left_out.append(name)
        elif is_numeric(column) or (is_chosen and options.numbers_only):
            numeric[name] = column
        elif options.numbers_only or any(isinstance(cell, list | tuple | dict | bytes | np.ndarray) for cell in column):
            left_out.append(name)
        elif measured := without_unit(column):
            numeric[name], units[name] = measured
        else:
            text[name] = text_with_gaps(table, name, rows)
    if not numeric and not any(len(set(column)) < rows and column.any() for column in text.values()):
        raise nothing_to_learn(table)
    vectors = _vectors(table, rows, options, numeric, units, text)
    cause = "only numbers are features" if options.numbers_only else "identifiers and lists are not features"
    return replace(vectors, warnings=[f"{table.origin}: {quote_names(left_out)} not used, as {cause}."] * any(left_out))


def is_feature_name(name: str) -> bool:
    """Return whether a column could be a feature, going by its name, which `PatientID` and `index` could not."""
    return not _IDENTIFIER.fullmatch(name.strip())


def nothing_to_learn(table: Table, causes: Sequence[str] = ()) -> InputError:
    """Return the error for a table with no usable column. `causes` say why columns were left out."""
    return InputError(
        f"{table.origin} has nothing to learn from among {quote_names(table.names, most=12)}. It needs a column "
        "'image' of paths, a column 'embedding', columns of numbers or categories, or a column 'text'. To name "
        "another column of text, add --set data.text_column=COL.",
        causes,
    )


def _read_as(schema: Schema, table: Table, rows: int, options: ReadOptions) -> Vectors:
    numeric, units, text, absent = {}, {}, {}, []
    for column in schema.columns:
        if column.kind == "number":
            name = _required(table, column.name)
            given = table.cells(name, rows)
            numeric[name], units[name] = without_unit(given) or (given, "")
        elif found := table.find(column.name):
            text[found] = text_with_gaps(table, found, rows)
        else:
            text[column.name] = np.full(rows, "", object)
            absent.append(column.name)
    if len(absent) == len(schema):
        _required(table, absent[0])
    vectors = _vectors(table, rows, options, numeric, units, text)
    return replace(
        vectors.encoded(schema),
        warnings=list(_surprises(table, vectors, schema, absent, fills=not options.numbers_only)),
    )


def _vectors(
    table: Table,
    rows: int,
    options: ReadOptions,
    numeric: Mapping[str, Sequence[Any]],
    units: Mapping[str, str],
    text: Mapping[str, np.ndarray],
) -> Vectors:
    x, names = numbers(table, numeric, options.decimal) if numeric else np.empty((rows, 0)), list(numeric)
    x[:, [units.get(name) == "%" for name in names]] /= 100  # As a workbook stores it.
    x = cells.single_precision(x)
    unusable, fault = (~np.isfinite(x), "empty or not finite") if options.numbers_only else (np.isinf(x), "infinite")
    problems = {
        int(row): f"its '{names[unusable[row].argmax()]}' is {fault}" for row in np.flatnonzero(unusable.any(1))
    }
    columns = {plain(name): Column(name=plain(name), unit=units.get(name, "")) for name in names}
    for name, column in text.items():
        columns[plain(name)] = Column(name=plain(name), kind="category" if column.any() else "empty")
    schema = Schema(tuple(columns[name] for name in in_natural_order(columns)))
    values = dict(zip(map(plain, [*names, *text]), [*x.T, *text.values()], strict=True))
    return Vectors([x], features=schema, problems=problems, values=values)


def _surprises(table: Table, vectors: Vectors, schema: Schema, absent: Sequence[str], fills: bool) -> Iterator[str]:
    """Yield warnings about what the training data did not have. Raise an `InputError` if a unit is another."""
    assert vectors.features is not None
    units, unknown, with_gaps = {column.name: column.unit for column in vectors.features.columns}, [], []
    for column in schema.columns:
        values, unit = vectors.values[column.name], units[column.name]
        gaps = one_hot.is_gap(values)
        if unit != column.unit and not gaps.all():
            other = f"{table.origin}: '{column.name}' is in {unit or 'no unit'}, and was in {column.unit or 'no unit'}"
            if unit and column.unit:
                raise InputError(f"{other} in training. Convert it.")
            yield f"{other} in training. Check that they are one scale" + ": 12% is 0.12" * ("%" in other) + "."
        if gaps.any() and not column.marks_gaps and column.name not in absent and fills:
            with_gaps.append(column.name)
        if column.kind == "category" and (
            new := Counter(values[~gaps & (one_hot.category_codes(values, column) < 0)]).most_common()
        ):
            unknown.append(f"'{column.name}' in {sum(count for _, count in new):,} rows, such as '{new[0][0][:40]}'")
    if absent:
        yield f"{table.origin} has no column {quote_names(absent)}, so every row counts as having a gap there."
    if with_gaps:
        yield f"{table.origin} has gaps in {quote_names(with_gaps)}. They are filled with the training data's means."
    if unknown:
        yield f"{table.origin} has categories that the model does not know, and ignores: {'; '.join(unknown[:5])}."


def text_with_gaps(table: Table, name: str, rows: int) -> np.ndarray:
    """Return a column's first `rows` cells as text, with "" for an empty cell and for a word such as `NA`."""
    column = cells.texts(table, name, rows)
    empty = {text for text in set(column) if _EMPTY_TEXT.fullmatch(text)}
    column[[text in empty for text in column]] = ""
    return column


def _required(table: Table, name: str) -> str:
    if (found := table.find(name)) is None:
        raise InputError(table.lacks(name, "Every table needs the same feature columns, by name."))
    return found
