"""A corrections file, read as text: what a reviewer decided about each row that it names."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from fedgeom.core.errors import InputError
from fedgeom.data import cells
from fedgeom.data.formats import open_table
from fedgeom.data.options import ReadOptions

Verdict: TypeAlias = Literal["settled", "exclude", "unsure"]

REQUIRED = ("site", "id", "label")
OPTIONAL = ("old_label", "hash", "decision")
"""The review page writes all six."""
DECISIONS: dict[str, Verdict] = {
    "keep": "settled",
    "accept": "settled",
    "relabel": "settled",
    "exclude": "exclude",
    "unsure": "unsure",
}


class Correction(NamedTuple):
    place: str
    """The file and line, for messages."""
    site: str
    id: str
    label: str
    old_label: str = ""
    hash: str = ""
    decision: str = ""


def hash_text(content_hash: int) -> str:
    """The letter keeps a spreadsheet from taking it for a number."""
    return f"h{content_hash:014x}"


def read_corrections(source: Any, encoding: str | None) -> list[Correction]:
    if isinstance(source, Path) and source.is_dir():
        raise InputError(f"{source} is a folder. Name each corrections file, with --corrections for each.")
    options = ReadOptions(encoding=encoding)
    table = open_table(source, "The corrections", options, {*REQUIRED, *OPTIONAL}, labelled=True)
    for name in REQUIRED:
        if not table.find(name):
            raise InputError(table.lacks(name, f"A corrections file needs the columns {', '.join(REQUIRED)}."))
    rows = len(table)
    columns = {name: cells.texts(table, own, rows) for name in (*REQUIRED, *OPTIONAL) if (own := table.find(name))}
    return [Correction(table.place(row), **{name: own[row] for name, own in columns.items()}) for row in range(rows)]
