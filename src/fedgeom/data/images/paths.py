"""Follows the image paths that a table gives, even if the table was written on another system.

`readers/layout/pictures.py` tries this first, and searches the table's surroundings only if it finds too little.
"""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from fedgeom.data.images.files import split_suffix
from fedgeom.data.names import tidy
from fedgeom.utils.errors import InputError

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_TRIED = 50
_DEEPEST = 100


class ImagePaths:
    """Locates the files of one table. Where its paths start is settled once, so that no row finds a namesake."""

    def __init__(self, folder: Path, table_name: str, listed: Sequence[str], suffix: str | None = None) -> None:
        """`suffix` chooses between files that differ only in it, for paths that have none."""
        self._entries, self._respelt = cache(_entries), cache(self._spelt_otherwise)
        self._table_name, self._suffix = table_name, suffix
        sample = [portable(path) for path in listed[:: max(1, len(listed) // _TRIED)] if path]
        folder = folder.absolute()
        foreign = next((path for path in sample if _ABSOLUTE.match(path)), "")
        prefixes = ["", *(foreign[: slash.end()] for slash in re.finditer("/+", foreign)), f"{folder.name}/"]
        starts = [(base, prefix) for prefix in prefixes for base in (folder, folder / Path(table_name).stem)]

        def finds_any(start: tuple[Path, str]) -> bool:
            self.base, self._prefix = start
            return any(self.locate(path)[1] for path in sample)

        self.base, self._prefix = next(filter(finds_any, [*starts, (folder / "images", "")]), starts[0])
        self.is_elsewhere = (self.base, self._prefix) != starts[0]

    def locate(self, listed: str) -> tuple[str, str | None]:
        """Return the path relative to the site, which is the row's id, and the file, or None if there is none."""
        name, base = portable(listed), os.fspath(self.base).rstrip(os.sep) + os.sep
        if name[: len(self._prefix)].casefold() == self._prefix.casefold():
            name = name[len(self._prefix) :]
        is_plain = not _ABSOLUTE.match(name) and not {"", "."} & set(name.split("/"))
        path = base + name.replace("/", os.sep) if is_plain else os.fspath(self.base / name)
        exists = os.path.isfile(path) or os.path.isfile(path := self._spelt_otherwise(path))  # noqa: PTH113
        inside = path[len(base) :].replace(os.sep, "/") if path.startswith(base) else name
        return tidy(inside), path if exists else None

    def _spelt_otherwise(self, path: str) -> str:
        """Windows disregards case, macOS the normal form, and many lists the suffix."""
        folder, part = os.path.split(path)
        if not part or path.count(os.sep) > _DEEPEST:
            return path
        folder = self._respelt(folder)
        alike = self._entries(folder).get(tidy(part).casefold(), [])
        exact = [name for name in alike if tidy(name) == tidy(part)] or with_suffix(alike, self._suffix)
        if len({split_suffix(name)[1] for name in exact} - {""}) > 1:
            raise several_files(self._table_name, part, [f"{folder}{os.sep}{name}" for name in sorted(exact)])
        return os.path.join(folder, exact[0] if len(exact) == 1 else part)  # noqa: PTH118


def portable(path: str) -> str:
    """Return a path as a table has it, without quotes and with forward slashes."""
    return path.strip().strip('"').replace("\\", "/")


def with_suffix(names: list[str], suffix: str | None) -> list[str]:
    """Return those of the names that have this suffix, or all of them if none has."""
    return [name for name in names if suffix and split_suffix(name)[1] == suffix.lstrip(".").lower()] or names


def several_files(origin: str, listed: str, files: Sequence[str]) -> InputError:
    """Return the error for a row that could mean any of these files, with the setting that chooses each of two."""
    first, second = files[:2]
    settings = [f"data.image_suffix={split_suffix(file)[1]}" for file in (first, second)]
    if Path(first).parent != Path(second).parent:
        settings = [f"data.image_folder={Path(file).parent}" for file in (first, second)]
    return InputError(
        f"{origin}: '{listed}' could be either of two files, {first} or {second}. Choose with --set {settings[0]} or "
        f"--set {settings[1]}, or give whole paths in the table."
    )


def _entries(folder: str) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    try:
        for name in os.listdir(folder):  # noqa: PTH208
            for spelling in {name, split_suffix(name)[0]}:
                entries.setdefault(tidy(spelling).casefold(), []).append(name)
    except (OSError, ValueError):
        return {}
    return entries
