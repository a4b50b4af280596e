"""audit.csv, which lists every row of a site with the most suspect labels first."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.core.samples import NO_DUPLICATE, Audit
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np
from fedgeom.utils.spreadsheet import read_csv, write_csv

COLUMNS = ("id", "label", "suggested", "p_wrong", "flagged", "fault", "duplicate_of", "benefit")
NO_CLASS, NEAR_DUPLICATE = "no-class", "near-duplicate"
_TRUTH = {"true": True, "false": False}


def write_audit(
    path: Path, ids: np.ndarray, y: np.ndarray, classes: Sequence[str], audit: Audit, benefit: np.ndarray | None
) -> None:
    """Write the audit of the rows that have these ids and the class numbers `y`, with any `benefit` of review."""
    p_wrong, suggested, flagged = audit.p_wrong.tolist(), audit.suggested.tolist(), audit.flagged.tolist()
    no_class, duplicate_of = (fault.tolist() for fault in audit.faults())

    def line(row: int) -> tuple[object, ...]:
        other = duplicate_of[row]
        fault = (NO_CLASS * no_class[row], "") if other == NO_DUPLICATE else (NEAR_DUPLICATE, ids[other])
        worth = "" if benefit is None else f"{max(0, benefit[row]):.6f}"
        return ids[row], classes[y[row]], classes[suggested[row]], f"{p_wrong[row]:.6f}", flagged[row], *fault, worth

    write_csv(path, COLUMNS, map(line, sorted(range(len(ids)), key=lambda row: -p_wrong[row])))


def read_audit(path: Path, rows: int) -> list[Record]:
    """Return the lines as dictionaries. A file that does not have the expected number of `rows` is refused."""
    with suppress(ValueError, KeyError, csv.Error):
        if len(found := read_csv(path)) == rows:
            return [*map(_typed, found)]
    raise InputError(f"{path} is damaged, or was edited. Restore it, or fit again with --overwrite.")


def _typed(line: Record) -> Record:
    benefit = float(line["benefit"]) if line.get("benefit") else None
    return line | {"p_wrong": float(line["p_wrong"]), "flagged": _TRUTH[line["flagged"]], "benefit": benefit}
