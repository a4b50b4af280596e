"""Reads a table's column as text or as vectors, with errors that name the row."""

from __future__ import annotations

import json
import math
from collections import Counter
from typing import Any

from fedgeom.data import limits
from fedgeom.data.names import tidy
from fedgeom.data.readers.table import Table
from fedgeom.utils import scratch
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

_BLOCK_ROWS = 8192


def texts(table: Table, name: str, rows: int) -> np.ndarray:
    """Return a column's first `rows` cells as text, with "" if empty. A whole number has no decimals in any format."""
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
    if isinstance(value, float):  # A workbook's number may come with the text that it is shown as.
        return getattr(value, "text", str(int(value)) if value.is_integer() else str(value))
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return tidy(str(value))


def vectors(table: Table, name: str, rows: int) -> np.ndarray:
    """Return a column of lists of numbers as a finite float32 matrix, shaped (rows, width)."""
    matrix = _piece_by_piece(table, name, rows)
    matrix = _whole(table, name, rows) if matrix is None else matrix
    finite = np.concatenate([np.isfinite(matrix[at : at + _BLOCK_ROWS]).all(1) for at in range(0, rows, _BLOCK_ROWS)])
    if (broken := np.flatnonzero(~finite)).size:
        others = f", as do {len(broken) - 1:,} more rows" if len(broken) > 1 else ""
        raise InputError(
            f"{table.place(broken[0])}: '{name}' holds NaN or infinity{others}. "
            "Compute those rows again, or remove them."
        )
    return matrix


def _piece_by_piece(table: Table, name: str, rows: int) -> np.ndarray | None:
    """Read a column that need not fit in memory, or return None unless its pieces are matrices of one width."""
    matrix, filled = None, 0
    for piece in table.pieces(name, rows):
        if not (isinstance(piece, np.ndarray) and piece.ndim == 2 and piece.size and piece.dtype.kind in "fiu"):
            return None
        if matrix is None:
            limits.require_columns(piece.shape[1], f"{table.origin}: '{name}'")
            matrix = scratch.empty((rows, piece.shape[1]), np.float32)
        if piece.shape[1] != matrix.shape[1]:
            return None
        with np.errstate(over="ignore"):
            matrix[filled : (filled := filled + len(piece))] = piece
    return matrix if filled == rows else None


def _whole(table: Table, name: str, rows: int) -> np.ndarray:
    cells = table.cells(name, rows)
    try:
        if getattr(cells, "ndim", 1) == 1:
            cells = [json.loads(cell or "[]") if isinstance(cell, str) else cell for cell in cells]
            _require_one_width(table, name, cells)
        matrix = single_precision(np.asarray(cells))
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise InputError(f"{table.origin}: '{name}' must hold a list of numbers in each row.") from None
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{table.origin}: '{name}' has shape {matrix.shape}, and must be (rows, width).")
    limits.require_columns(matrix.shape[1], f"{table.origin}: '{name}'")
    return matrix


def single_precision(values: np.ndarray) -> np.ndarray:
    """Return the values as float32. A number that is too large becomes infinite, for the caller to report."""
    with np.errstate(over="ignore"):
        return np.array(values, np.float32, order="C")


def _require_one_width(table: Table, name: str, cells: Any) -> None:
    widths = [len(cell) if hasattr(cell, "__len__") and not isinstance(cell, str) else 0 for cell in cells]
    usual = Counter(widths).most_common(1)[0][0]
    for row, width in enumerate(widths):
        if width != usual:
            raise InputError(
                f"{table.place(row)}: '{name}' is ragged, with {width} numbers here and {usual} in most "
                "rows. Make every row with the same encoder."
            )
