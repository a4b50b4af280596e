"""A review page and the record behind it, from which `fedgeom report` writes the page again without the data.

The record is stored beside the page as JSON. Pictures and texts are stored only once, in the page, so that deleting
the page deletes them.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from fedgeom.core.record import Record
from fedgeom.reports.html import write_page
from fedgeom.reports.thumbnails import side_for, thumbnail
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import read_json, write_json

FORMAT = 1
_RECORD_IN_PAGE = re.compile(rb'<script id="data" type="application/json">(.*?)</script>', re.DOTALL)


@dataclass(frozen=True)
class ReviewFiles:
    """The paths of one review page and of its record. `write` leaves out either if told to."""

    page: Path
    record: Path
    with_page: bool = True
    with_record: bool = True

    def write(
        self,
        data: Record,
        files: Sequence[Path | None],
        pictures: Mapping[int, str | None],
        texts: Mapping[int, str] | None = None,
    ) -> None:
        """Write what `ReviewPage.data` gave.

        `files` has each row's original, where that is a file. `pictures` has an entry for each row that is meant
        to have one, which is None if it was not made. `texts` has those of the rows that are texts.
        """
        data = data | {"format": FORMAT, "originals": self._addresses(files), "pictured": list(pictures)}
        if self.with_record:
            write_json(self.record, data, indent=None)
        if self.with_page:
            self._write_page(data | {"texts": texts} if texts else data, pictures)

    def read(self) -> Record | None:
        """Return the record, with the page's pictures if the page is there, or None if neither file is."""
        if self.page.exists():
            if found := _RECORD_IN_PAGE.search(self.page.read_bytes()):
                with suppress(ValueError):
                    return self._checked(json.loads(found[1]))
            raise InputError(f"{self.page} is damaged, or was not written by fedgeom. Move it away, and try again.")
        return read_json(self.record, FORMAT) if self.record.exists() else None

    def rebuild(self, data: Record) -> None:
        """Write the page from a record that `read` gave. Missing pictures are made from any originals at hand."""
        pictures = {int(row): picture for row, picture in data.get("pictures", {}).items()}
        if originals := data.get("originals"):
            folder, side = self.page.parent / _as_path(originals["folders"][0]), side_for(len(data["pictured"]))
            for row in data["pictured"]:
                if row not in pictures and (path := originals["paths"][row]):
                    pictures[row] = thumbnail(folder / _as_path(path), side)
        self._write_page(data, pictures)

    def _checked(self, data: Record) -> Record:
        if data.get("format", FORMAT) > FORMAT:
            raise InputError(f"{self.page} was written by a later fedgeom. Upgrade fedgeom.")
        return data

    def _write_page(self, data: Record, pictures: Mapping[int, str | None]) -> None:
        made = {row: picture for row, picture in pictures.items() if picture}
        write_page(self.page, "review.html", data=data | {"pictures": made})

    def _addresses(self, files: Sequence[Path | None]) -> Record | None:
        """Return the originals as URLs: their common folder, from the page and in full, and each row's below it."""
        paths = [file and os.path.abspath(file) for file in files]  # noqa: PTH100 (links stay as they are)
        try:
            common = Path(os.path.commonpath([str(Path(path).parent) for path in paths if path]))
            from_page = Path(os.path.relpath(common, self.page.parent))
        except ValueError:  # There are no files, or they are on another drive.
            return None
        below = [path and _as_url(Path(path).relative_to(common)) for path in paths]
        return {"folders": [f"./{_as_url(from_page)}/", f"{common.as_uri().rstrip('/')}/"], "paths": below}


def _as_url(path: Path) -> str:
    return quote(os.fsencode(path.as_posix()))


def _as_path(url: str) -> str:
    return os.fsdecode(unquote_to_bytes(url))
