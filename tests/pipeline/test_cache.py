"""The cache's limit, its order of eviction, and `fedgeom cache`."""

import os
import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from helpers import cli
from pictures import picture

import fedgeom
from fedgeom.models.encoders import Encoder
from fedgeom.models.preprocessing import Preprocessing
from fedgeom.pipeline.cache import contents, size_limit, trim
from fedgeom.pipeline.featurizers.embedding_cache import EmbeddingCache

STEPS = Preprocessing(resize=8, crop=[8, 8], crop_rounding="down", filter="bicubic", mean=[0], std=[1])
FIRST, SECOND = (Encoder(digest, STEPS, digest, None) for digest in ("first", "second"))


def opened(encoder):
    return closing(EmbeddingCache(EmbeddingCache.path_for(encoder), pytest.fail))


def fill(encoder, images):
    """Each image takes about 40 kB."""
    with opened(encoder) as cache:
        for image in images:
            cache.add(encoder, {(bytes([image]), 0): np.ones(10_000)}, {bytes([image, 0]): bytes([image])})


def kept(encoder):
    with opened(encoder) as cache:
        return [image for image in range(100) if cache.embedding(bytes([image]), 0, False) is not None]


def size():
    return sum(file.size for file in contents())


def test_the_least_recently_used_go_first_whichever_file_they_are_in(empty_cache, monkeypatch):
    stage = empty_cache / "stages-2/abc"
    stage.parent.mkdir(parents=True)
    stage.write_bytes(bytes(100_000))
    os.utime(stage, (1, 1))
    fill(FIRST, range(20))
    fill(SECOND, range(20))
    with opened(FIRST) as cache:
        cache.mark_used(bytes([image]) for image in range(5))
    assert trim() == 0

    monkeypatch.setenv("FEDGEOM_CACHE_LIMIT", "1MB")
    trim()
    assert 800_000 < size() <= 1_000_000
    assert (stage.exists(), kept(FIRST)) == (False, [0, 1, 2, 3, 4])
    assert kept(SECOND) == list(range(20 - len(kept(SECOND)), 20))


def test_a_file_of_the_first_release_is_read_and_shrinks_too(empty_cache, monkeypatch):
    fill(FIRST, range(20))
    with closing(sqlite3.connect(EmbeddingCache.path_for(FIRST))) as database:
        database.executescript("DROP TABLE uses; DROP TABLE about; PRAGMA auto_vacuum = NONE; VACUUM;")
    assert (len(kept(FIRST)), contents()[0].content) == (20, "An unnamed encoder")
    fill(FIRST, [50])
    monkeypatch.setenv("FEDGEOM_CACHE_LIMIT", "400 kB")
    trim()
    assert (size() <= 400_000, 50 in kept(FIRST)) == (True, True)


def test_embedding_keeps_to_the_limit_and_renews_what_it_finds(tmp_path, encoder, empty_cache, monkeypatch, capsys):
    def embed():
        fedgeom.embed([picture(seed=seed) for seed in range(3)], out=tmp_path / "e.parquet", encoder=encoder)
        return capsys.readouterr().err

    embed()
    fill(FIRST, range(20))
    monkeypatch.setenv("FEDGEOM_CACHE_LIMIT", "500kB")
    assert "evicted" in embed()
    assert (size() <= 500_000, "encoded 0 new images" in embed()) == (True, True)


@pytest.mark.parametrize("text", ["1,5GB", "-1", "lots", "5 bananas"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, text):
    monkeypatch.setenv("FEDGEOM_CACHE_LIMIT", text)
    with pytest.raises(fedgeom.InputError, match="FEDGEOM_CACHE_LIMIT"):
        size_limit()


def test_the_command_lists_and_clears_only_our_files(empty_cache):
    fill(FIRST, range(3))
    (empty_cache / "notes.txt").write_text("Mine.")
    EmbeddingCache.path_for(SECOND).write_bytes(b"not a database" * 100)
    listed = cli("cache").stdout
    assert re.search(r"first \(weights first, cropped to 8 pixels\) +3 +1\d\d\.\d KB", listed)
    assert "damaged" in listed
    assert "Its limit is 10.0 GB" in listed
    cli("cache", "--clear")
    assert [path.name for path in empty_cache.rglob("*") if path.is_file()] == ["notes.txt"]
