"""A corrections file, read as text: what a reviewer decided about each row that it names."""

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


def read_corrections(source: Any, options: ReadOptions) -> list[Correction]:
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
    columns = {name: cells.texts(table, own, rows) for name in (*REQUIRED, *OPTIONAL) if (own := table.find(name))}
    return [Correction(table.place(row), **{name: own[row] for name, own in columns.items()}) for row in range(rows)]


def _could_be_meant(column: str) -> bool:
    """Other columns, such as a reviewer's notes, are no concern of ours."""
    if column in (*REQUIRED, *OPTIONAL):
        return False
    return bool(re.search("label|class|exclude", column) or get_close_matches(column, OPTIONAL, cutoff=0.8))
