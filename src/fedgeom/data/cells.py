"""A table's cells as text or as vectors, checked once, with errors that name the row."""

from __future__ import annotations

import math
import unicodedata
from collections import Counter
from typing import Any

from fedgeom.core.errors import InputError
from fedgeom.data.formats.table import Table
from fedgeom.lazy import np


def texts(table: Table, name: str, rows: int) -> np.ndarray:
    """Empty cells become "". A whole number reads the same however the file stores it."""
    cells = table.cells(name, rows)
    found = np.empty(rows, object)
    for row, cell in enumerate(cells):
        value = cell.tolist() if hasattr(cell, "tolist") else cell
        if isinstance(value, list | tuple | dict):
            raise InputError(f"{table.place(row)}: '{name}' holds several values, and must hold one.")
        found[row] = _text(value)
    return found


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", str(value)).strip()


def vectors(table: Table, name: str, rows: int) -> np.ndarray:
    cells = table.cells(name, rows)
    if getattr(cells, "ndim", 1) == 1:
        _require_one_width(table, name, cells)
    try:
        with np.errstate(over="ignore"):
            matrix = np.array(np.asarray(cells), np.float32, order="C")
    except (ValueError, TypeError):
        raise InputError(f"{table.origin}: '{name}' must hold a list of numbers in each row.") from None
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{table.origin}: '{name}' has shape {matrix.shape}, and must be (rows, width).")
    if (broken := np.flatnonzero(~np.isfinite(matrix).all(1))).size:
        others = f", as do {len(broken) - 1:,} more rows" if len(broken) > 1 else ""
        raise InputError(
            f"{table.place(broken[0])}: '{name}' holds NaN or infinity{others}. "
            "Compute those rows again, or remove them."
        )
    return matrix


def _require_one_width(table: Table, name: str, cells: Any) -> None:
    widths = [len(cell) if hasattr(cell, "__len__") and not isinstance(cell, str) else 0 for cell in cells]
    usual = Counter(widths).most_common(1)[0][0]
    for row, width in enumerate(widths):
        if width != usual:
            raise InputError(
                f"{table.place(row)}: '{name}' is ragged, with {width} numbers here and {usual} in most "
                "rows. Make every row with the same encoder."
            )
