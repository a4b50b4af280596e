"""A split and its noise as a table: `fedgeom split` writes one, and `split.kind = "file"` reads it.

The table has a line for every row of the training data. docs/simulation.md describes its columns.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedgeom.data.dataset import Dataset
from fedgeom.data.groups import SiteRows, rows_by_value
from fedgeom.data.names import tidy
from fedgeom.data.readers.formats import open_table
from fedgeom.data.readers.options import ReadOptions
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np
from fedgeom.utils.spreadsheet import restore, write_csv

FORMAT = 1
COLUMNS = ("format", "row", "id", "content", "data_label", "site", "domain", "label")
_OTHER_DATA = "The split is of other data. Give the data and the [data] settings that it was saved with."


class SavedSplit(NamedTuple):
    """What a split file says."""

    rows: SiteRows
    labels: np.ndarray
    """The class number of each row of the data, as its site labels it."""
    by_domain: bool
    """Whether each site is a domain."""


def write_split(path: Path, split: SavedSplit, train: Dataset, classes: Sequence[str]) -> None:
    """Write the split of `train` as CSV. It replaces an earlier split file, and no other."""
    if path.exists() and not (path.is_file() and _starts_like_a_split(path)):
        raise InputError(f"{path} exists and is not a split file. Move it, or change --out.")
    sites = {row: site for site, rows in split.rows.items() for row in rows.tolist()}
    lines = (
        (FORMAT, row, name, _content(digest), label, sites.get(row), sites.get(row) if split.by_domain else None)
        for row, (name, digest, label) in enumerate(
            zip(train.text["id"], train.hashes, train.text["label"], strict=True)
        )
    )
    write_csv(path, COLUMNS, ((*line, classes[label]) for line, label in zip(lines, split.labels, strict=True)))


def read_split(path: Path, train: Dataset, classes: Sequence[str]) -> SavedSplit:
    """Read a split file, whose lines may be in any order. It is refused unless it has exactly the rows of `train`."""
    table = open_table(path, "The split", ReadOptions(), COLUMNS, labelled=True)

    def column(name: str) -> list[str]:
        if (found := table.find(name)) is None:
            raise InputError(table.lacks(name, "Save a split with `fedgeom split`."))
        return ["" if cell is None else restore(tidy(str(cell))) for cell in table.cells(found, len(table))]

    for line, version in enumerate(column("format")):
        if _whole_number(version) != FORMAT:
            remedy = "Upgrade fedgeom." if _whole_number(version) else "Restore it."
            raise InputError(f"{table.place(line)} has format '{version}', and this fedgeom reads {FORMAT}. {remedy}")
    cells = [*map(column, ("row", "content", "data_label", "site", "domain", "label"))]
    if len(table) != len(train):
        raise InputError(f"{table.origin} has {len(table):,} rows, and the data has {len(train):,}. {_OTHER_DATA}")

    numbers = {tidy(name): number for number, name in enumerate(classes)}
    sites, labels, domains = np.full(len(train), "", object), np.full(len(train), -1), set()
    for line, (text, content, data_label, site, domain, label) in enumerate(zip(*cells, strict=True)):
        row, place = _whole_number(text), table.place(line)
        if row is None or row >= len(train) or labels[row] >= 0:
            raise InputError(f"{place}: row is '{text}'. Each number from 0 to {len(train) - 1} must be there once.")
        if content.lower() != _content(train.hashes[row]):
            raise InputError(f"{place}: row {row} of the data has other content. {_OTHER_DATA}")
        if data_label != tidy(found := train.text["label"][row]):
            raise InputError(f"{place}: data_label is '{data_label}', and the data has '{found}'. {_OTHER_DATA}")
        if label not in numbers:
            raise InputError(f"{place}: label is '{label}', which is not a class of the data. Correct it.")
        if site:
            domains.add(bool(domain))
        if site and (domain not in ("", site) or len(domains) > 1):
            raise InputError(f"{place}: domain is '{domain}'. It should be the site in every line, or always empty.")
        sites[row], labels[row] = site, numbers[label]
    if not domains:
        raise InputError(f"{table.origin} gives no row to any site. Fill in its column 'site'.")
    return SavedSplit({site: rows for site, rows in rows_by_value(sites).items() if site}, labels, domains.pop())


def _content(digest: int) -> str:
    """The letter keeps a spreadsheet from taking the hash for a number."""
    return f"h{digest:014x}"


def _whole_number(text: str) -> int | None:
    """Other tools may save 3 as 3.0 or 3E+00."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return int(number) if number.is_integer() and number >= 0 else None


def _starts_like_a_split(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(200).strip() == ",".join(COLUMNS).encode()
