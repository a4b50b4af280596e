"""The cache in which `EncoderFeaturizer` keeps embeddings by the content of their image.

Each encoder and preprocessing has one SQLite file, which survives a kill and can be shared between processes. A cache
that cannot be used costs only time: it is reported and then ignored.
"""

from __future__ import annotations

import sqlite3
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fedgeom.utils.files import cache_folder
from fedgeom.utils.lazy import np

FORMAT = 2
"""Raise it whenever decoding or the second view changes what an image's embedding would be."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS files (file BLOB PRIMARY KEY, image BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS embeddings (image BLOB, view INT, vector BLOB, crc INT, PRIMARY KEY (image, view));
"""


class EmbeddingCache:
    """One encoder's embeddings. Throughout, `file` is a hash of a file's bytes, and `image` one of its pixels."""

    def __init__(self, encoder_key: str, warn: Callable[[str], None]) -> None:
        self._path = cache_folder() / f"embeddings-{FORMAT}" / f"{encoder_key}.sqlite"
        self._warn = warn
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._database = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
            self._database.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def image_in(self, file: bytes) -> bytes | None:
        """Return the hash of the image in this file if it is known, which saves decoding the file."""
        rows = self._execute("SELECT image FROM files WHERE file = ?", [file])
        return rows[0][0] if rows else None

    def embedding(self, image: bytes, view: int) -> np.ndarray | None:
        """Return the embedding of this view of the image, or None if it is absent or damaged."""
        rows = self._execute("SELECT vector, crc FROM embeddings WHERE image = ? AND view = ?", [image, view])
        intact = rows and isinstance(rows[0][0], bytes) and zlib.crc32(rows[0][0]) == rows[0][1]
        return np.frombuffer(rows[0][0], "<f4") if intact else None

    def add(self, embeddings: Mapping[tuple[bytes, int], np.ndarray], files: Mapping[bytes, bytes]) -> None:
        """Store `embeddings` by image and view, and the image in each of `files`, in one transaction."""
        vectors = {key: vector.astype("<f4").tobytes() for key, vector in embeddings.items()}
        rows = [(*key, vector, zlib.crc32(vector)) for key, vector in vectors.items()]
        with self._lock:
            try:
                if database := self._database:
                    with database:
                        database.executemany("REPLACE INTO embeddings VALUES (?, ?, ?, ?)", rows)
                        database.executemany("REPLACE INTO files VALUES (?, ?)", files.items())
            except sqlite3.Error as error:
                self._give_up(error)

    def close(self) -> None:
        """Close the file. Later calls find nothing and store nothing."""
        if self._database:
            self._database.close()
        self._database = None

    def _execute(self, query: str, values: Sequence[Any]) -> list[Any]:
        with self._lock:
            try:
                return self._database.execute(query, values).fetchall() if self._database else []
            except sqlite3.Error as error:
                self._give_up(error)
                return []

    def _give_up(self, error: Exception) -> None:
        self.close()
        self._warn(
            f"The cache {self._path} cannot be used ({error}), so images are embedded afresh. "
            "Delete that file, or set FEDGEOM_CACHE to another folder."
        )
