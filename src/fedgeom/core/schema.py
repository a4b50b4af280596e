"""How the columns of a table become a model's inputs. A saved model stores it, and real sites agree on it.

`data/columns.py` works it out from the training data, and `data/one_hot.py` applies it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fedgeom.core.record import Record
from fedgeom.utils.errors import quote_names
from fedgeom.utils.settings import Settings


class Column(Settings):
    """One column of a table. Its inputs are its number or one for each category, and then any mark of a gap."""

    name: str
    kind: Literal["number", "category", "empty", "leak"] = "number"
    """No model has the last two, which are a column with no value and one that repeats the label."""
    unit: str = ""
    """The sign that stands beside every number, such as `%` or `kg`."""
    categories: list[str] = []  # noqa: RUF012 (pydantic copies it)
    has_gaps: bool = False
    """Whether some training rows have no value."""
    marks_gaps: bool = False
    """Whether so many have none that a further input tells which, since a gap is often informative."""

    @property
    def value_width(self) -> int:
        """The number of inputs that hold its value."""
        return len(self.categories) if self.kind == "category" else 1

    def treatment(self) -> str:
        """Return in words what is done to the column, or "" if it is used as it is."""
        steps = []
        if self.kind == "category":
            steps.append(f"one input for each of {quote_names(self.categories, most=8)}")
        if self.unit:
            steps.append("percentages, so 12% is 0.12" if self.unit == "%" else f"numbers in {self.unit}")
        if self.has_gaps:
            filled = "the pooled shares" if self.kind == "category" else "the pooled mean"
            steps.append(f"gaps are filled with {filled}" + ", and marked by a further input" * self.marks_gaps)
        return "; ".join(steps)


@dataclass(frozen=True)
class Schema(Sequence[str]):
    """The feature columns, in the order of the model's inputs. As a sequence, it holds their plain names."""

    columns: tuple[Column, ...]

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, index: Any) -> Any:
        found = self.columns[index]
        return [column.name for column in found] if isinstance(found, tuple) else found.name

    @property
    def width(self) -> int:
        """The number of the model's inputs."""
        return sum(column.value_width + column.marks_gaps for column in self.columns)

    @property
    def needs_imputation(self) -> bool:
        """Whether training rows may have inputs that are NaN, for a gap or for a rare category."""
        return any(column.has_gaps or column.kind == "category" for column in self.columns)

    def spans(self) -> Iterator[tuple[Column, slice]]:
        """Yield each column with the inputs that hold its value. Any mark of a gap is the input at the slice's stop."""
        start = 0
        for column in self.columns:
            yield column, slice(start, start + column.value_width)
            start += column.value_width + column.marks_gaps

    def treatments(self) -> dict[str, str]:
        """Return what is done to each column that is not used as it is, by its name."""
        return {column.name: text for column in self.columns if (text := column.treatment())}

    def describe(self) -> list[str]:
        """Return lines for the user: the columns, and then what is done to each that is not used as it is."""
        treated = [f"  {name}: {text}." for name, text in self.treatments().items()]
        more = [f"  And {len(treated) - 30:,} more, which summary.json lists."] * (len(treated) > 30)
        return [f"Learning from the columns {quote_names(self, most=30)}.", *treated[:30], *more]


def as_record(schema: Schema | None) -> Record:
    """Return the entry `features`, with the names, and `columns` unless all are plain numbers without gaps."""
    if schema is None:
        return {"features": None}
    described = [column.model_dump(exclude_defaults=True) for column in schema.columns]
    return {"features": list(schema)} | ({"columns": described} if any(len(each) > 1 for each in described) else {})


def from_record(record: Record) -> Schema | None:
    """Return the schema in a record that has the entries of `as_record`. A malformed one raises a `ValueError`."""
    if not record["features"]:
        return None
    described = record.get("columns") or [{"name": name} for name in record["features"]]
    return Schema(tuple(map(Column.model_validate, described)))
