"""Versioned records, kept in memory and written to a folder on demand.

The coordinator's checkpoint has one store, and each site has one for its memories and handouts.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from fedgeom.core.record import Record, decode, encode, seal
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import write_bytes

Versions: TypeAlias = dict[str, int]
"""Which version of each named record belongs to one moment of a run."""


class Deduplicator:
    """Lets the stores of one process hold a record once where it is the same in all, as a handed-out model is."""

    def __init__(self) -> None:
        self._written: dict[str, tuple[bytes, Path]] = {}
        self._decoded: dict[str, tuple[bytes, Record]] = {}

    def write(self, name: str, path: Path, content: bytes) -> None:
        """Write the file, as a hard link if the last one written under this record's name has the same content."""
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
        """Return the file's record, which is the same object as last time if the content under this name is equal."""
        content = path.read_bytes()
        digest = hashlib.sha256(content).digest()
        if name not in self._decoded or self._decoded[name][0] != digest:
            self._decoded[name] = digest, decode(content)
        return self._decoded[name][1]


class Store:
    """Named records with version numbers, in one folder.

    A new version never replaces an old one on disk, so whoever holds a `Versions` can go back to it until it is pruned.
    A store without a folder keeps its records in memory, and cannot be saved.
    """

    def __init__(self, folder: Path | None, deduplicator: Deduplicator | None = None) -> None:
        self._folder, self._deduplicator = folder, deduplicator or Deduplicator()
        self._records: dict[tuple[str, int], Record] = {}
        self._unsaved: set[tuple[str, int]] = set()

    def put(self, name: str, version: int, record: Record) -> None:
        """Add a version of a record. It stays in memory until `save`."""
        self._records[name, version] = seal(record)
        self._unsaved.add((name, version))

    def checkout(self, versions: Versions) -> dict[str, Record]:
        """Return the records at `versions` by name. Other versions leave memory, since the run has moved past them."""
        self._records = {
            entry: self._records[entry] if entry in self._records else self._read(*entry) for entry in versions.items()
        }
        self._unsaved &= self._records.keys()
        return {name: record for (name, _), record in self._records.items()}

    def save(self, versions: Versions) -> None:
        """Write those of `versions` that are not on disk yet."""
        for entry in self._unsaved & set(versions.items()):
            self._deduplicator.write(entry[0], self._path(*entry), encode(self._records[entry]))
            self._unsaved.remove(entry)

    def release(self, versions: Versions) -> None:
        """Write these versions to disk, and drop every record from memory. Without a folder, do nothing."""
        if self._folder is not None:
            self.save(versions)
            self._records, self._unsaved = {}, set()

    def prune(self, versions: Versions) -> None:
        """Delete every file in the folder other than those of `versions`."""
        assert self._folder is not None
        wanted = {self._path(*entry) for entry in versions.items()}
        for path in set(self._folder.glob("*")) - wanted:
            path.unlink()

    def _path(self, name: str, version: int) -> Path:
        """Return the file of one version of a record."""
        assert self._folder is not None
        return self._folder / f"{name}.{version}.safetensors"

    def _read(self, name: str, version: int) -> Record:
        """Read one version from disk. A missing or damaged file raises an `InputError` that names it."""
        path = self._path(name, version)
        try:
            return self._deduplicator.read(name, path)
        except (FileNotFoundError, KeyError, ValueError):
            raise InputError(
                f"The checkpoint file {path} is missing or damaged. Pass --overwrite to start again."
            ) from None
