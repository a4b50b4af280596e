"""A model that says "I don't know": its mathematics, its rate of false alarms, and `predict --abstain`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import blobs, cli, close, rows_of, write_table
from safetensors.torch import load_file

import fedgeom
from fedgeom.stats import abstention

WIDE = {"width": 200, "distance": 6.0}
QUICK = {"settings": {"report.pages": False, "report.gains": False}, "progress": False}


def metric_of(x):
    variances, directions = torch.linalg.eigh(x.T.cov(correction=0))
    return abstention.metric(directions, variances), variances.mean()


def test_a_distance_is_that_of_mahalanobis_under_the_shrunk_covariance():
    metric = abstention.metric(torch.eye(3)[:, :2], torch.tensor([1.0, 9.0]))  # Each variance gains 0.1 * 5.
    close(abstention.distances(torch.tensor([[3.0, 0, 0], [0, 19, 0], [0, 0, 3]]), metric), [6, 38, 6], 1e-4)


def test_leave_one_out_distances_equal_those_of_refitting_without_the_row():
    x = torch.randn(20, 30, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    metric, mean_variance = metric_of(x)
    found = abstention.leave_one_out(abstention.distances(x - x.mean(0), metric), rows=20)
    others = x[1:] - x[1:].mean(0)
    covariance = (others.T @ others + 20 * 0.1 * mean_variance * torch.eye(30)) / 19
    away = x[0] - x[1:].mean(0)
    close(found[0], float(away @ torch.linalg.solve(covariance, away)), 1e-4)


def test_thresholds_from_summed_histograms_leave_each_rate_of_the_rows_above_them():
    scores = torch.randn(3, 20_000, generator=torch.Generator().manual_seed(0))
    thresholds = abstention.thresholds(sum(map(abstention.histograms, scores.split(7000, 1))))
    above = (scores > thresholds[..., None]).float().mean(-1)
    close(above[:, :2].sum(1), abstention.RATES, 0.006)
    assert (above[:, :2].sum(1) <= torch.tensor(abstention.RATES)).all()
    close(above[-1], [0.16, 0.04, 0.04], 0.005)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The rows barely outnumber the features, where training rows look much nearer than new ones."""
    sites = [blobs(200, seed=seed, **WIDE) for seed in (1, 2)]
    return fedgeom.fit(sites, out=tmp_path_factory.mktemp("run"), **QUICK)


def test_new_rows_like_the_training_data_are_marked_at_about_the_stated_rate(run):
    new = blobs(4000, seed=3, **WIDE)
    labels, doubts = run.model.predict_with_doubt(new)
    assert 0.01 < np.mean(doubts != "") < 0.08
    assert (labels == run.model.predict(new)).all()
    assert np.mean(run.model.predict_with_doubt(new, rate=0.01)[1] != "") < 0.02


def test_the_command_names_each_doubt_in_a_last_column(run, tmp_path):
    known = blobs(400, seed=3, **WIDE)
    ant, bee = (known["embedding"][known["label"] == name].mean(0) for name in ("ant", "bee"))
    foreign = 2 * np.random.default_rng(0).normal(size=200)
    data = write_table(tmp_path / "new.npz", {"embedding": np.stack([ant, (ant + bee) / 2, foreign, 1000 * ant])})
    done = cli("predict", run.folder, data, "--out", tmp_path / "out.csv", "--abstain", "--probabilities")
    rows = rows_of(tmp_path / "out.csv")
    assert list(rows[0])[-2:] == ["p_dog", "doubt"]
    assert [row["doubt"] for row in rows] == ["", "unsure", "unfamiliar", "unfamiliar"]
    assert "1 as unsure and 2 as unfamiliar" in done.stdout and "5%" in done.stdout
    refused = cli("predict", run.folder, data, "--out", tmp_path / "out.csv", "--abstain-rate", 0.07, status=2)
    assert "0.01, 0.02, 0.05" in refused.stderr


def test_what_the_model_stores_has_no_entry_for_single_rows(run):
    stored = load_file(run.folder / "model/abstention.safetensors")
    assert [stored[name].shape for name in abstention.TENSORS] == [(200, 200), (), (len(abstention.RATES), 3)]
    assert len(stored) == 3


def test_a_model_without_statistics_says_why_it_cannot_abstain(run, tmp_path):
    old = Path(__file__).parents[1] / "fixtures/format-1"
    done = cli("predict", old / "run", old / "data.npz", "--out", tmp_path / "out.csv", "--abstain", status=2)
    assert "Fit it again" in done.stderr and not (tmp_path / "out.csv").exists()
    few = fedgeom.fit([blobs(60)], out=tmp_path / "few", **QUICK)
    recalibrated = fedgeom.fit([blobs(120)], out=tmp_path / "ccvr", method="fedjoint+ccvr", **QUICK)
    for model in (few.model, recalibrated.model):
        with pytest.raises(fedgeom.InputError, match="cannot abstain"):
            model.predict_with_doubt(blobs(5))


def test_damaged_statistics_are_refused_and_removed_ones_only_end_abstaining(run, tmp_path):
    folder = shutil.copytree(run.folder / "model", tmp_path / "model")
    (folder / "abstention.safetensors").write_bytes(b"damaged")
    with pytest.raises(fedgeom.InputError, match="damaged"):
        fedgeom.load(folder)
    (folder / "abstention.safetensors").unlink()
    new = blobs(9, **WIDE)
    assert (fedgeom.load(folder).predict_proba(new) == run.model.predict_proba(new)).all()
