"""Reads a corrections file as text. `review.py` then matches its lines to the data."""

from __future__ import annotations

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from fedgeom.data.readers import cells
from fedgeom.data.readers.formats import open_table
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import plain
from fedgeom.utils.errors import InputError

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
    """One line of a corrections file, as text. A column that the file lacks is empty."""

    place: str
    """The file and line, for messages."""
    site: str
    id: str
    label: str
    old_label: str = ""
    hash: str = ""
    decision: str = ""


def hash_text(content_hash: int) -> str:
    """Return a row's hash as a file holds it. The letter keeps a spreadsheet from taking it for a number."""
    return f"h{content_hash:014x}"


def read_corrections(source: Any, options: ReadOptions) -> list[Correction]:
    """Return the lines of a corrections file, which may be any form of table."""
    if isinstance(source, Path) and source.is_dir():
        raise InputError(f"{source} is a folder. Name each corrections file, with --corrections for each.")
    table = open_table(source, "The corrections", options, {*REQUIRED, *OPTIONAL}, labelled=True)
    for name in REQUIRED:
        if not table.find(name):
            raise InputError(table.lacks(name, f"A corrections file needs the columns {', '.join(REQUIRED)}."))
    rows = len(table)
    for name in table.names:
        if _could_be_meant(plain(name)) and any(cells.texts(table, name, rows)):
            raise InputError(
                f"{table.origin} has the column '{name}', which would be ignored. The right class belongs in 'label', "
                "and the verdict in 'decision'. Move its values there, or remove it."
            )
    columns = {name: cells.texts(table, at, rows) for name in (*REQUIRED, *OPTIONAL) if (at := table.find(name))}
    return [Correction(table.place(row), **{key: text[row] for key, text in columns.items()}) for row in range(rows)]


def _could_be_meant(column: str) -> bool:
    """Return whether an unknown column seems meant to change labels, unlike one with a reviewer's notes."""
    if column in (*REQUIRED, *OPTIONAL):
        return False
    return bool(re.search("label|class|exclude", column) or get_close_matches(column, OPTIONAL, cutoff=0.8))
