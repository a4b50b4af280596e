"""The cache in which `EncoderFeaturizer` keeps embeddings by the content of their image or text.

Each encoder and preprocessing has one SQLite file, which survives a kill and can be shared between processes. A cache
that cannot be used costs only time: it is reported and then ignored. `pipeline/cache.py` limits their size.
"""

from __future__ import annotations

import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedgeom.models.encoders import Encoder
from fedgeom.utils.files import cache_folder
from fedgeom.utils.lazy import np

FORMAT = 2
"""Raise it whenever decoding, the second view or the choice of layers changes what an image's embedding would be."""

_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS files (file BLOB PRIMARY KEY, image BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS embeddings (image BLOB, view INT, vector BLOB, crc INT, PRIMARY KEY (image, view));
CREATE TABLE IF NOT EXISTS uses (image BLOB PRIMARY KEY, time REAL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS about (key TEXT PRIMARY KEY, value TEXT);
"""
_LAYERS = 2
"""The inner layers of view v are stored as view v + 2, so that the pooled output can be read without them."""
_USES = "SELECT DISTINCT image, coalesce(time, 0) AS used FROM embeddings LEFT JOIN uses USING (image)"


class EmbeddingCache:
    """One encoder's embeddings. Throughout, `file` is a hash of a file's bytes, and `image` one of its pixels.

    A sentence encoder passes the hash of a text as `image`.
    """

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._path, self._warn = path, warn
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._database = sqlite3.connect(path, timeout=60, check_same_thread=False)
            self._database.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    @staticmethod
    def path_for(encoder: Encoder) -> Path:
        """Return the file that holds this encoder's embeddings."""
        return cache_folder() / f"embeddings-{FORMAT}" / f"{encoder.key}.sqlite"

    def image_in(self, file: bytes) -> bytes | None:
        """Return the hash of the image in this file if it is known, which saves decoding the file."""
        rows = self._execute("SELECT image FROM files WHERE file = ?", [file])
        return rows[0][0] if rows else None

    def embedding(self, image: bytes, view: int, with_layers: bool) -> np.ndarray | None:
        """Return the embedding of this view of the image, or None if any of it is absent or damaged."""
        query = "SELECT vector, crc FROM embeddings WHERE image = ? AND view IN (?, ?) ORDER BY view"
        rows = self._execute(query, [image, view, view + _LAYERS * with_layers])
        parts = [vector for vector, crc in rows if isinstance(vector, bytes) and zlib.crc32(vector) == crc]
        return np.frombuffer(b"".join(parts), "<f4") if len(parts) == 1 + with_layers else None

    def add(
        self, encoder: Encoder, embeddings: Mapping[tuple[bytes, int], np.ndarray], files: Mapping[bytes, bytes]
    ) -> None:
        """Store the encoder's `embeddings` by image and view, and the image in each of `files`, in one transaction."""
        rows = [
            (image, view + _LAYERS * number, content := part.tobytes(), zlib.crc32(content))
            for (image, view), vector in embeddings.items()
            for number, part in enumerate(np.split(vector.astype("<f4"), encoder.widths[:1]))
        ]
        with self._transaction() as write:
            write("REPLACE INTO embeddings VALUES (?, ?, ?, ?)", rows)
            write("REPLACE INTO files VALUES (?, ?)", files.items())
            write("REPLACE INTO uses VALUES (?, ?)", [(image, time.time()) for image, _ in embeddings])
            write("INSERT OR IGNORE INTO about VALUES ('encoder', ?)", [(str(encoder),)])

    def mark_used(self, images: Iterable[bytes]) -> None:
        """Make these images the last to be evicted."""
        with self._transaction() as write:
            write("REPLACE INTO uses VALUES (?, ?)", [(image, time.time()) for image in images])

    def encoder_name(self) -> str | None:
        """Return what the encoder was called when it first wrote here."""
        return next((name for (name,) in self._execute("SELECT value FROM about WHERE key = 'encoder'")), None)

    def last_uses(self) -> list[float]:
        """Return the time of each image's last use, or 0 where that was not recorded."""
        return [used for _, used in self._execute(_USES)]

    def evict(self, count: int) -> None:
        """Remove the `count` images that were used least recently, and give their space back to the disk."""
        oldest = [(image,) for image, _ in self._execute(f"{_USES} ORDER BY used LIMIT ?", [count])]
        with self._transaction() as write:
            write("DELETE FROM embeddings WHERE image = ?", oldest)
            write("DELETE FROM uses WHERE image = ?", oldest)
            write("DELETE FROM files WHERE image NOT IN (SELECT image FROM embeddings)", [()])
        if self._execute("PRAGMA auto_vacuum") == [(0,)]:  # A file that was made without it must be rebuilt once.
            self._execute("VACUUM")

    def close(self) -> None:
        """Close the file. Later calls find nothing and store nothing."""
        if self._database:
            self._database.close()
        self._database = None

    def _execute(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._lock:
            try:
                return self._database.execute(query, values).fetchall() if self._database else []
            except sqlite3.Error as error:
                self._give_up(error)
                return []

    @contextmanager
    def _transaction(self) -> Iterator[Callable[[str, Iterable[Any]], object]]:
        """Yield `executemany`, or a function that does nothing if the file cannot be used."""
        with self._lock:
            if self._database is None:
                yield lambda query, rows: None
                return
            try:
                with self._database:
                    yield self._database.executemany
            except sqlite3.Error as error:
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self.close()
        self._warn(
            f"The cache {self._path} cannot be used ({error}), so everything is embedded afresh. "
            "Run `fedgeom cache --clear`, or set FEDGEOM_CACHE to another folder."
        )
