import os
import subprocess
import sys
import tempfile
from pathlib import Path
from secrets import token_hex

import pytest
from helpers import blobs, cli, close, contents, rows_of, write_table
from safetensors.torch import load_file

FRAGILE = f"{Path(__file__).with_name('fragile_method.py')}:Fragile"
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture(scope="module")
def cluster():
    """Two nodes of one core each, on loopback. Its home keeps Ray from asking cloud metadata servers."""
    with tempfile.TemporaryDirectory(prefix="ray") as home, pytest.MonkeyPatch.context() as patch:
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        for name, value in (
            QUIET | {"RAY_TMPDIR": home, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token_hex()}
        ).items():
            patch.setenv(name, value)
        command = [sys.executable, Path(__file__).with_name("two_nodes.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | {"HOME": home}, **pipes) as nodes:
            address = nodes.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address


@pytest.fixture
def study(tmp_path):
    write_table(tmp_path / "train.parquet", blobs(300))
    write_table(tmp_path / "test.parquet", blobs(100, seed=1))
    (path := tmp_path / "study.toml").write_text(f"""
        methods = ["{FRAGILE}", "fedjoint"]
        seeds = [0, 1]
        data = {{ train = "train.parquet", test = "test.parquet" }}
        split = {{ kind = "dirichlet", sites = 5, alpha = 1.0 }}
        noise = {{ kind = "symmetric", rate = 0.2 }}
        train = {{ rounds = 4 }}
        report = {{ pages = false, papers = false }}
        method.fragile.fuse = "{tmp_path / "fuse"}"
    """)
    cli("run", path, "--out", tmp_path / "local")
    return path


def assert_same_results(first, second):
    untimed = [[row | {"seconds": ""} for row in rows_of(folder / "results.csv")] for folder in (first, second)]
    assert untimed[0] == untimed[1]
    assert contents(first).keys() == contents(second).keys()
    for path in first.rglob("weights.safetensors"):
        for name, tensor in load_file(second / path.relative_to(first)).items():
            close(tensor, load_file(path)[name], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("spread", ["runs", "sites"])
def test_two_nodes_give_the_local_results_though_a_worker_is_killed(cluster, study, tmp_path, spread):
    (tmp_path / "fuse").touch()
    on_ray = ["--engine", "ray", "--address", cluster, "--spread", spread]
    done = cli("run", study, "--out", tmp_path / "ray", *on_ray, installed=True)
    assert not (tmp_path / "fuse").exists()
    assert ("A worker was lost" in done.stderr) == (spread == "runs")
    assert_same_results(tmp_path / "local", tmp_path / "ray")


@pytest.mark.slow
def test_masks_that_two_workers_make_cancel_though_one_is_killed(cluster, study, tmp_path):
    (tmp_path / "fuse").touch()
    secure, on_ray = ["--set", "privacy.secure_sums=true"], ["--engine", "ray", "--address", cluster]
    cli("run", study, "--out", tmp_path / "ray", *secure, *on_ray, "--spread", "sites", installed=True)
    assert not (tmp_path / "fuse").exists()
    cli("run", study, "--out", tmp_path / "secure", *secure)
    assert_same_results(tmp_path / "secure", tmp_path / "ray")


def test_a_worker_without_the_folder_sends_the_files_back(study, tmp_path):
    from fedgeom.config.study import Study
    from fedgeom.outputs.study_folder import StudyFolder
    from fedgeom.pipeline.lifecycle import RunOptions
    from fedgeom.pipeline.partition import Partitions
    from fedgeom.simulation import executor
    from fedgeom.utils.progress import Progress

    run, folder = Study.read(study).runs()[1], StudyFolder(tmp_path / "local").run("fedjoint,seed=0")
    job = executor.Job(run, Partitions(Progress(False)).of(run), folder)
    remote = executor._RemoteJob.of(job, tmp_path / "unseen")
    error, files = executor._work(remote, RunOptions(Progress(False)), job.partition.train, job.partition.held_out, [])
    assert error is None
    assert files.keys() == contents(folder.path).keys()
    assert files["sites/site-0/audit.csv"] == folder.audit("site-0").read_bytes()


def test_it_starts_a_cluster_of_its_own_though_the_temporary_folder_has_a_long_path(study, tmp_path, monkeypatch):
    (long := tmp_path / ("job" * 40)).mkdir()
    monkeypatch.setenv("RAY_TMPDIR" if sys.platform == "darwin" else "TMPDIR", str(long))
    cli("run", study, "--out", tmp_path / "ray", "--engine", "ray", "--workers", 1, installed=True)
    assert_same_results(tmp_path / "local", tmp_path / "ray")
    assert any(long.glob("ray/session_*/logs"))


def test_only_a_long_temporary_folder_gets_a_link_and_the_link_is_removed(tmp_path, monkeypatch):
    from fedgeom.engines.ray import cluster

    monkeypatch.setenv("RAY_TMPDIR", "/short")
    with cluster._short_temporary_folder():
        assert os.environ["RAY_TMPDIR"] == "/short"
    monkeypatch.setenv("RAY_TMPDIR", str(long := tmp_path / ("é" * 30)))
    with cluster._short_temporary_folder():
        link = Path(os.environ["RAY_TMPDIR"])
        assert link.samefile(long)
        (link / "log").touch()
    assert (link.parent.exists(), (long / "log").exists(), os.environ["RAY_TMPDIR"]) == (False, True, str(long))
    monkeypatch.setattr(cluster, "_SHORT_FOLDERS", ())
    with pytest.raises(ValueError, match="Set RAY_TMPDIR"), cluster._short_temporary_folder():
        pass


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--engine", "rey"], "Did you mean 'ray'"),
        (["--workers", "2"], "Add --engine ray"),
        (["--engine", "ray", "--workers", "0"], "at least 1"),
        (["--engine", "ray", "--spread", "site"], "Did you mean 'sites'"),
        (["--engine", "ray", "--address", "127.0.0.1"], "as HOST:PORT"),
    ],
)
def test_bad_flags_are_refused(study, tmp_path, flags, message):
    assert message in cli("run", study, "--out", tmp_path / "out", *flags, status=2).stderr
