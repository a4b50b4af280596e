"""Stored files that were cut short, altered or written by a later release. Each gets a message, or does no harm."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import fedgeom
from fedgeom.deployment.coordinator.home import Home
from fedgeom.deployment.invitations import Invitation, JoinRequest

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"


def resume(folder, data):
    settings = {"train.rounds": 4, "report.pages": False}
    run = fedgeom.fit({"north": data}, out=folder / "paused", method="fedrg+ggeur", settings=settings, progress=False)
    return run.model.predict_proba(data).tolist()


def read_run(folder, data):
    run = fedgeom.Run(folder / "run")
    fedgeom.fit({"north": data}, out=run.folder, test=data, settings={"decision.threshold": 0.3}, progress=False)
    return run.audit("north"), run.model.predict_proba(data).tolist()


def grow_study(folder, data):
    study = {"methods": ["sce"], "data": {"train": data}, "split": {"sites": 2}, "report": {"pages": False}}
    return fedgeom.run(study, out=folder / "study", progress=False)


USES = {
    "paused/run.json": resume,
    "paused/.checkpoint/**/*.*": resume,
    "run/*.json": read_run,
    "run/model/*": read_run,
    "run/sites/north/audit.csv": read_run,
    "study/study.json": grow_study,
    "study/runs/*/summary.json": grow_study,
    "embeddings.parquet": lambda folder, _: fedgeom.fit([folder / "embeddings.parquet"], out=folder / "new"),
    "deployed/home/sites.json": lambda folder, _: Home(folder / "deployed/home").sites(),
    "deployed/north.invitation": lambda folder, _: Invitation.read(folder / "deployed/north.invitation"),
    "deployed/north.request": lambda folder, _: JoinRequest.read(folder / "deployed/north.request"),
}
FILES = {str(path.relative_to(STORED)): use for pattern, use in USES.items() for path in sorted(STORED.glob(pattern))}
VERSIONED = [name for name in FILES if name.endswith((".json", ".invitation", ".request"))]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


@pytest.fixture
def data():
    return dict(np.load(STORED / "data.npz"))


def assert_refused(name, folder, data, words):
    """And that what was stored still stands, for whoever can mend the file."""
    kept = (".safetensors", "audit.csv", "ledger.json")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.name.endswith(kept)}
    with pytest.raises(fedgeom.InputError, match=words) as caught:
        FILES[name](folder, data)
    assert str((folder / name).parent) in str(caught.value)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_every_pattern_finds_a_file():
    assert all(any(STORED.glob(pattern)) for pattern in USES)


@pytest.mark.parametrize("share", [0, 0.6])
@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_short(folder, data, name, share):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: int(share * len(content))])
    assert_refused(name, folder, data, "damaged|cannot be read|is empty")


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".safetensors")])
def test_one_bit_of_a_tensor(folder, data, name):
    content = bytearray((folder / name).read_bytes())
    header = 8 + int.from_bytes(content[:8], "little")
    content[(header + len(content)) // 2] ^= 1
    (folder / name).write_bytes(content)
    assert_refused(name, folder, data, "damaged")


@pytest.mark.parametrize("name", VERSIONED)
def test_a_newer_format(folder, data, name):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | {"format": 99}))
    assert_refused(name, folder, data, r"has format 99.* Upgrade fedgeom")


def test_one_bit_of_an_embedding(folder, data):
    content = bytearray((path := folder / "embeddings.parquet").read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert_refused("embeddings.parquet", folder, data, "cannot be read")


def test_newer_embeddings(folder, data):
    table = pq.read_table(path := folder / "embeddings.parquet")
    record = json.loads(table.schema.metadata[b"fedgeom"]) | {"format": 99}
    pq.write_table(table.replace_schema_metadata({"fedgeom": json.dumps(record)}), path)
    assert_refused("embeddings.parquet", folder, data, r"has format 99.* Upgrade fedgeom")


@pytest.mark.parametrize("column", ["embedding", "label"])
def test_data_that_changed_under_a_paused_run(folder, data, column):
    changed = data[column].copy()
    changed[0] = next(own for own in changed if np.any(own != changed[0]))
    with pytest.raises(fedgeom.InputError, match=r"holds another run: .*north"):
        resume(folder, data | {column: changed})
    expected = json.loads((folder / "expected.json").read_text())["paused"]
    np.testing.assert_allclose(resume(folder, data)[:5], expected, atol=1e-3)
