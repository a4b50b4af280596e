"""Data that is given from Python: arrays, lists, dictionaries, pandas tables and Hugging Face data sets."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fedgeom.data.images.files import is_image_cell
from fedgeom.data.readers.table import Columns, Table
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

_HEAD = 20
_JSON_NUMBERS = re.compile(r"\s*\[[-+.,\deE\s]*\]\s*$")


def from_python(source: Any, name: str, label_column: str) -> Table:
    """Return data from Python as a table called `name`. The labels of `(inputs, labels)` go in `label_column`."""
    if package_of(source) == "datasets" and hasattr(source, "column_names"):
        from fedgeom.data.readers.arrow import HuggingFace

        return HuggingFace(name, source)
    is_pair = isinstance(source, tuple) and len(source) == 2 and _is_column(source[1])
    if not is_pair:
        return Columns(name, _columns(source, name))
    labels = _column(source[1], name)
    flat = labels[:, 0] if getattr(labels, "shape", ())[1:] == (1,) else labels
    return Columns(name, _columns(source[0], name) | {label_column: flat})


def package_of(value: Any) -> str:
    """Return the top-level package of a value's type, so that it can be recognised without importing that package."""
    return type(value).__module__.partition(".")[0]


def _columns(source: Any, name: str) -> dict[str, Any]:
    if package_of(source) == "pandas" and hasattr(source, "columns"):
        if source.columns.has_duplicates:
            raise InputError(f"{name} has several columns of one name. Rename all but one.")
        source = dict((source.reset_index() if source.index.name == "id" else source).items())
    if isinstance(source, Mapping):
        return {str(key): _column(column, name) for key, column in source.items()}
    inputs = _column([source] if hasattr(source, "getbands") else source, name)
    if getattr(inputs, "ndim", 0) == 3 and inputs.shape[-1] in (3, 4):
        raise InputError(f"{name} has the shape {inputs.shape} of one colour image. Give a list of images.")
    if _are_texts(inputs[:_HEAD]):
        return {"text": inputs}
    if len(inputs) and is_image_cell(inputs[0]):
        return {"image": inputs}
    if len(inputs) and all(isinstance(row, Mapping) for row in inputs):
        return {str(key): [row.get(key) for row in inputs] for key in inputs[0]}
    return {"embedding": inputs}


def _are_texts(head: Any) -> bool:
    """Return whether these are strings, and mostly neither the paths of images nor embeddings written as JSON."""
    strings = [cell for cell in head if isinstance(cell, str)]
    return 2 * sum(is_image_cell(cell) or bool(_JSON_NUMBERS.match(cell)) for cell in strings) < len(strings)


def _is_column(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes)


def _column(values: Any, name: str) -> Any:
    if not _is_column(values):
        raise InputError(f"{name} must be a path, a pair (inputs, labels) or columns, each a list or an array.")
    if package_of(values) == "torch":
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()
    if package_of(values) == "pandas":  # It has several kinds of missing value.
        return [None if missing else value for value, missing in zip(values, values.isna(), strict=True)]
    return np.asarray(values) if hasattr(values, "__array__") else list(values)
