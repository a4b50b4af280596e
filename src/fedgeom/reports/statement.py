"""A statement in plain words, as text for a terminal or as a page to print. `fedgeom disclosure` makes one."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedgeom.reports.html import write_page
from fedgeom.utils.text import columns, printable

_WIDTH = 100


class Bullets(NamedTuple):
    """A sentence, and the list that it introduces."""

    lead: str
    items: Sequence[str]


class Table(NamedTuple):
    """Rows under a header. The first `text_columns` hold words, and the rest numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int


class Section(NamedTuple):
    """A heading over paragraphs, lists and tables. The first section's heading is the statement's title."""

    heading: str
    blocks: Sequence[str | Bullets | Table]


def as_text(sections: Sequence[Section]) -> str:
    """Return the statement for a terminal."""
    parts = []
    for heading, blocks in sections:
        parts += [f"{printable(heading)}\n{'-' * len(heading)}", *map(_block_as_text, blocks)]
    return "\n\n".join(parts)


def write_statement(path: Path, sections: Sequence[Section]) -> None:
    """Write the statement as one HTML file."""
    write_page(path, "statement.html", sections=sections)


def _block_as_text(block: str | Bullets | Table) -> str:
    if isinstance(block, Table):
        return columns([block.header, *block.rows], block.text_columns)
    if isinstance(block, Bullets):
        return "\n".join([_wrapped(block.lead), *(_wrapped(item, "  - ") for item in block.items)])
    return _wrapped(block)


def _wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        printable(text), _WIDTH, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False
    )
