"""Atomic writing, and reading JSON that states its format's version. Every stored format goes through these."""

import glob
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from fedgeom.utils.errors import FedgeomError, InputError

_PARTIAL_SUFFIX = ".fedgeom-partial"


class DamagedError(InputError):
    """A file that should be one of fedgeom's cannot be read as such."""


@contextmanager
def replacing(path: Path, secret: bool = False) -> Iterator[BinaryIO]:
    """Open a file to write, which replaces `path` only once it is complete. Only its owner can read a `secret`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if secret:
        remove_partial_copies(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}{_PARTIAL_SUFFIX}")
    try:
        partial.touch(0o600 if secret else 0o666)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not partial.exists():
            raise FedgeomError(f"Another process has begun to write {path}, so this one has stopped.")
        partial.replace(path)
    except OSError as error:
        if error.errno and str(error.filename or partial) == str(partial):
            error.filename, error.filename2 = str(path), None  # The partial file's name would mean nothing to a user.
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_copies(path: Path) -> None:
    """Remove any unfinished files that a killed process left while writing `path`."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*{_PARTIAL_SUFFIX}"):
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, secret: bool = False) -> None:
    """Write a file atomically. Only its owner can read a `secret`."""
    with replacing(path, secret) as file:
        file.write(content)


def write_json(path: Path, content: dict[str, Any], indent: int | None = 2, secret: bool = False) -> None:
    """Write JSON atomically. A number that is not finite raises a `ValueError`."""
    write_bytes(path, (json.dumps(content, indent=indent, allow_nan=False) + "\n").encode(), secret)


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read one of fedgeom's JSON files. It is refused if it is damaged or its `format` is over `newest_format`."""
    return parse_versioned(path.read_bytes(), path, newest_format)


def parse_versioned(text: bytes, path: Path, newest_format: int) -> dict[str, Any]:
    """Do what `read_json` does, for text that has already been read. `path` only names it in an error."""
    try:
        content = json.loads(text)
        newer = content["format"] > newest_format
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamagedError(
            f"{path} is damaged, or was not written by fedgeom. Restore it, or create it again elsewhere."
        ) from None
    if newer:
        raise InputError(
            f"{path} has format {content['format']}, and this fedgeom reads up to {newest_format}. Upgrade fedgeom."
        )
    return content


def cache_folder() -> Path:
    """Return the folder for results that can be computed again. `FEDGEOM_CACHE` overrides it."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("FEDGEOM_CACHE") or user_cache_path("fedgeom", appauthor=False))


def require_writable(path: Path) -> None:
    """Refuse an output that could never be written, before the long work that leads to it."""
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise InputError(f"{path} cannot be written: {nearest} is read-only, or not a folder. Change --out.")
