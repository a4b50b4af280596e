import os
import shutil
from pathlib import Path

import pytest
from browser import watched_page
from hypothesis import settings

from fedgeom import InputError
from fedgeom.models.encoder_files import locate
from fedgeom.models.encoders import DEFAULT_ENCODER

# Tests run in parallel, and bit equality needs the same threads here as in the commands that they start.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def lacking(reason):
    (pytest.fail if os.environ.get("FEDGEOM_REQUIRE_DATA") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def default_encoder():
    try:
        locate(DEFAULT_ENCODER)
    except InputError as error:
        lacking(str(error))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("FEDGEOM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        lacking("needs the real data sets: set FEDGEOM_DATA to a folder built as docs/results.md says")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FEDGEOM_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["FEDGEOM_DATASETS"] = str(tmp_path_factory.mktemp("datasets"))


@pytest.fixture
def tmp_path(tmp_path):
    """A table's images are also looked for in neighbouring folders, which must not be those of other tests."""
    (folder := tmp_path / "work").mkdir()
    return folder


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDGEOM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A tiny network with random weights, which tells colours apart and little else."""
    from pictures import save_tiny_encoder

    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"), "resnet")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """A tiny CLIP with random weights, whose embeddings are as wide as `blobs`."""
    from pictures import save_tiny_encoder

    return save_tiny_encoder(tmp_path_factory.mktemp("clip"), "clip")


@pytest.fixture(scope="session")
def sentence_encoder(tmp_path_factory):
    """A tiny BERT with random weights, which knows the words of `texts.tickets`."""
    from texts import save_sentence_encoder

    return save_sentence_encoder(tmp_path_factory.mktemp("sentences"))


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        lacking("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(chromium):
    with watched_page(chromium) as own:
        yield own


@pytest.fixture(scope="session")
def nginx():
    from fedgeom.deployment.coordinator.servers import find_nginx

    try:
        find_nginx()
    except InputError as error:
        lacking(str(error))
