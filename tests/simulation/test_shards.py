from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import blobs, cli, contents, rows_of, write_table

from fedgeom.utils.locks import locked


@pytest.fixture
def study(tmp_path):
    write_table(tmp_path / "train.parquet", blobs(200))
    (path := tmp_path / "study.toml").write_text("""
        methods = ["fedavg", "sce", "fedjoint"]
        seeds = [0, 1]
        data = { train = "train.parquet", test = "train.parquet" }
        split = { kind = "iid", sites = 3 }
        train = { rounds = 3 }
        report = { pages = false, papers = false }
    """)
    return path


def test_shards_side_by_side_give_the_whole_study(study, tmp_path):
    cli("run", study, "--out", tmp_path / "whole")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda i: cli("run", study, "--out", tmp_path / "parts", "--shard", f"{i}/3"), [1, 2, 3]))
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")
    parts, whole = (
        [row | {"seconds": ""} for row in rows_of(tmp_path / own / "results.csv")] for own in ("parts", "whole")
    )
    assert parts == whole


def test_the_last_shard_draws_the_report(study, tmp_path):
    flags = ["--out", tmp_path / "out", "--set", "report.pages=true", "--set", "methods=fedavg", "--shard"]
    assert "Other shards have runs left" in cli("run", study, *flags, "0/2").stderr
    assert len(rows_of(tmp_path / "out" / "results.csv")) == 1
    assert not (tmp_path / "out" / "report.html").exists()
    cli("run", study, *flags, "1/2")
    assert (tmp_path / "out" / "report.html").exists()


def test_either_numbering_covers_every_run_once_and_mixes_the_methods(study):
    listed = [cli("run", study, "--dry-run", "--shard", f"{i}/2").stdout.split() for i in range(3)]
    assert listed[0] == listed[2]
    assert sorted(listed[0] + listed[1]) == sorted(cli("run", study, "--dry-run").stdout.split())
    assert [name.partition(",")[0] for name in listed[1]] == ["fedavg", "sce", "fedjoint"]


def test_a_shard_with_no_runs_is_no_error(study, tmp_path):
    cli("run", study, "--out", tmp_path / "out", "--shard", "8/9")


@pytest.mark.parametrize(
    ("held", "flags", "message"),
    [
        (".shards/1-of-2", [], "A shard is using"),
        (".shards/1-of-2", ["--shard", "1/2"], "Another fedgeom process"),
        (".shards/1-of-2", ["--shard", "0/3"], "another division"),
        (".shards/1-of-2", ["--shard", "0/2", "--set", "seeds=0,1,2"], "another study"),
        (".", ["--shard", "0/2"], "Another fedgeom process"),
    ],
)
def test_work_that_would_collide_is_refused(study, tmp_path, held, flags, message):
    cli("run", study, "--out", tmp_path / "out", "--shard", "5/6")
    with locked(tmp_path / "out" / held):
        assert message in cli("run", study, "--out", tmp_path / "out", *flags, status=1).stderr


@pytest.mark.parametrize("flags", [["3/2"], ["1"], ["0/0"], ["a/b"], ["1/2", "--overwrite"]])
def test_bad_shards_are_refused(study, tmp_path, flags):
    assert "--shard" in cli("run", study, "--out", tmp_path / "out", "--shard", *flags, status=2).stderr
