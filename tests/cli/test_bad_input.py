import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import blobs, cli, take, write_table

import fedgeom

GOOD = blobs(60)


def with_row(row):
    return GOOD | {"embedding": [*GOOD["embedding"][:7], row, *GOOD["embedding"][8:]]}


BAD_SITES = {
    "nan.parquet": (
        with_row(np.full(8, np.nan, "f4")),
        "nan.parquet, row 7 (counting from 0): 'embedding' holds NaN",
    ),
    "huge.npz": (with_row(np.full(8, 1e300)), "row 7 (counting from 0): 'embedding' holds NaN or infinity"),
    "ragged.parquet": (
        with_row(np.ones(5, "f4")),
        "row 7 (counting from 0): 'embedding' is ragged, with 5 numbers",
    ),
    "null.parquet": (with_row(None), "row 7 (counting from 0): 'embedding' is ragged, with 0 numbers"),
    "wide.npz": (blobs(60, width=9), "width 9 in"),
    "empty.parquet": (take(GOOD, slice(0)), "empty.parquet is empty"),
    "empty.npz": (take(GOOD, slice(0)), "empty.npz is empty"),
    "unlabelled.parquet": (
        {"embedding": GOOD["embedding"], "labels": np.arange(60) % 4},
        "the nearest is 'labels'",
    ),
    "pickled.npz": (GOOD | {"label": GOOD["label"].astype(object)}, "holds Python objects"),
    "uneven.npz": (GOOD | {"label": GOOD["label"][:5]}, "'label' has 5 rows, not 60"),
    "multi.parquet": (GOOD | {"label": [["a", "b"]] * 60}, "'label' holds several values"),
    "good.npz": (GOOD, "would both be site 'good'"),
}


@pytest.mark.parametrize("name", BAD_SITES)
def test_a_bad_site_is_named_and_nothing_is_written(tmp_path, name):
    columns, message = BAD_SITES[name]
    sites = [write_table(tmp_path / "good.parquet", GOOD), write_table(tmp_path / name, columns)]
    assert message in cli("fit", *sites, "--out", tmp_path / "out", status=2).stderr
    assert not (tmp_path / "out").exists()


def test_one_class_only(tmp_path):
    site = write_table(tmp_path / "a.npz", take(GOOD, GOOD["label"] == "cat"))
    assert "only one class, 'cat'" in cli("fit", site, "--out", tmp_path / "out", status=2).stderr


@pytest.mark.parametrize("name", ["a.parquet", "a.npz"])
def test_a_missing_or_truncated_file(tmp_path, name):
    with pytest.raises(fedgeom.InputError, match="does not exist"):
        fedgeom.fit([tmp_path / name], out=tmp_path / "out")
    whole = write_table(tmp_path / name, GOOD).read_bytes()
    (tmp_path / name).write_bytes(whole[:-30])
    with pytest.raises(fedgeom.InputError, match=f"{name} cannot be read"):
        fedgeom.fit([tmp_path / name], out=tmp_path / "out")


@pytest.mark.parametrize("method", ["fedjoint", "fedavg"])
def test_constant_inputs_are_refused_and_the_folder_stays_usable(tmp_path, method):
    constant = (np.full((60, 8), 0.3), GOOD["label"])
    with pytest.raises(fedgeom.InputError, match="nothing to learn"):
        fedgeom.fit([constant], out=tmp_path, method=method, checkpoint_seconds=0)
    assert fedgeom.fit([GOOD], out=tmp_path).summary["method"] == "fedjoint"


BAD_SETTINGS = {
    "train.rounsd=5": "Unknown key 'train.rounsd'. Did you mean 'train.rounds'?",
    "train.lr=0.1": "Did you mean 'train.learning_rate'?",
    "seed=1": "Did you mean 'seeds'?",
    "method.fedrg.cluster=5": "Did you mean 'method.fedrg.clusters'?",
    "method.fedrgg.clusters=5": "Did you mean 'fedrg'?",
    "methods=fedavg+sce": "'fedavg+sce' is not a valid combination",
    "noise.kind=pairflop": "Did you mean 'pairflip'?",
    "sweep.nosie.rate=0.1,0.2": "Did you mean 'sweep.noise'?",
    "train.rounds=0": "'train.rounds' is 0: it should be greater than or equal to 1.",
    "train.rounds=true": "'train.rounds' is True",
    "train.learning_rate=nan": "finite number",
    "method.sce.fraction=2": "'method.sce.fraction' is 2",
    "train.weight_decay=1e300": "less than or equal to",
    "sweep.noise.rate=[nan]": "'noise.rate' is nan",
    "train=5": "'train' must be a table",
    "seeds=-1": "whole numbers",
    "methods=[]": "'methods' is empty",
    "data.test=3": "should be a path",
    "rounds": "--set takes KEY=VALUE",
}


@pytest.mark.parametrize("assignment", BAD_SETTINGS)
def test_a_bad_setting_is_named(tmp_path, assignment):
    (tmp_path / "study.toml").write_text('[data]\ntrain = "never-opened.parquet"\n')
    done = cli("run", "study.toml", "--out", "out", "--set", assignment, cwd=tmp_path, status=2)
    assert BAD_SETTINGS[assignment] in done.stderr


def test_bad_toml_names_the_line(tmp_path):
    (tmp_path / "study.toml").write_text("seeds = [0]\nmethods = fedavg\n")
    assert "line 2" in cli("run", "study.toml", "--out", "out", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize("arguments", [["--help"], ["methods"], ["fit", "a.npz", "--out=o", "--set=train.x=1"]])
def test_help_and_typing_mistakes_do_not_wait_for_heavy_packages(tmp_path, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "fedgeom", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stderr.splitlines()
    imported = {line.split("|")[-1].strip().split(".")[0] for line in lines}
    assert "pydantic" in imported
    assert not imported & {"torch", "numpy", "pyarrow", "sklearn", "PIL"}


def test_a_diverging_run_names_the_round_and_site_and_writes_no_model(tmp_path):
    command = [
        "fit",
        write_table(tmp_path / "east.npz", GOOD),
        "--method",
        "fedavg",
        "--out",
        tmp_path / "out",
    ]
    done = cli(*command, "--set", "train.learning_rate=1e20", "--checkpoint-seconds", "0", status=1)
    assert "diverged in round 3 at site 'east'" in done.stderr
    assert not (tmp_path / "out/model").exists()
    cli(*command, "--set", "train.rounds=2")  # Nothing is lost by starting again, so no --overwrite is asked for.


def test_a_command_accepts_the_setting_that_its_help_gives_as_an_example(tmp_path):
    write_table(tmp_path / "north.npz", GOOD)
    (tmp_path / "scans").mkdir()
    for command in (
        "fit north.npz --out run",
        "inspect north.npz",
        "predict run/model north.npz --out labels.csv",
        "evaluate run/model north.npz --out scores",
        "audit run north.npz --out batch",
    ):
        example = re.search(r"such as (\S+=\w+)\. May", " ".join(cli(command.split()[0], "--help").stdout.split()))[1]
        assert cli(*command.split(), "--set", example, cwd=tmp_path).returncode == 0
