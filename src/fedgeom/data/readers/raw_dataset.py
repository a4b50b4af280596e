"""Reads a source into a `RawDataset`: each row's id, label and inputs, before any image is opened."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fedgeom.core.schema import Schema
from fedgeom.data.readers import cells
from fedgeom.data.readers.inputs import (
    VIEW_COLUMNS,
    Images,
    Texts,
    Vectors,
    annotated_text_column,
    find_images,
    find_text_column,
    read_inputs,
)
from fedgeom.data.readers.layout.codes import with_names
from fedgeom.data.readers.layout.labels import find_labels, named_column, no_labels
from fedgeom.data.readers.layout.pictures import IMAGE_COLUMNS
from fedgeom.data.readers.layout.request import Request
from fedgeom.data.readers.layout.sources import open_source
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Table, plain
from fedgeom.data.readers.texts import TEXT_COLUMN, read_texts
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

LABEL_ROLES = ("label", "truth")
_TOLERATED_SHARE = 0.25
_TOLERATED_ROWS = 5


class ColumnSpec(NamedTuple):
    """A text column to read: the first of `names` that the table has."""

    names: Sequence[str]
    setting: str = ""
    required: bool = True


@dataclass(frozen=True)
class RawDataset:
    """Every row of one source, usable or not. A featurizer turns it into a `Dataset`."""

    table: Table
    text: Mapping[str, np.ndarray]
    """`id`, and the wanted columns by their role, such as `label`."""
    inputs: Vectors | Images | Texts
    unlabelled: Mapping[int, str]
    """Rows that lack a required text, each with the reason. They are left out, but not broken."""

    @property
    def origin(self) -> str:
        """What messages call the source."""
        return self.table.origin

    def __len__(self) -> int:
        return len(self.text["id"])

    @property
    def features(self) -> Schema | None:
        """The columns if the inputs are a table's features, and otherwise None."""
        return self.inputs.features if isinstance(self.inputs, Vectors) else None

    @property
    def kind(self) -> str:
        """What its inputs are: "images", "texts", "embeddings" or "features"."""
        if isinstance(self.inputs, Vectors):
            return "features" if self.features else "embeddings"
        return "texts" if isinstance(self.inputs, Texts) else "images"

    @property
    def contents(self) -> str:
        """What its inputs are, in the words of a message."""
        return "numeric features" if self.features else self.kind

    @property
    def problems(self) -> dict[int, str]:
        """The rows that cannot be used, each with the reason."""
        return {**self.inputs.problems, **self.unlabelled}

    @property
    def warnings(self) -> list[str]:
        """What the user should know about how the source was read."""
        return [*self.table.warnings, *self.inputs.warnings]

    def without_labels(self, names: Collection[str]) -> RawDataset:
        """Return a copy in which the rows with any of these labels are unlabelled."""
        text, unlabelled = dict(self.text), dict(self.unlabelled)
        for role in (role for role in LABEL_ROLES if role in text):
            rows = [row for row, label in enumerate(text[role]) if label in names]
            unlabelled |= {row: f"its {role} is '{text[role][row]}', which means none" for row in rows}
            text[role] = text[role].copy()
            text[role][rows] = ""
        raw = replace(self, text=text, unlabelled=unlabelled)
        raw.require_mostly_usable(raw.problems)
        return raw

    def require_mostly_usable(self, problems: Mapping[int, str]) -> None:
        """Raise an `InputError` if too many rows have `problems`. A few are normal, but many mean a wrong path."""
        # `problems` includes the unlabelled rows. Only counts are used here, as this runs for each broken image.
        broken_count, rows = len(problems) - len(self.unlabelled), len(self) - len(self.unlabelled)
        if len(problems) < len(self) and broken_count <= max(_TOLERATED_ROWS, _TOLERATED_SHARE * rows):
            return
        broken = [row for row in problems if row not in self.unlabelled]
        first = min(broken or problems)
        hint = ""
        if problems[first].endswith("does not exist"):
            hint = f" Paths in a list start at its own folder, {self.table.folder.absolute()}."
            hint += " If the images are elsewhere, add --set data.image_folder=FOLDER."
            hint += " If it is a table of features, list the column of file names in data.ignore_columns."
        raise InputError(
            f"{self.origin}: at least {len(broken or problems):,} of {len(self):,} rows cannot be used, which is "
            f"too many to skip. The first is '{self.text['id'][first]}': {problems[first]}.{hint}"
        )


