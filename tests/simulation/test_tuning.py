"""Tuning: the choice rests on held-out rows under their given labels, and on nothing else."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import NO_REPORTS, blobs, cli, contents, rows_of, summary_of, write_table
from hypothesis import given
from hypothesis import strategies as st

import fedgeom
from fedgeom.config.study import Study, parse_assignments
from fedgeom.core.random import Key
from fedgeom.data.synthetic.hold_out import held_out_rows
from fedgeom.pipeline.partition import Partitions
from fedgeom.simulation.tuning import candidates_of
from fedgeom.utils.progress import Progress

RATES = [1e-9, 1e30, 0.1]


def study(**settings):
    tables = {
        "methods": ["sce"],
        "data": {"train": blobs(120), "test": blobs(40, seed=1)},
        "split": {"sites": 2},
        "noise": {"kind": "symmetric", "rate": 0.2},
        "train": {"rounds": 3},
        "report": NO_REPORTS,
        "tuning": {"grid": {"sce": {"learning_rate": RATES}}},
    }
    return Study(tables, Path()).with_overrides(settings)


def outcome(out, name="sce,seed=0"):
    return json.loads((out / "runs" / name / "run.json").read_text())["tuning"]


def written(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("*/*/summary.json")}


def candidates_partition(tuned):
    return Partitions(Progress(False)).of(candidates_of(tuned, tuned.runs()[0])[0].run)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    fedgeom.run(study().tables, out=(out := tmp_path_factory.mktemp("tuned")))
    return out


def test_the_best_candidate_is_run_on_all_rows_and_a_diverging_one_loses(tuned, tmp_path):
    (row,) = rows_of(tuned / "results.csv")
    idle, diverged, best = (each["accuracy"] for each in outcome(tuned)["candidates"])
    assert (diverged, row["status"]) == (None, "done")
    assert idle < best == pytest.approx(float(row["tuning_accuracy"]), abs=1e-6)
    assert (row["tuned.learning_rate"], row["tuning_candidates"]) == ("0.1", "3")
    candidate = summary_of(tuned / "tuning/sce,seed=0,learning_rate=0.1")
    assert (sum(site["samples"] for site in candidate["sites"]), candidate["validation"]["samples"]) == (96, 24)
    assert not {"test", "detection"} & candidate.keys()
    fedgeom.run(study(**{"tuning.enabled": False, "train.learning_rate": 0.1}).tables, out=tmp_path)
    assert contents(tmp_path / "runs/sce,seed=0/model") == contents(tuned / "runs/sce,seed=0/model")
    assert not any(name.startswith("tun") for name in rows_of(tmp_path / "results.csv")[0])


def test_neither_the_test_data_nor_the_true_labels_can_change_the_choice(tmp_path):
    train, test = blobs(120, distance=2), blobs(40, seed=1, distance=2)
    train["truth"] = train["label"]
    settings = {"noise.kind": "none", "data.truth_column": "truth", "tuning.grid.sce.learning_rate": [1e-9, 0.01, 0.1]}
    partition = candidates_partition(study(**settings, **{"data.train": train}))
    is_held = ~np.isin(np.arange(120), np.concatenate(list(partition.rows.values())))
    rotated = dict(zip(partition.classes, np.roll(partition.classes, 1), strict=True))

    def wrong(labels):
        return np.array([rotated[name] for name in labels])

    def tune(name, train, test):
        (row,) = fedgeom.run(study(**settings, **{"data.train": train, "data.test": test}).tables, out=tmp_path / name)
        return outcome(tmp_path / name), row

    first, row = tune("first", train, test)
    other_truth = train | {"truth": np.where(is_held, wrong(train["label"]), train["label"])}
    second, other_row = tune("second", other_truth, test | {"label": wrong(test["label"])})
    assert second == first
    assert other_row["accuracy"] < row["accuracy"]
    assert (row["realised_noise_rate"], other_row["realised_noise_rate"]) == (0, 0.2)
    third, _ = tune("third", train | {"label": other_truth["truth"]}, test)  # The given labels do decide.
    assert third["choice"] != first["choice"]


def test_held_out_rows_have_their_noisy_labels_and_are_the_same_for_every_method():
    tuned, partitions = study(methods=["sce", "pooled"]), Partitions(Progress(False))
    whole = partitions.of(tuned.runs()[0])
    sce, pooled = (partitions.of(candidates_of(tuned, run)[0].run) for run in tuned.runs())
    validation = sce.held_out["validation"]
    held = [list(whole.train.hashes).index(each) for each in validation.hashes]
    assert list(validation.text["label"]) == [whole.classes[label] for label in whole.given[held]]
    assert (whole.given[held] != whole.truth[held]).any()
    assert sorted([*held, *pooled.rows["pooled"]]) == sorted([*held, *np.concatenate([*sce.rows.values()])])
    assert sorted([*held, *pooled.rows["pooled"]]) == list(range(120))
    assert (sce.truth, list(sce.held_out)) == (None, ["validation"])


def test_groups_and_copies_stay_together_across_sites():
    train = {name: np.concatenate([column, column[:20]]) for name, column in blobs(100).items()}
    train["patient"] = np.array([f"p{row // 2}" for row in range(120)])
    partition = candidates_partition(study(**{"data.train": train, "data.group_column": "patient"}))
    is_kept = np.isin(np.arange(120), np.concatenate(list(partition.rows.values())))
    assert not is_kept[:20].all()
    assert (is_kept[:20] == is_kept[100:]).all()
    assert (is_kept[::2] == is_kept[1::2]).all()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 8)), min_size=1, max_size=30), st.floats(0.01, 0.5))
def test_every_site_keeps_a_row_and_no_group_is_divided(rows, share):
    site, groups = np.array(rows).T
    sites = {str(name): np.flatnonzero(site == name) for name in set(site)}
    try:
        held = held_out_rows(groups, sites, share, Key(0))
    except fedgeom.InputError:
        assert any(len(set(groups[rows])) <= max(1, round(share * len(set(groups)))) for rows in sites.values())
        return
    assert held.any()
    assert not set(groups[held]) & set(groups[~held])
    assert not any(held[rows].all() for rows in sites.values())


def test_every_method_with_something_to_tune_has_a_default_grid_of_five():
    names = [method["name"] for method in fedgeom.list_methods()]
    everything = study(methods=names, tuning={})
    grids = {run.name: [each.settings for each in candidates_of(everything, run)] for run in everything.runs()}
    assert {name: len(grid) for name, grid in grids.items() if len(grid) != 5} == {"fedjoint": 0, "zeroshot": 0}
    assert [each["learning_rate"] for each in grids["fedrg"]] == [0.01, 0.0025, 0.04, 0.000625, 0.16]
    assert grids["fed3r"][2] == {"ridge": 0.64}
    assert study(**{"tuning.grid.sce": {}}).runs()[0].tuning is None


def test_tuning_resumes_and_its_candidates_serve_a_wider_grid(tuned, tmp_path):
    before = written(out := shutil.copytree(tuned, tmp_path / "out"))
    fedgeom.run(study().tables, out=out)
    assert written(out) == before
    wider = study(**{"tuning.grid.sce.learning_rate": [*RATES, 0.2]})
    for other in (wider, study(**{"tuning.enabled": False})):
        with pytest.raises(fedgeom.InputError, match=r"holds another study: tuning\."):
            fedgeom.run(other.tables, out=out)
    shutil.rmtree(out / "runs")
    fedgeom.run(wider.tables, out=out)
    assert dict(written(out).items() - before.items()).keys() == {"sce,seed=0", "sce,seed=0,learning_rate=0.2"}
    fedgeom.run(study(**{"tuning.enabled": False}).tables, out=out, overwrite=True)
    assert not (out / "tuning").exists()


@pytest.mark.parametrize("place", ["tuning", "runs"])
def test_an_interrupted_study_ends_as_an_unbroken_one(tuned, tmp_path, monkeypatch, place):
    """It is stopped in the first candidate, or in the final run."""
    seen = []

    def advanced(trainer, ledger):
        seen.append(trainer.folder.path.parent.name)
        if seen.count(place) == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("fedgeom.pipeline.train.Trainer.advanced", advanced)
        fedgeom.run(study().tables, out=tmp_path, checkpoint_seconds=0)
    fedgeom.run(study().tables, out=tmp_path)
    assert outcome(tmp_path) == outcome(tuned)
    assert contents(tmp_path / "runs/sce,seed=0/model") == contents(tuned / "runs/sce,seed=0/model")


def test_shards_tune_their_own_runs_and_a_run_fails_if_every_candidate_diverges(tuned, tmp_path):
    both = study(methods=["sce", "fedavg"], **{"tuning.grid.fedavg.learning_rate": [1e30]})
    (row,) = fedgeom.run(both.tables, out=tmp_path, shard="0/2")
    assert (row["method"], row["status"], row["error"][:15]) == ("fedavg", "failed", "Every candidate")
    assert [path.name for path in (tmp_path / "tuning").iterdir()] == ["fedavg,seed=0,learning_rate=1e+30"]
    assert len(fedgeom.run(both.tables, out=tmp_path, shard="1/2")) == 2
    assert outcome(tmp_path) == outcome(tuned)


def test_the_report_states_the_budget_and_the_choice(tuned, tmp_path, monkeypatch):
    monkeypatch.setattr("fedgeom.reports.study_page.drawn", lambda charts: [])
    monkeypatch.setattr("fedgeom.outputs.report_files.report_run", lambda *_: None)
    page = fedgeom.report(shutil.copytree(tuned, tmp_path / "out")).read_text()
    assert "learning_rate 0.1" in page
    assert "chosen from 3 candidates" in (tmp_path / "out/export/accuracy.tex").read_text()


def test_a_dry_run_counts_the_tuning_runs(tmp_path, monkeypatch, capsys):
    from fedgeom.cli.commands.run import run

    monkeypatch.setattr("fedgeom.simulation.estimate._seconds_per_row", lambda task: (1e-6, 1e-6))
    write_table(tmp_path / "train.npz", blobs(60))
    (tmp_path / "study.toml").write_text('methods = ["sce", "fedjoint"]\ndata.train = "train.npz"\n[tuning]')
    run(tmp_path / "study.toml", dry_run=True, assignments=["tuning.factors=1,10"])
    out, err = capsys.readouterr()
    tuning = [f"tuning/sce,seed=0,learning_rate={rate}" for rate in (0.01, 0.1)]
    assert out.split() == [*tuning, "sce,seed=0", "fedjoint,seed=0"]
    assert "for 4 runs" in err
    assert "2 are for tuning" in err


@pytest.mark.slow
def test_ray_makes_the_same_choice(tuned, tmp_path):
    for name, data in study().tables["data"].items():
        write_table(tmp_path / f"{name}.npz", data)
    (tmp_path / "study.toml").write_text(f"""
        methods = ["sce"]
        data = {{ train = "train.npz", test = "test.npz" }}
        split.sites = 2
        noise = {{ kind = "symmetric", rate = 0.2 }}
        train.rounds = 3
        report = {{ pages = false, papers = false }}
        tuning.grid.sce.learning_rate = {RATES}
    """)
    cli("run", tmp_path / "study.toml", "--out", tmp_path / "out", "--engine=ray", "--workers=1", "--spread=runs")
    assert outcome(tmp_path / "out") == outcome(tuned)
    assert rows_of(tmp_path / "out/results.csv")[0]["accuracy"] == rows_of(tuned / "results.csv")[0]["accuracy"]


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["tuning.grid.sce.alfa=1,2"], "tuning.grid.sce.alfa"),
        (["tuning.grid.sce.alpha=1,-2"], "'tuning.grid.sce.alpha' is -2"),
        (["tuning.grid.sce.alpha=[]"], "'tuning.grid.sce.alpha' is []"),
        (["tuning.grid.nothing.alpha=1,2"], "'nothing'"),
        (["tuning.validation_share=0.9"], "'tuning.validation_share' is 0.9"),
        (["sweep.train.learning_rate=0.1,0.2"], "both swept and tuned"),
        (["methods=fedjoint", "privacy.epsilon=1", "tuning.grid.fedjoint.epochs=1,2"], "would spend privacy"),
        ([f"tuning.grid.sce.alpha={[*range(400)]}"], "1,200 combinations"),
    ],
)
def test_bad_grids_are_refused(assignments, message):
    with pytest.raises(fedgeom.InputError, match=re.escape(message)):
        study(**parse_assignments(assignments)).runs()


def test_fit_says_that_it_does_not_tune(tmp_path):
    with pytest.raises(fedgeom.InputError, match="does not tune"):
        fedgeom.fit([blobs(40)], out=tmp_path, method="sce", settings={"tuning.enabled": True})
