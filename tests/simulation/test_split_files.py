"""A split and its noise, saved to a file and loaded from one."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import NO_REPORTS, blobs, cli, contents, rows_of, write_table

import fedgeom
from fedgeom.config.study import Study
from fedgeom.pipeline.partition import Partitions
from fedgeom.utils.progress import Progress

DRAWN = {"split": {"kind": "dirichlet", "sites": 3, "alpha": 1.0}, "noise": {"kind": "pairflip"}}


def study(train=None, **tables):
    common = {"methods": ["sce"], "train": {"rounds": 2}, "report": NO_REPORTS}
    return common | {"data": {"train": train or blobs(90)}} | tables


def loading(path, train=None, **tables):
    return study(train, split={"kind": "file", "path": path}) | tables


def partition_of(tables):
    (run,) = Study(tables, Path()).runs()
    return Partitions(Progress(False)).of(run), run


def rewrite(path, change, **dialect):
    rows = change(rows_of(path))
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def saved(tmp_path):
    fedgeom.split(study(**DRAWN), out=(path := tmp_path / "split.csv"))
    return path


def test_a_loaded_split_trains_the_same_model_and_counts_by_its_content(saved, tmp_path):
    (drawn,) = fedgeom.run(study(**DRAWN), out=tmp_path / "drawn")
    (loaded,) = fedgeom.run(loading(saved), out=tmp_path / "loaded")
    assert contents(tmp_path / "drawn/runs/sce,seed=0/model") == contents(tmp_path / "loaded/runs/sce,seed=0/model")
    wrong = [row["label"] != row["data_label"] for row in rows_of(saved)]
    assert 0.2 < drawn["realised_noise_rate"] == loaded["realised_noise_rate"] == round(np.mean(wrong), 6)
    moved = saved.rename(tmp_path / "moved.csv")
    assert fedgeom.run(loading(moved), out=tmp_path / "loaded") == [loaded]
    rewrite(moved, lambda rows: [rows[0] | {"site": ""}, *rows[1:]])
    with pytest.raises(fedgeom.InputError, match=r"content of split\.path has changed"):
        fedgeom.run(loading(moved), out=tmp_path / "loaded")


def test_domains_dropped_rows_and_odd_names_survive_another_tools_saving(tmp_path):
    train = blobs(60, classes=2)
    train |= {"label": np.where(train["label"] == "ant", "=1+1", "007"), "domain": np.array(["art, é", "@x"] * 30)}
    tables = study(train, split={"kind": "column", "share": 0.5}, noise={"kind": "symmetric"})
    path = tmp_path / "split.csv"
    assert sorted(fedgeom.split(tables, out=path).values()) == [15, 15]
    rewrite(path, lambda rows: [row | {"format": "1E+00"} for row in rows[::-1]], delimiter=";")
    (drawn, _), (loaded, run) = partition_of(tables), partition_of(loading(path, train, seeds=[5]))
    assert [(site, list(rows)) for site, rows in loaded.rows.items()] == [(s, list(r)) for s, r in drawn.rows.items()]
    assert (loaded.labels == drawn.labels).all()
    assert (loaded.truth == drawn.truth).all()
    assert loaded.task(run).domains == tuple(drawn.rows)


def test_new_noise_needs_the_files_labels_to_be_set_aside(saved):
    with pytest.raises(fedgeom.InputError, match=r"split\.labels = false"):
        partition_of(loading(saved, noise={"kind": "symmetric"}))
    sites_only = {"kind": "file", "path": saved, "labels": False}
    clean, _ = partition_of(study(split=sites_only))
    assert (clean.labels == clean.truth).all()
    again, _ = partition_of(study(split=sites_only, noise=DRAWN["noise"]))
    assert (again.labels == partition_of(study(**DRAWN))[0].labels).all()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"format": "2"}, "line 2 has format '2', and this fedgeom reads 1. Upgrade"),
        ({"row": "1"}, "row 1 of the data has other content"),
        ({"row": "90"}, "from 0 to 89 must be there once"),
        ({"data_label": "yak"}, "data_label is 'yak'"),
        ({"label": "yak"}, "not a class of the data"),
        ({"domain": "art"}, "domain is 'art'"),
    ],
)
def test_a_damaged_line_is_named(saved, cells, message):
    rewrite(saved, lambda rows: [rows[0] | cells, *rows[1:]])
    with pytest.raises(fedgeom.InputError, match=re.escape(message)):
        partition_of(loading(saved))


def test_other_data_and_missing_or_repeated_lines_are_refused(saved):
    for other, message in ((blobs(90, seed=1), "other content"), (blobs(80), "90 rows, and the data has 80")):
        with pytest.raises(fedgeom.InputError, match=message):
            partition_of(loading(saved, other))
    rewrite(saved, lambda rows: [rows[1], *rows[1:]])
    with pytest.raises(fedgeom.InputError, match="must be there once"):
        partition_of(loading(saved))
    with pytest.raises(fedgeom.InputError, match=r"split\.path"):
        partition_of(study(split={"kind": "file"}))


def test_the_command_saves_one_split_and_replaces_no_other_file(tmp_path):
    write_table(tmp_path / "train.npz", blobs(60))
    (path := tmp_path / "study.toml").write_text('seeds = [0, 1]\ndata.train = "train.npz"\nsplit.sites = 2')
    with pytest.raises(fedgeom.InputError, match="has 2 splits"):
        fedgeom.split(path, out=tmp_path / "split.csv")
    (tmp_path / "mine.csv").write_text("a,b")
    with pytest.raises(fedgeom.InputError, match="not a split file"):
        fedgeom.split(path, out=tmp_path / "mine.csv", settings={"seeds": 1})
    assert "60 rows among 2 sites" in cli("split", path, "--out", tmp_path / "split.csv", "--set", "seeds=1").stdout
    path.write_text('data.train = "train.npz"\nsplit = { kind = "file", path = "split.csv" }')
    assert len(Partitions(Progress(False)).of(Study.read(path).runs()[0]).rows) == 2