def read_dataset(
    source: Any,
    name: str,
    options: ReadOptions,
    wanted: Mapping[str, ColumnSpec],
    limit: int | None = None,
    *,
    split: str = "train",
    classes: Collection[str] = (),
) -> RawDataset:
    """Find a source's split, its pictures and its labels, and join them into rows.

    Args:
        source: A path, or data from Python.
        name: What messages call data from Python.
        options: The settings for reading.
        wanted: The text columns to read, by their role, such as `label`.
        limit: Read at most so many first rows.
        split: The split to read if the source has several. Where no `label` is wanted, all are read.
        classes: The classes of other sites, which can settle where this one's labels are.
    """
    wanted = {"id": ColumnSpec(["id"], required=False), **wanted}
    request = _request(options, wanted, split, classes)
    table = open_source(source, name, request)
    rows = min(len(table), limit or len(table))
    if not rows:
        raise InputError(f"{table.origin} is empty: it has no rows. Add data to it, or leave it out.")

    columns = {role: _find(table, spec) for role, spec in wanted.items() if role != "label"}
    taken, text_column = (
        [*filter(None, [*columns.values(), named_column(table, request)])],
        find_text_column(table, options),
    )
    if text_column in taken:
        raise InputError(
            f"{table.origin}: '{text_column}' has another role, such as the label. Correct data.text_column."
        )
    images = None if text_column else find_images(table, rows, options, taken)
    text_column = text_column or (None if images else annotated_text_column(table, options))
    input_columns = [images.column] if images else [*filter(None, [text_column, *map(table.find, VIEW_COLUMNS)])]
    table, columns["label"] = find_labels(table, request, input_columns)
    if columns["label"] is None and request.needs_labels:
        raise no_labels(table, request, wanted["label"].setting)
    found = {role: column for role in wanted if (column := columns[role])}
    table = with_names(table, [found[role] for role in LABEL_ROLES if role in found], options)
    text = {role: cells.texts(table, column, rows) for role, column in found.items()}
    inputs = (
        read_texts(table, text_column, rows)
        if text_column
        else read_inputs(table, rows, options, found.values(), images)
    )
    ids = zip(text.get("id", [""] * rows), (images and images.names) or [""] * rows, strict=True)
    numbers = table.layout.rows or range(rows)
    text["id"] = np.array([given or path or str(numbers[row]) for row, (given, path) in enumerate(ids)], object)

    unlabelled = {
        int(row): f"its {role} is empty"
        for role, spec in reversed(wanted.items())
        if spec.required
        for row in np.flatnonzero(text[role] == "")
    }
    if isinstance(inputs, Texts):
        unlabelled |= dict.fromkeys(np.flatnonzero(inputs.values == "").tolist(), "its text is empty")
    raw = RawDataset(table, text, inputs, unlabelled)
    raw.require_mostly_usable(raw.problems)
    return raw


def _request(options: ReadOptions, wanted: Mapping[str, ColumnSpec], split: str, classes: Collection[str]) -> Request:
    labels = wanted.get("label", ColumnSpec((), required=False))
    others = [name for role, spec in wanted.items() if role != "label" for name in spec.names]
    names = [*labels.names, *others, *(options.feature_columns or ()), options.image_column or "image"]
    names.append(options.text_column or TEXT_COLUMN)
    expected = {*map(plain, names), *IMAGE_COLUMNS, *VIEW_COLUMNS}
    return Request(options, expected, labels.names, labels.required, others, split if labels.names else None, classes)


def _find(table: Table, wanted: ColumnSpec) -> str | None:
    found = next(filter(None, map(table.find, wanted.names)), None)
    if found or not wanted.required:
        return found
    remedy = f"Name the right one with {wanted.setting}." if wanted.setting else "Rename the right one."
    raise InputError(table.lacks(wanted.names[0], remedy))
