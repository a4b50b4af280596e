"""Rows that are ready to learn from, whatever form they came in."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fedgeom.core.errors import InputError, listing, nearest
from fedgeom.data import cells
from fedgeom.data.formats import open_table
from fedgeom.data.formats.table import Table
from fedgeom.lazy import np


class Skipped(NamedTuple):
    id: str
    reason: str
    site: str = ""


class Wanted(NamedTuple):
    """A text column to read: the first of `names` that the table has."""

    names: Sequence[str]
    setting: str
    required: bool = True


@dataclass(frozen=True)
class Dataset:
    origin: str
    x: np.ndarray
    text: Mapping[str, np.ndarray]
    """`id`, and the wanted columns by their role, such as `label`."""
    second_view: np.ndarray | None = None
    skipped: Sequence[Skipped] = ()

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray) -> Dataset:
        text = {role: column[rows] for role, column in self.text.items()}
        second = None if self.second_view is None else self.second_view[rows]
        return replace(self, x=self.x[rows], text=text, second_view=second)

    def digest(self) -> str:
        """Changes with the content that was read, and not with the file's name or format."""
        digest = hashlib.sha256(json.dumps({role: list(own) for role, own in self.text.items()}).encode())
        for view in (self.x, self.second_view):
            digest.update(b"" if view is None else view.data)
        return digest.hexdigest()[:16]

    def row_hashes(self) -> np.ndarray:
        """The same for copies of a row. Adding zero makes −0.0 and 0.0 one."""
        digests = (hashlib.blake2b((row + 0).data, digest_size=7).digest() for row in self.x)
        return np.array([int.from_bytes(digest) for digest in digests], np.int64)


def read(source: Any, name: str, wanted: Mapping[str, Wanted], limit: int | None = None) -> Dataset:
    """Read at most the first `limit` rows. Those with no label are set aside."""
    table = open_table(source, name, wanted["label"].names[0] if "label" in wanted else "label")
    rows = min(len(table), limit or len(table))
    if not rows:
        raise InputError(f"{table.origin} is empty: it has no rows. Add data to it, or leave it out.")
    text = {"id": np.array([str(row) for row in range(rows)], object)}
    for role, column in {"id": Wanted(["id"], "", required=False), **wanted}.items():
        if found := _find(table, column):
            text[role] = cells.texts(table, found, rows)
    x = cells.vectors(table, _find(table, Wanted(["embedding"], "")) or "", rows)
    second = cells.vectors(table, "embedding_2", rows) if "embedding_2" in table.names else None
    if second is not None and second.shape != x.shape:
        raise InputError(f"{table.origin}: 'embedding_2' has width {second.shape[1]}, not {x.shape[1]}.")
    return _without_gaps(Dataset(table.origin, x, text, second), wanted)


def _find(table: Table, wanted: Wanted) -> str | None:
    for name in wanted.names:
        if name in table.names:
            return name
    if not wanted.required:
        return None
    remedy = f" Name the right one with {wanted.setting}." if wanted.setting else ""
    raise InputError(
        f"{table.origin} has no column '{wanted.names[0]}'. It has {listing(table.names, most=12)}; "
        f"the nearest is '{nearest(wanted.names[0], table.names)}'.{remedy}"
    )


def _without_gaps(data: Dataset, wanted: Mapping[str, Wanted]) -> Dataset:
    usable, skipped = np.ones(len(data), bool), []
    for role in (role for role, column in wanted.items() if column.required):
        for row in np.flatnonzero(usable & (data.text[role] == "")):
            site = data.text["site"][row] if "site" in data.text else ""
            skipped.append(Skipped(data.text["id"][row], f"its {role} is empty", site))
            usable[row] = False
        if not usable.any():
            raise InputError(f"{data.origin} has no usable row: column '{wanted[role].names[0]}' is empty.")
    return replace(data.take(usable), skipped=skipped) if skipped else data


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """Only what every part has is kept."""
    if len(parts) == 1:
        return parts[0]
    roles = [role for role in parts[0].text if all(role in part.text for part in parts)]
    seconds = [part.second_view for part in parts if part.second_view is not None]
    return Dataset(
        origin="The training data",
        x=np.concatenate([part.x for part in parts]),
        text={role: np.concatenate([part.text[role] for part in parts]) for role in roles},
        second_view=np.concatenate(seconds) if len(seconds) == len(parts) else None,
        skipped=[row for part in parts for row in part.skipped],
    )
