"""Reads a table's feature columns. `inputs.read_inputs` calls it for a table without images or embeddings."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedgeom.data.names import in_natural_order
from fedgeom.data.readers import cells
from fedgeom.data.readers.numbers import is_numeric, numbers
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Table, plain
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np

_IDENTIFIER = re.compile(r".*[a-z](ID|Id)|(?i:(.*[ _-])?id|index|no\.|nr\.?|#|unnamed: \d+|__index_level_\d+__)")


@dataclass(frozen=True)
class Vectors:
    """Inputs that a source already holds as numbers: embeddings, or a table's features."""

    views: Sequence[np.ndarray]
    hashes: np.ndarray | None = None
    """The hashes of the images behind the embeddings, if the file records them."""
    features: tuple[str, ...] | None = None
    """The columns' plain names, or None for embeddings."""
    provenance: Mapping[str, Any] | None = None
    problems: Mapping[int, str] = field(default_factory=dict)
    """Rows that cannot be used, each with the reason."""
    warnings: Sequence[str] = ()


def read_features(table: Table, rows: int, options: ReadOptions, names: Sequence[str]) -> Vectors:
    """Read the numeric columns among `names`, in the order of their names so that every site's columns line up."""
    ordered = in_natural_order(plain(_required(table, name)) for name in names)
    columns = {found: table.cells(found, rows) for found in (_required(table, name) for name in ordered)}
    left_out = []
    if options.feature_columns is None:
        left_out = [name for name in columns if _IDENTIFIER.fullmatch(name.strip()) or not is_numeric(columns[name])]
        columns = {name: values for name, values in columns.items() if name not in left_out}
    if not columns:
        raise InputError(
            f"{table.origin} has nothing to learn from among {quote_names(table.names, most=12)}. It needs a column "
            "'image' of paths, a column 'embedding', or columns of numbers."
        )
    x = cells.single_precision(numbers(table, columns, options.decimal))
    gaps, used = ~np.isfinite(x), list(columns)
    problems = {
        int(row): f"its '{used[gaps[row].argmax()]}' is empty or not finite" for row in gaps.any(1).nonzero()[0]
    }
    warnings = [f"{table.origin}: {quote_names(left_out)} not used, as only measured numbers are features."]
    return Vectors([x], features=tuple(map(plain, used)), problems=problems, warnings=warnings if left_out else ())


def _required(table: Table, name: str) -> str:
    if (found := table.find(name)) is None:
        raise InputError(table.lacks(name, "Every table needs the same feature columns, by name."))
    return found
