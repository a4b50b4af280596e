import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, cli, close, contents, rows_of, summary_of, write_table
from sklearn.metrics import f1_score, precision_score, roc_auc_score

import fedgeom
from fedgeom.config.study import Study

STUDY = """
methods = ["fedavg", "fedjoint"]
seeds = [0]

[data]
train = "data/train.parquet"
test = "data/test.parquet"
train_rows = 240

[split]
kind = "dirichlet"
sites = 3
alpha = 1

[train]
rounds = 5

[method.fedavg]
rounds = 3

[report]
pages = false

[sweep]
"noise.kind" = ["none", "pairflip"]
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_table(folder / "data/train.parquet", blobs(300))
    write_table(folder / "data/test.parquet", blobs(100, seed=1))
    (folder / "study.toml").write_text(STUDY)
    cli("run", folder / "study.toml", "--out", folder / "out")
    return folder


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def grow(folder, **settings):
    return fedgeom.run(folder / "study.toml", out=folder / "out", settings=settings)


def written(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("out/runs/*/summary.json")}


def test_results_have_a_row_for_each_run(original):
    rows = rows_of(original / "out/results.csv")
    assert [(row["method"], row["seed"], row["noise.kind"]) for row in rows] == [
        (method, "0", kind) for kind in ("none", "pairflip") for method in ("fedavg", "fedjoint")
    ]
    for row in rows:
        summary = summary_of(original / "out/runs" / row["run"])
        assert sum(site["samples"] for site in summary["sites"]) == 240
        for name in ("accuracy", "max_accuracy", "precision", "f1"):
            assert float(row[name]) == pytest.approx(summary["test"][name], abs=1e-6)
        assert float(row["seconds"]) > 0
    assert [bool(row["detection_f1"] and row["detection_auc"]) for row in rows] == [False, False, False, True]


def test_a_methods_table_overrides_train(original):
    folder = original / "out/runs/fedavg,noise.kind=none,seed=0"
    rounds = [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]
    assert [each["round"] for each in rounds] == [1, 2, 3]
    summary = summary_of(folder)
    assert summary["test"]["accuracy"] == rounds[-1]["accuracy"]
    assert summary["test"]["max_accuracy"] == max(each["accuracy"] for each in rounds)
    assert rounds[1]["bytes_up"] - rounds[0]["bytes_up"] == 3 * (4 * (4 * 8 + 4) + 8)


def test_realised_rates_and_detection_agree_with_the_audits(original):
    folder, truth = original / "out/runs/fedjoint,noise.kind=pairflip,seed=0", blobs(300)["label"]
    summary, rows = summary_of(folder), []
    for site in summary["sites"]:
        own = fedgeom.Run(folder).audit(site["name"])
        rows += [(row["label"] != truth[int(row["id"])], row["flagged"], row["p_wrong"]) for row in own]
        assert 0.3 < site["realised_noise_rate"] == np.mean([row[0] for row in rows[-len(own) :]]) <= 0.4
    wrong, flagged, p_wrong = zip(*rows, strict=True)
    close(summary["detection"]["f1"], f1_score(wrong, flagged))
    close(summary["detection"]["auc"], roc_auc_score(wrong, p_wrong), 1e-3)
    other = summary_of(original / "out/runs/fedavg,noise.kind=pairflip,seed=0")["sites"]
    assert [site["realised_noise_rate"] for site in other] == [s["realised_noise_rate"] for s in summary["sites"]]


@pytest.mark.parametrize(
    ("settings", "runs"),
    [
        ({}, 4),
        ({"methods": ["sce", "fedavg", "fedjoint"]}, 6),
        ({"seeds": [0, 1]}, 8),
        ({"seeds": [1], "methods": ["fedavg"]}, 6),
        ({"sweep.noise.kind": ["none", "symmetric", "pairflip"]}, 6),
        ({"sweep.split.sites": [2, 3]}, 8),
    ],
)
def test_a_study_grows_by_its_missing_runs_alone(copy, settings, runs):
    before = written(copy)
    assert len(grow(copy, **settings)) == len(written(copy)) == runs
    assert before.items() <= written(copy).items()
    grown = written(copy)
    assert len(grow(copy, **settings)) == len(rows_of(copy / "out/results.csv")) == runs
    assert written(copy) == grown


def test_a_value_may_move_into_the_sweep(tmp_path):
    study = {"data": {"train": blobs(80)}, "split": {"sites": 2}, "train": {"rounds": 1}, "methods": ["sce"]}
    fedgeom.run(study | {"noise": {"kind": "symmetric", "rate": 0.3}}, out=tmp_path)
    swept = study | {"noise": {"kind": "symmetric"}, "sweep": {"noise.rate": [0.2, 0.3]}}
    assert len(fedgeom.run(swept, out=tmp_path)) == 2
    rows = fedgeom.run(swept | {"seeds": [1]}, out=tmp_path)
    assert sorted((row["seed"], row["noise.rate"]) for row in rows) == [(0, 0.2), (0, 0.3), (1, 0.2), (1, 0.3)]


def test_a_setting_that_an_earlier_release_lacked_counts_as_at_its_default(copy):
    for path in copy.glob("out/runs/fedavg*/run.json"):
        manifest = json.loads(path.read_text())
        del manifest["identity"]["train.momentum"]
        path.write_text(json.dumps(manifest))
    before = written(copy)
    assert len(grow(copy)) == 4
    assert written(copy) == before
    with pytest.raises(fedgeom.InputError, match=r"train\.momentum was not set and is now 0\.5"):
        grow(copy, **{"train.momentum": 0.5})


def test_a_host_and_its_add_on_keep_their_own_settings():
    tables = {"methods": ["ggeur-local+ggeur"], "data": {"train": "a"}, "method": {"ggeur": {"ridge": 0.5}}}
    (run,) = Study(tables, Path()).runs()
    assert [part.ridge for part in run.recipe.parts] == [1e-4, 0.5]


def test_a_sweep_that_changes_nothing_is_warned_of(original):
    settings = {"sweep.train.rounds": [1, 2], "noise.kind": "fednoisy-next", "noise.scope": "local", "noise.rate": 0.1}
    study = Study.read(original / "study.toml").with_overrides(settings)
    idle, overridden = study.warnings(study.runs())
    assert "No run uses 'noise.rate'" in idle
    assert "Sweeping 'train.rounds' does nothing to fedavg" in overridden


def test_other_settings_are_refused_unless_overwriting(copy):
    command = [
        "run",
        copy / "study.toml",
        "--out",
        copy / "out",
        "--set",
        "split.alpha=5",
        "--set=methods=fedavg",
    ]
    before = contents(copy / "out")
    assert "split.alpha was 1.0 and is now 5.0" in cli(*command, status=2).stderr
    assert contents(copy / "out") == before
    (copy / "out/runs/notes.txt").write_text("mine")
    cli(*command, "--overwrite")
    assert len(list((copy / "out/runs").iterdir())) == 2 + 1


def test_changed_data_is_refused(copy):
    write_table(copy / "data/test.parquet", blobs(100, seed=2))
    with pytest.raises(fedgeom.InputError, match=r"content of data\.test has changed"):
        grow(copy)


def test_fit_does_not_write_into_a_study(copy):
    with pytest.raises(fedgeom.InputError, match="holds a study"):
        fedgeom.fit([blobs()], out=copy / "out")


def test_a_diverging_run_is_recorded_and_the_others_go_on(copy):
    command = ["run", copy / "study.toml", "--out", copy / "out", "--set", "methods=sce,fedrg"]
    assert "2 of 8 runs failed" in cli(*command, "--set", "method.sce.learning_rate=1e30", status=1).stderr
    rows = rows_of(copy / "out/results.csv")
    assert {(row["method"], bool(row["accuracy"])) for row in rows if row["status"] == "failed"} == {("sce", False)}
    assert {row["status"] for row in grow(copy, methods=["sce"])} == {"done"}


def test_a_dry_run_lists_the_runs_and_setting_a_swept_key_fixes_it(original, tmp_path):
    fixed = ["--set", "noise.kind=symmetric", "--set", "seeds=[1,2]", "--set", "methods=[sce]"]
    done = cli("run", original / "study.toml", "--out", tmp_path / "out", "--dry-run", *fixed)
    assert done.stdout.split() == ["sce,seed=1", "sce,seed=2"]
    assert not (tmp_path / "out").exists()


def test_a_setting_that_no_run_uses_is_warned_of(tmp_path, capsys):
    fedgeom.run({"data": {"train": blobs()}, "noise": {"rate": 0.2}, "model": {"name": "mlp"}}, out=tmp_path)
    said = capsys.readouterr().err
    assert "No run uses 'noise.rate'" in said
    assert "No label is made wrong" in said
    assert "'fedjoint' fits a linear head" in said


def test_real_noise_from_a_second_column(tmp_path):
    train = blobs(400)
    train["crowd"] = np.concatenate([np.roll(train["label"][:100], 1), train["label"][100:]])
    data = {"train": train, "test": blobs(seed=1), "label_column": "crowd", "truth_column": "label"}
    (row,) = fedgeom.run({"data": data, "split": {"sites": 2}}, out=tmp_path)
    assert row["realised_noise_rate"] == np.mean(train["crowd"] != train["label"])
    assert row["detection_f1"] > 0.9
    with pytest.raises(fedgeom.InputError, match="already has real noise"):
        fedgeom.run({"data": data, "noise": {"kind": "pairflip"}}, out=tmp_path)


def test_scores_by_domain_and_on_validation_data(tmp_path):
    train, test, validation = (blobs(200, seed=seed, distance=2) for seed in range(3))
    train["domain"] = test["domain"] = np.array(["art"] * 50 + ["photo"] * 150)
    study = {
        "methods": ["fedavg+ggeur"],
        "data": {"train": train, "test": test, "validation": validation},
        "split": {"kind": "column"},
        "train": {"rounds": 6},
    }
    (row,) = fedgeom.run(study, out=tmp_path)
    done = fedgeom.Run(tmp_path / "runs" / row["run"])
    predicted = done.model.predict(test)
    art, photo = (np.mean(own) for own in np.split(predicted == test["label"], [50]))
    close([row["accuracy.art"], row["accuracy.photo"]], [art, photo])
    close([row["domain_avg"], row["domain_std"]], [(art + photo) / 2, abs(art - photo) / 2])
    close(row["precision"], precision_score(test["label"], predicted, average="macro"))
    close(row["f1"], f1_score(test["label"], predicted, average="macro"))
    close(row["validation_accuracy"], np.mean(done.model.predict(validation) == validation["label"]))
    rounds = [json.loads(line) for line in (done.folder / "rounds.jsonl").read_text().splitlines()]
    assert row["accuracy_at_best_validation"] == max(rounds, key=lambda r: r["validation_accuracy"])["accuracy"]


def test_a_terminal_gets_a_progress_bar(original, tmp_path):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "fedgeom", "run", original / "study.toml", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as job:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Reading ends so once the command has closed the terminal.
            while chunk := os.read(screen, 4096):
                shown += chunk
        assert b"\x1b" not in job.stdout.read()
    assert "━" in shown.decode()
    assert "/13" in shown.decode()
