"""Versioned records, kept in memory and written to a folder on demand."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from fedgeom.core.record import Record, decode, encode, seal
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import write_bytes

Versions: TypeAlias = dict[str, int]
"""Which version of each named record belongs to one moment of a run."""


class Copies:
    """Lets the stores of one process hold a record once where it is the same in all, as a handed-out model is."""

    def __init__(self) -> None:
        self._written: dict[str, tuple[bytes, Path]] = {}
        self._decoded: dict[str, tuple[bytes, Record]] = {}

    def write(self, name: str, path: Path, content: bytes) -> None:
        digest = hashlib.sha256(content).digest()
        known, copy = self._written.get(name, (None, path))
        if known == digest:
            with suppress(OSError):  # The copy may be gone, or the disk may have no hard links.
                path.parent.mkdir(parents=True, exist_ok=True)
                path.hardlink_to(copy)
                return
        write_bytes(path, content)
        self._written[name] = digest, path

    def read(self, name: str, path: Path) -> Record:
        content = path.read_bytes()
        digest = hashlib.sha256(content).digest()
        if name not in self._decoded or self._decoded[name][0] != digest:
            self._decoded[name] = digest, decode(content)
        return self._decoded[name][1]


class Store:
    """A new version never replaces an old one on disk, so whoever holds `Versions` can go back to them."""

    def __init__(self, folder: Path, copies: Copies | None = None) -> None:
        self._folder, self._copies = folder, copies or Copies()
        self._records: dict[tuple[str, int], Record] = {}
        self._unsaved: set[tuple[str, int]] = set()

    def put(self, name: str, version: int, record: Record) -> None:
        self._records[name, version] = seal(record)
        self._unsaved.add((name, version))

    def checkout(self, versions: Versions) -> dict[str, Record]:
        """The records at `versions`. Other versions leave memory, as the run has moved past them."""
        self._records = {
            entry: self._records[entry] if entry in self._records else self._read(*entry) for entry in versions.items()
        }
        self._unsaved &= self._records.keys()
        return {name: record for (name, _), record in self._records.items()}

    def save(self, versions: Versions) -> None:
        for entry in self._unsaved & set(versions.items()):
            self._copies.write(entry[0], self._path(*entry), encode(self._records[entry]))
            self._unsaved.remove(entry)

    def release(self, versions: Versions) -> None:
        """Move these versions to disk, and forget all others."""
        self.save(versions)
        self._records, self._unsaved = {}, set()

    def prune(self, versions: Versions) -> None:
        wanted = {self._path(*entry) for entry in versions.items()}
        for path in set(self._folder.glob("*")) - wanted:
            path.unlink()

    def _path(self, name: str, version: int) -> Path:
        return self._folder / f"{name}.{version}.safetensors"

    def _read(self, name: str, version: int) -> Record:
        path = self._path(name, version)
        try:
            return self._copies.read(name, path)
        except (FileNotFoundError, KeyError, ValueError):
            raise InputError(
                f"The checkpoint file {path} is missing or damaged. Pass --overwrite to start again."
            ) from None
