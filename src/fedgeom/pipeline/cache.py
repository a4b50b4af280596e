"""The cache folder as a whole: what it holds, its size limit, and clearing it. `fedgeom cache` is its command.

It holds embeddings, of which each image can be evicted alone, and the results of stages, each of which is one file.
"""

import os
import re
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ByteSize, TypeAdapter, ValidationError

from fedgeom.pipeline.featurizers.embedding_cache import EmbeddingCache
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import cache_folder

DEFAULT_LIMIT = "10GB"
_LOW_WATER = 0.9
"""Eviction goes down to this share of the limit, so that it is not needed again at once."""
_EMBEDDINGS, _STAGES, _DESCRIPTIONS = "embeddings-[0-9]*/*.sqlite", "stages-[0-9]*/[0-9a-f]*", "encoders/*.json"


class CachedFile(NamedTuple):
    """One file of the cache."""

    path: Path
    content: str
    """What it holds, in words."""
    size: int
    """In bytes."""
    last_uses: list[float]
    """When each of its images was last used, in seconds since 1970. Any other file has one time."""
    holds_images: bool


def size_limit() -> int:
    """Return the cache's limit in bytes, which `FEDGEOM_CACHE_LIMIT` sets."""
    text = os.environ.get("FEDGEOM_CACHE_LIMIT") or DEFAULT_LIMIT
    if re.fullmatch(r"[\d.]+ ?[a-zA-Z]*", text):  # pydantic alone would read 1,5GB as one byte.
        with suppress(ValidationError):
            return TypeAdapter(ByteSize).validate_python(text)
    raise InputError(f"FEDGEOM_CACHE_LIMIT is '{text}'. Set it to a size such as 500MB or 1.5GB.")


def contents() -> list[CachedFile]:
    """Return the cache's files, the most recently used first."""
    files = []
    for path, status in _files().items():
        stage = CachedFile(path, "A trained stage", status.st_size, [status.st_mtime], holds_images=False)
        files.append(_with_images(stage) if path.suffix == ".sqlite" else stage)
    return sorted(files, key=lambda file: -max(file.last_uses))


def trim() -> int:
    """Evict what was used least recently if the cache is over its limit, and return the number of entries evicted."""
    limit = size_limit()
    if (size := sum(status.st_size for status in _files().values())) <= limit:
        return 0
    files, evicted = contents(), Counter[int]()
    excess = size - _LOW_WATER * limit
    for _, number in sorted((used, number) for number, file in enumerate(files) for used in file.last_uses):
        if excess <= 0:
            break
        evicted[number] += 1
        excess -= files[number].size / len(files[number].last_uses)
    for number, count in evicted.items():
        if count == len(files[number].last_uses):
            with suppress(OSError):
                files[number].path.unlink()
        else:
            with closing(EmbeddingCache(files[number].path, lambda warning: None)) as cache:
                cache.evict(count)
    return evicted.total()


def clear() -> int:
    """Remove all that fedgeom keeps in the cache folder and nothing else, and return the number of bytes freed."""
    freed = sum(status.st_size for status in _files().values())
    for pattern in (_EMBEDDINGS, f"{_EMBEDDINGS}-journal", _STAGES, _DESCRIPTIONS):
        for path in cache_folder().glob(pattern):
            path.unlink(missing_ok=True)
    return freed


def _files() -> dict[Path, os.stat_result]:
    files = {}
    for path in [*cache_folder().glob(_EMBEDDINGS), *cache_folder().glob(_STAGES)]:
        with suppress(OSError):  # Another process may have evicted it.
            files[path] = path.stat()
    return files


def _with_images(file: CachedFile) -> CachedFile:
    with closing(EmbeddingCache(file.path, lambda warning: None)) as cache:
        name, uses = cache.encoder_name(), cache.last_uses()
    if not uses:
        return file._replace(content="An empty or damaged file of embeddings")
    return file._replace(content=name or "An unnamed encoder", last_uses=uses, holds_images=True)
