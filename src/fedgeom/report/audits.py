"""A site's list of labels to check."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.core.samples import NO_TWIN, Audit
from fedgeom.core.spreadsheet import read_csv, write_csv
from fedgeom.lazy import np

COLUMNS = ("id", "label", "suggested", "p_wrong", "flagged", "fault", "duplicate_of")
NO_CLASS, NEAR_DUPLICATE = "no-class", "near-duplicate"


def write_audit(path: Path, ids: np.ndarray, y: np.ndarray, classes: Sequence[str], audit: Audit) -> None:
    p_wrong, suggested, flagged = audit.p_wrong.tolist(), audit.suggested.tolist(), audit.flagged.tolist()
    stray, twin = (own.tolist() for own in audit.faults())

    def line(row: int) -> tuple[object, ...]:
        fault = (NO_CLASS * stray[row], "") if twin[row] == NO_TWIN else (NEAR_DUPLICATE, ids[twin[row]])
        return ids[row], classes[y[row]], classes[suggested[row]], f"{p_wrong[row]:.6f}", flagged[row], *fault

    write_csv(path, COLUMNS, map(line, sorted(range(len(ids)), key=lambda row: -p_wrong[row])))


def read_audit(path: Path) -> list[Record]:
    rows = read_csv(path)
    return [row | {"p_wrong": float(row["p_wrong"]), "flagged": row["flagged"] == "true"} for row in rows]
