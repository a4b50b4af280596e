"""Turns a table's columns into a model's inputs, as its `Schema` says.

A category becomes a row of zeros with a single one. A gap, or a category that the schema does not list, becomes NaN in
every input of its column. The model replaces each NaN by that input's pooled mean, which for a category is its share.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from fedgeom.core.schema import Column, Schema
from fedgeom.data.names import loosely
from fedgeom.utils.lazy import np


def category_key(text: str) -> str:
    """Return a key that is equal for spellings of one category, such as `Male` and `male`, or `2` and `2.0`."""
    key = loosely(text)
    if re.fullmatch(r"(?:([a-z])\1)+", key):  # In a genotype such as Aa, the case is the meaning.
        return text
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", key)


def is_gap(values: np.ndarray) -> np.ndarray:
    """Return whether each cell is empty, in a column of float32 numbers or of text."""
    return np.asarray(values == "") if values.dtype == object else np.isnan(values)


def encode(values: Mapping[str, np.ndarray], schema: Schema, rows: int) -> np.ndarray:
    """Return the inputs, shaped (rows, schema.width), given each column's numbers or text by its name."""
    x = np.full((rows, schema.width), np.nan, np.float32)
    for column, span in schema.spans():
        cells = values[column.name]
        if column.kind == "category":
            codes = category_codes(cells, column)
            x[codes >= 0, span] = np.eye(column.value_width, dtype=np.float32)[codes[codes >= 0]]
        elif cells.dtype != object:  # A column with no value at all was read as text.
            x[:, span.start] = cells
        if column.marks_gaps:
            x[:, span.stop] = is_gap(cells)
    return x


def category_codes(cells: np.ndarray, column: Column) -> np.ndarray:
    """Return each cell's position among the column's categories, or -1 if it is empty or none of them."""
    places = {category_key(name): place for place, name in enumerate(column.categories)}
    codes = {text: places.get(category_key(text), -1) for text in set(cells)}
    return np.array([codes[text] for text in cells], np.int64)


def mean_filled(x: np.ndarray) -> np.ndarray:
    """Return the inputs with each NaN replaced by its column's mean, for a simulation that holds all the rows."""
    gaps = np.isnan(x)
    return np.where(gaps, np.nansum(x, 0) / np.maximum(1, (~gaps).sum(0)), x).astype(x.dtype)


def without_rare_values(x: np.ndarray, schema: Schema, min_rows: int) -> np.ndarray:
    """Return a real site's inputs so changed that no category, gap or column singles out fewer than `min_rows` rows.

    Otherwise a sum of products with that input would be a statistic of just those rows. A column with too few numbers
    counts as empty, and a rare category as unknown. Too few unknown or empty cells count as the commonest category.
    """
    x = x.copy()
    for column, span in schema.spans():
        block = x[:, span.start : span.stop + column.marks_gaps]
        values = block[:, : column.value_width]
        if column.kind == "category":
            values[(values[:, (values == 1).sum(0) < min_rows] == 1).any(1)] = np.nan
            _, first, kinds, counts = np.unique(
                np.nan_to_num(block, nan=-1), axis=0, return_index=True, return_inverse=True, return_counts=True
            )
            block[counts[kinds.reshape(-1)] < min_rows] = block[first[counts.argmax()]].copy()
            continue
        if (~np.isnan(values)).sum() < min_rows:
            values[:] = np.nan
        if column.marks_gaps:
            block[:, -1] = np.isnan(values[:, 0]) * (np.isnan(values).sum() >= min_rows)
    return x
