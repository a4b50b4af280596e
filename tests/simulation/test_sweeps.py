"""A sweep trains each distinct configuration once, and still shows every method at every value."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import NO_REPORTS, blobs, rows_of

import fedgeom
from fedgeom.config.study import Study
from fedgeom.simulation.configurations import distinct
from fedgeom.simulation.run_folders import run_name
from fedgeom.simulation.shards import Shard

KEY = "method.sce.alpha"


def study(*values, **tables):
    return {
        "methods": ["fedavg", "sce"],
        "data": {"train": blobs(80), "test": blobs(40, seed=1)},
        "split": {"sites": 2},
        "train": {"rounds": 1},
        "report": NO_REPORTS,
        "sweep": {KEY: list(values)},
    } | tables


def folders(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("runs/*/summary.json")}


def pairs(rows):
    return sorted((row["method"], row[KEY]) for row in rows)


def every_pair(*values):
    return [(method, value) for method in ("fedavg", "sce") for value in values]


def test_a_key_that_means_nothing_to_a_run_does_not_repeat_it():
    sweep = {KEY: [0.1, 0.2], "noise.kind": ["none", "symmetric"], "noise.rate": [0.2, 0.4]}
    runs = Study(study(sweep=sweep), Path()).runs()
    names = [run_name(run) for run in distinct(runs)]
    assert (len(runs), len(names)) == (16, 3 + 2 * 3)
    assert names[:2] == ["fedavg,noise.kind=none,seed=0", "sce,sce.alpha=0.1,noise.kind=none,seed=0"]
    by_shard = [[run_name(run) for run in distinct([runs[at] for at in Shard(i, 3).places(runs)])] for i in range(3)]
    assert [len(part) for part in by_shard] == [3, 3, 3]
    assert {name for part in by_shard for name in part} == set(names)


def test_every_method_has_a_row_and_a_cell_at_every_value(tmp_path, monkeypatch):
    monkeypatch.setattr("fedgeom.reports.study_page.drawn", lambda charts: [])
    monkeypatch.setattr("fedgeom.outputs.report_files.report_run", lambda *_: None)
    rows = fedgeom.run(study(0.1, 0.2, 0.3), out=tmp_path)
    assert pairs(rows) == every_pair(0.1, 0.2, 0.3)
    assert {row["run"] for row in rows if row["method"] == "fedavg"} == {"fedavg,seed=0"}
    assert len(folders(tmp_path)) == 4
    assert "4 of 4 runs done" in fedgeom.report(tmp_path).read_text()
    cells = rows_of(tmp_path / "export/accuracy.csv")
    assert pairs(cells) == every_pair("0.1", "0.2", "0.3")
    assert {cell["seeds"] for cell in cells} == {"1"}
    assert json.loads((tmp_path / "study.json").read_text())["format"] == 2


@pytest.mark.parametrize("steps", [[(0.1,), (0.1, 0.2, 0.3)], [(0.1,), (0.2,), (0.3,)], [(0.1, 0.2), (0.3,)]])
def test_new_values_repeat_no_other_method(tmp_path, steps):
    for values in steps:
        before = folders(tmp_path)
        rows = fedgeom.run(study(*values), out=tmp_path)
        assert before.items() <= folders(tmp_path).items()
    assert len(folders(tmp_path)) == 4
    assert pairs(rows) == every_pair(0.1, 0.2, 0.3)


def test_a_study_with_a_folder_for_every_combination_keeps_them_and_grows(tmp_path):
    """The first release made such studies."""
    for value in (0.1, 0.2):
        fedgeom.run(study(value), out=tmp_path / str(value))
        shutil.copytree(tmp_path / str(value), tmp_path / "out", dirs_exist_ok=True)
    before = folders(out := tmp_path / "out")
    assert {row["run"] for row in fedgeom.run(study(0.1, 0.2), out=out)} == set(before)
    assert pairs(fedgeom.run(study(0.1, 0.2, 0.3), out=out)) == every_pair(0.1, 0.2, 0.3)
    assert dict(folders(out).items() - before.items()).keys() == {"sce,sce.alpha=0.3,seed=0"}
