"""Reads a source into a `RawDataset`: each row's id, label and inputs, before any image is opened."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fedgeom.data.readers import cells
from fedgeom.data.readers.formats import open_table
from fedgeom.data.readers.inputs import IMAGE_COLUMNS, VIEW_COLUMNS, Images, Vectors, read_inputs
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Table, plain
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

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
    inputs: Vectors | Images
    unlabelled: Mapping[int, str]
    """Rows that lack a required text, each with the reason. They are left out, but not broken."""

    @property
    def origin(self) -> str:
        """What messages call the source."""
        return self.table.origin

    def __len__(self) -> int:
        return len(self.text["id"])

    @property
    def features(self) -> tuple[str, ...] | None:
        """The names of the columns if the inputs are a table's numeric features, and otherwise None."""
        return self.inputs.features if isinstance(self.inputs, Vectors) else None

    @property
    def problems(self) -> dict[int, str]:
        """The rows that cannot be used, each with the reason."""
        return {**self.inputs.problems, **self.unlabelled}

    @property
    def warnings(self) -> list[str]:
        """What the user should know about how the source was read."""
        return [*self.table.warnings, *self.inputs.warnings]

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
            hint += " If it is a table of features, list the column of file names in data.ignore_columns."
        raise InputError(
            f"{self.origin}: at least {len(broken or problems):,} of {len(self):,} rows cannot be used, which is "
            f"too many to skip. The first is '{self.text['id'][first]}': {problems[first]}.{hint}"
        )


def read_dataset(
    source: Any, name: str, options: ReadOptions, wanted: Mapping[str, ColumnSpec], limit: int | None = None
) -> RawDataset:
    """Read at most the first `limit` rows of a source, which messages call `name` unless it is a path.

    `wanted` has the text columns to read, by their role, such as `label`.
    """
    wanted = {"id": ColumnSpec(["id"], required=False), **wanted}
    names = [*(name for spec in wanted.values() for name in spec.names), *(options.feature_columns or ())]
    expected = {*map(plain, [*names, options.image_column or "image"]), *IMAGE_COLUMNS, *VIEW_COLUMNS}
    labelled = "label" in wanted and wanted["label"].required
    table = open_table(source, name, options, expected, labelled)
    rows = min(len(table), limit or len(table))
    if not rows:
        raise InputError(f"{table.origin} is empty: it has no rows. Add data to it, or leave it out.")

    found = {role: column for role, spec in wanted.items() if (column := _find(table, spec))}
    text = {role: cells.texts(table, column, rows) for role, column in found.items()}
    inputs = read_inputs(table, rows, options, taken=found.values())
    paths = inputs.names if isinstance(inputs, Images) else None
    ids = zip(text.get("id", [""] * rows), paths or [""] * rows, strict=True)
    text["id"] = np.array([given or path or str(row) for row, (given, path) in enumerate(ids)], object)

    unlabelled = {
        int(row): f"its {role} is empty"
        for role, spec in reversed(wanted.items())
        if spec.required
        for row in np.flatnonzero(text[role] == "")
    }
    raw = RawDataset(table, text, inputs, unlabelled)
    raw.require_mostly_usable(raw.problems)
    return raw


def _find(table: Table, wanted: ColumnSpec) -> str | None:
    found = next(filter(None, map(table.find, wanted.names)), None)
    if found or not wanted.required:
        return found
    remedy = f"Name the right one with {wanted.setting}." if wanted.setting else "Rename the right one."
    raise InputError(table.lacks(wanted.names[0], remedy))
