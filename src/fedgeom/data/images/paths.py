"""Finds the image files that a table names, even if the table was written on another system."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from fedgeom.data.images.files import has_image_suffix
from fedgeom.data.names import tidy

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_TRIED = 50


class ImagePaths:
    """Locates the files of one table. Where its paths start is settled once, so that no row finds a namesake."""

    def __init__(self, folder: Path, table_name: str, listed: Sequence[str]) -> None:
        self._entries = cache(_entries)
        sample = [_portable(path) for path in listed[:: max(1, len(listed) // _TRIED)] if path]
        folder = folder.absolute()
        foreign = next((path for path in sample if _ABSOLUTE.match(path)), "")
        prefixes = ["", *(foreign[: slash.end()] for slash in re.finditer("/+", foreign)), f"{folder.name}/"]
        starts = [(base, prefix) for prefix in prefixes for base in (folder, folder / Path(table_name).stem)]

        def finds_any(start: tuple[Path, str]) -> bool:
            self._base, self._prefix = start
            return any(is_file(self.locate(path)[1]) for path in sample)

        self._base, self._prefix = next(filter(finds_any, [*starts, (folder / "images", "")]), starts[0])
        self.warnings = []
        if (self._base, self._prefix) != starts[0]:
            example = next(path for path in sample if is_file(self.locate(path)[1]))
            self.warnings.append(
                f"{table_name}: its images are not where it says. '{example}' is taken to be "
                f"{self.locate(example)[1]}, and the others likewise."
            )

    def locate(self, listed: str) -> tuple[str, Path]:
        """Return the path relative to the site, which is the row's id, and the file, which may not exist."""
        name = _portable(listed)
        if name[: len(self._prefix)].casefold() == self._prefix.casefold():
            name = name[len(self._prefix) :]
        path = self._base / name
        if not is_file(path):
            path = self._spelt_otherwise(path)
        inside = path.is_relative_to(self._base)
        return tidy(path.relative_to(self._base).as_posix() if inside else name), path

    def _spelt_otherwise(self, wanted: Path) -> Path:
        """Windows disregards case, macOS the normal form, and many lists the suffix."""
        path = Path(wanted.anchor)
        for part in wanted.parts[1:]:
            alike = self._entries(path).get(tidy(part).casefold(), [])
            exact = [name for name in alike if tidy(name) == tidy(part)] or alike
            path /= exact[0] if len(exact) == 1 else part
        return path


def is_file(path: Path | None) -> bool:
    """Return whether the path is a file's. Unlike `Path.is_file`, this does not raise for a name that is too long."""
    return path is not None and os.path.isfile(path)  # noqa: PTH113


def _portable(path: str) -> str:
    return path.strip().strip('"').replace("\\", "/")


def _entries(folder: Path) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    try:
        for path in folder.iterdir():
            for name in (path.name, path.stem) if has_image_suffix(path.name) else (path.name,):
                entries.setdefault(tidy(name).casefold(), []).append(path.name)
    except (OSError, ValueError):
        return {}
    return entries
