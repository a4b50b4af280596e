"""A site's list of labels to check."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.core.samples import Audit
from fedgeom.core.spreadsheet import read_csv, write_csv
from fedgeom.lazy import np

COLUMNS = ("id", "label", "suggested", "p_wrong", "flagged")


def write_audit(path: Path, ids: np.ndarray, y: np.ndarray, classes: Sequence[str], audit: Audit) -> None:
    p_wrong, suggested, flagged = audit.p_wrong.tolist(), audit.suggested.tolist(), audit.flagged.tolist()
    order = sorted(range(len(ids)), key=lambda row: -p_wrong[row])
    rows = ((ids[row], classes[y[row]], classes[suggested[row]], f"{p_wrong[row]:.6f}", flagged[row]) for row in order)
    write_csv(path, COLUMNS, rows)


def read_audit(path: Path) -> list[Record]:
    rows = read_csv(path)
    return [row | {"p_wrong": float(row["p_wrong"]), "flagged": row["flagged"] == "true"} for row in rows]
