"""Lists the files in a folder or an archive by their relative names, for the readers.

Names are plain strings with forward slashes, because a `Path` for each of 100,000 files would cost seconds.
"""

from __future__ import annotations

import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from fedgeom.data import limits
from fedgeom.data.images.files import has_image_suffix, starts_like_an_image
from fedgeom.data.names import tidy
from fedgeom.utils.errors import InputError

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
_ARCHIVE = re.compile(r"(?i)\.(zip|tgz|tar(\.(gz|bz2|xz))?)$")
_ENCRYPTED, _UTF8 = 0x1, 0x800
_UNPACK = "Unpack the archive yourself, and give the folder."


class FileTree:
    """The files at any depth under the folder `root`, in order of name. Hidden files are left out."""

    is_archive = False

    def __init__(self, root: Path, names: Iterable[str]) -> None:
        self.root = root
        self.names = sorted(names, key=lambda name: (tidy(name), name))
        self._absolute = root.absolute()

    def is_image(self, name: str) -> bool:
        """Return whether a file is an image, by its suffix or else by its first bytes."""
        return has_image_suffix(name) or starts_like_an_image(self._absolute / name)

    def file(self, name: str) -> Path:
        """Return a path from which the file can be opened."""
        return self.root / name

    def read(self, names: Iterable[str | None]) -> Iterator[Path | bytes | None]:
        """Yield each of these images as `decode` takes it, and None for None."""
        return (self._absolute / name if name else None for name in names)


class ZipTree(FileTree):
    """The files in a zip archive. Its images are read from the archive itself, and never unpacked to disk."""

    is_archive = True

    def __init__(self, root: Path) -> None:
        try:
            with zipfile.ZipFile(root) as archive:
                members = {_member_name(member): member for member in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise InputError(f"{root} cannot be read as a zip archive ({error}). Copy it again.") from None
        if any(member.flag_bits & _ENCRYPTED for member in members.values()):
            raise InputError(f"{root} needs a password. Unpack it, and give the folder.")
        self._members = {name: member for name, member in members.items() if all(map(_is_content, name.split("/")))}
        super().__init__(root, self._members)

    def is_image(self, name: str) -> bool:
        return has_image_suffix(name)

    def file(self, name: str) -> Path:
        """Unpack one file into a temporary folder, which lasts as long as the process."""
        member, subject = self._members[name], str(self.root / name)
        limits.require_within(member.file_size, limits.ARCHIVE_BYTES, subject, "bytes", _UNPACK)
        path = Path(tempfile.mkdtemp(dir=_scratch().name), name.rpartition("/")[2])
        try:
            with zipfile.ZipFile(self._absolute) as archive, archive.open(member) as packed, path.open("wb") as file:
                shutil.copyfileobj(packed, file)
        except Exception as error:  # Each kind of compression raises its own errors.
            raise InputError(f"{subject} cannot be unpacked ({error}). {_UNPACK}") from None
        return path

    def read(self, names: Iterable[str | None]) -> Iterator[bytes | None]:
        with zipfile.ZipFile(self._absolute) as archive:
            yield from (_content(archive, self._members[name]) if name else None for name in names)


class TarTree(FileTree):
    """The files in a tar archive. It can only be read in order, so it is unpacked into a temporary folder."""

    is_archive = True

    def __init__(self, root: Path) -> None:
        folder, size = Path(tempfile.mkdtemp(dir=_scratch().name)), 0
        try:
            with tarfile.open(root) as archive:
                for member in archive:
                    parts = [part for part in member.name.split("/") if part not in ("", ".")]
                    # Links are left out, and so is any path with "..", which counts as hidden.
                    is_safe = all(_is_content(part) and Path(part).name == part for part in parts)
                    if member.isfile() and is_safe and (packed := archive.extractfile(member)):
                        size += member.size
                        limits.require_within(size, limits.ARCHIVE_BYTES, str(root), "bytes or more", _UNPACK)
                        folder.joinpath(*parts[:-1]).mkdir(parents=True, exist_ok=True)
                        with folder.joinpath(*parts).open("wb") as file:
                            shutil.copyfileobj(packed, file)
        except InputError:
            raise
        except Exception as error:  # Each kind of compression raises its own errors.
            raise InputError(f"{root} cannot be unpacked ({str(error).splitlines()[0]}). {_UNPACK}") from None
        super().__init__(root, walk(folder))
        self._absolute = folder

    def file(self, name: str) -> Path:
        return self._absolute / name


def is_tree(path: Path) -> bool:
    """Return whether a path is a folder, or a zip or tar archive."""
    return path.is_dir() or (bool(_ARCHIVE.search(path.name)) and path.is_file())


def open_tree(path: Path) -> FileTree:
    """List a folder or an archive. A subfolder that cannot be read raises an `InputError`."""
    if path.is_dir():
        return FileTree(path, walk(path))
    return ZipTree(path) if path.suffix.lower() == ".zip" else TarTree(path)


def walk(root: Path, most: int | None = None) -> list[str]:
    """Return the names of the files under `root`. Links are followed, unless they lead back to where we have been.

    With `most`, this is a search of surroundings that may be vast: it goes level by level, ends after about so many
    entries, and passes over folders that cannot be read.
    """
    home = os.path.realpath(root)
    seen, waiting, names = {home}, deque([("", home)]), list[str]()
    while waiting and (most is None or len(names) + len(seen) < most):
        prefix, real = waiting.popleft()
        try:
            with os.scandir(real) as found:
                entries = sorted((entry for entry in found if _is_content(entry.name)), key=lambda entry: entry.name)
        except OSError as error:
            if most is None:
                raise InputError(f"{root / prefix} cannot be read: {error.strerror}.") from None
            continue
        folders = []
        for entry in entries:
            if not _is_folder(entry):
                names.append(prefix + entry.name)
            elif (target := _target(entry, home)) and target not in seen:
                seen.add(target)
                folders.append((f"{prefix}{entry.name}/", target))
        waiting.extend(folders) if most else waiting.extendleft(reversed(folders))
    return names


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # A link may lead to itself.
        return entry.is_dir()
    return False


def _target(folder: os.DirEntry[str], home: str) -> str | None:
    """Return a folder's real path, or None for a link that leads into `home` or above it."""
    if not folder.is_symlink():
        return folder.path
    real = Path(folder.path).resolve()
    return None if real.is_relative_to(home) or Path(home).is_relative_to(real) else str(real)


def _is_content(name: str) -> bool:
    return bool(name) and not name.startswith(".") and name.casefold() not in _CLUTTER


def _member_name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and Windows PowerShell writes backslashes."""
    name = member.filename
    if not member.flag_bits & _UTF8:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


def _content(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """A member that is damaged or too large comes out empty, and is then skipped like any broken image."""
    with suppress(Exception):
        if member.file_size <= limits.IMAGE_BYTES:
            return archive.read(member)
    return b""


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="fedgeom-")
