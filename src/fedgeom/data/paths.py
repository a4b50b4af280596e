"""Finding the files that a list names, though it was written on another system."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from fedgeom.data.names import tidy

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_TRIED = 50


class ImagePaths:
    def __init__(self, folder: Path, table_name: str, listed: Sequence[str]) -> None:
        """Where the paths start is settled once for the list, so that no row finds a namesake by chance."""
        self._entries = cache(_entries)
        sample = [_portable(path) for path in listed[:: max(1, len(listed) // _TRIED)] if path]
        folder = folder.absolute()
        bases = [folder, folder / Path(table_name).stem, folder / "images"]
        foreign = next((path for path in sample if _ABSOLUTE.match(path)), "")
        prefixes = ["", *(foreign[: slash.end()] for slash in re.finditer("/+", foreign))]

        def found(start: tuple[Path, str]) -> int:
            self._base, self._prefix = start
            return sum(os.path.isfile(self.locate(path)[1]) for path in sample)  # noqa: PTH113 (never raises)

        self._base, self._prefix = max(((base, prefix) for base in bases for prefix in prefixes), key=found)

    def locate(self, listed: str) -> tuple[str, Path]:
        """The path relative to the site, which is the row's id, and the file."""
        name = _portable(listed).removeprefix(self._prefix)
        path = self._base / name
        if not os.path.exists(path):  # noqa: PTH110 (never raises)
            path = self._spelt_otherwise(path)
        inside = path.is_relative_to(self._base)
        return tidy(path.relative_to(self._base).as_posix() if inside else name), path

    def _spelt_otherwise(self, wanted: Path) -> Path:
        """Windows disregards case and macOS the normal form, so their lists may differ from the disk."""
        path = Path(wanted.anchor)
        for part in wanted.parts[1:]:
            alike = self._entries(path).get(tidy(part).casefold(), [])
            exact = [name for name in alike if tidy(name) == tidy(part)] or alike
            path /= exact[0] if len(exact) == 1 else part
        return path


def _portable(path: str) -> str:
    return path.strip().strip('"').replace("\\", "/")


def _entries(folder: Path) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    try:
        for path in folder.iterdir():
            entries.setdefault(tidy(path.name).casefold(), []).append(path.name)
    except (OSError, ValueError):
        return {}
    return entries
