import os

import pytest
from helpers import NO_REPORTS, blobs, contents, write_table

import fedgeom
from fedgeom.core.store import Store
from fedgeom.utils import resources, scratch


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """A machine of 64 cores, on which this process is in the control group /jobs/7."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "own")
    (tmp_path / "own").write_text("0::/jobs/7\n")
    (tmp_path / "jobs" / "7").mkdir(parents=True)
    (tmp_path / "jobs" / "7" / "cpu.max").write_text("max 100000\n")
    return tmp_path


def test_cores_are_the_fewest_that_anything_grants(groups, monkeypatch):
    assert resources.cores() == 64
    (groups / "jobs" / "cpu.max").write_text("550000 100000\n")
    assert resources.cores() == 6
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    assert resources.cores() == 4


def test_memory_is_the_least_that_anything_grants(groups, monkeypatch):
    (groups / "jobs" / "7" / "memory.max").write_text(f"{2**29}\n")
    assert resources.memory() == 2**29
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "256")
    assert resources.memory() == 2**28
    monkeypatch.setenv("FEDGEOM_MEMORY", "1.5 GB")
    assert resources.memory() == 3 * 2**29
    monkeypatch.setenv("FEDGEOM_MEMORY", "plenty")
    with pytest.raises(fedgeom.InputError, match="such as 8GB"):
        resources.memory()


def test_data_and_idle_sites_on_disk_give_the_very_same_files(tmp_path, monkeypatch):
    study = {
        "methods": ["scaffold", "fedrg", "fedjoint", "solo"],
        "data": {
            "train": write_table(tmp_path / "train.parquet", blobs(300, width=80)),
            "test": blobs(50, width=80, seed=1),
        },
        "split": {"kind": "dirichlet", "sites": 4, "alpha": 1.0},
        "noise": {"kind": "symmetric"},
        "train": {"rounds": 3},
        "report": NO_REPORTS,
    }
    used = []
    for owner, name in ((scratch, "_mapped_bytes"), (Store, "release")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, call=original: used.append(call.__name__) or call(*given))
    monkeypatch.setenv("FEDGEOM_CACHE", str(tmp_path / "cache"))
    fedgeom.run(study, out=tmp_path / "roomy")
    assert not used
    monkeypatch.setenv("FEDGEOM_MEMORY", "8KB")
    fedgeom.run(study, out=tmp_path / "cramped")
    assert set(used) == {"_mapped_bytes", "release"}
    assert contents(tmp_path / "cramped") == contents(tmp_path / "roomy")
    assert not list((tmp_path / "cache" / "scratch").iterdir())
