"""Private fedjoint through `fit` and `run`. Its noise cannot be seeded, so every margin here is wide."""

import numpy as np
import pytest
import torch
from helpers import cli, write_table

import fedgeom
from fedgeom.methods.private_fedjoint.verdict import doubts_about
from fedgeom.testing.toys import blobs, swatches
from fedgeom.testing.tracing import build, run_stages

STUDY = {
    "data": {"train": blobs(3000), "test": blobs(300, seed=1)},
    "split": {"sites": 3},
    "noise": {"kind": "symmetric", "rate": 0.3},
    "privacy": {"secure_sums": True},
    "report": {"pages": False},
}


def test_a_study_sweeps_epsilon_and_pays_for_a_small_one(tmp_path):
    tight, loose = fedgeom.run(STUDY | {"sweep": {"privacy.epsilon": [0.01, 8]}}, out=tmp_path, progress=False)
    assert loose["accuracy"] > 0.85 and loose["detection_f1"] > 0.8
    tight_run, loose_run = (fedgeom.Run(tmp_path / "runs" / row["run"]) for row in (tight, loose))
    assert any("and they have 3,000" in warning for warning in tight_run.summary["warnings"])
    assert not any("rows" in warning for warning in loose_run.summary["warnings"])
    assert {site["trust"]["verdict"] for site in loose_run.summary["sites"]} == {"trusted"}
    test = STUDY["data"]["test"]
    assert np.mean(loose_run.model.predict(test) == test["label"]) == pytest.approx(loose["accuracy"])


def test_fit_writes_pages_and_names_epsilon_as_what_differs(tmp_path):
    sites = [write_table(tmp_path / f"{name}.npz", blobs(400, seed=seed)) for seed, name in enumerate("ab")]
    cli("fit", *sites, "--out", tmp_path / "run", "--set", "privacy.epsilon=8")
    assert (tmp_path / "run/sites/a/audit.html").exists()
    assert "privacy.epsilon was 8" in cli("fit", *sites, "--out", tmp_path / "run", status=2).stderr


@pytest.mark.slow
def test_the_model_exports(tmp_path):
    pytest.importorskip("onnxruntime")
    run = fedgeom.fit([blobs(400)], out=tmp_path / "run", settings={"privacy.epsilon": 8}, progress=False)
    run.model.export(tmp_path / "model.onnx")  # It compares the file's probabilities with the model's.
    assert (tmp_path / "model.onnx").stat().st_size > 1000


@pytest.mark.parametrize(("alpha", "low", "high"), [(1000, 0, 0.1), (0.05, 0.4, 1)])
def test_the_joint_likelihood_gets_weight_only_where_the_sites_labels_differ(alpha, low, high):
    split = {"split": {"kind": "dirichlet", "sites": 4, "alpha": alpha}, "noise": {}, "privacy": {"epsilon": 8}}
    done = run_stages(*build(STUDY | split))
    assert low <= done.stages[-2].findings(done.state).details["privacy"]["joint_weight"] <= high


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (blobs(60), {"methods": "fedavg"}, "fedavg has no private form"),
        (blobs(60), {"methods": "fedjoint+ggeur"}, "no add-on"),
        (swatches(60), {"model.name": "resnet-small", "model.image_size": 8}, "not from pixels"),
        ({"age": np.arange(60.0), "label": np.arange(60) % 2}, {}, "table of features"),
        (blobs(60), {"privacy.epsilon": 0}, "privacy.epsilon"),
        (blobs(60), {"privacy.epsilon": None, "privacy.delta": 1e-6}, "Set privacy.epsilon"),
    ],
)
def test_what_cannot_be_private_is_refused(tmp_path, data, settings, message):
    with pytest.raises(fedgeom.InputError, match=message):
        fedgeom.fit([data], out=tmp_path, settings={"privacy.epsilon": 3} | settings, progress=False)


@pytest.mark.parametrize(
    ("flagged_rows", "confidence", "doubt"),
    [(slice(0, None, 4), 0.95, None), (slice(0, None, 4), 0.6, "weak-flags"), (slice(-50, None), 0.95, "weak-flags")],
    ids=["errors throughout", "the model is lost", "only the hardest rows"],
)
def test_the_verdict(flagged_rows, confidence, doubt):
    flagged = torch.zeros(200, dtype=torch.bool)
    flagged[flagged_rows] = True
    scores = torch.stack([torch.linspace(5, 1, 200), torch.zeros(200)], 1).log_softmax(1)
    posterior = torch.tensor([confidence, 1 - confidence]).expand(200, 2)
    assert doubts_about(flagged, posterior, scores, flagged.long(), ["a", "b"])["site"] == doubt
