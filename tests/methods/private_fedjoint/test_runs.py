"""Private fedjoint through `fit` and `run`. Its noise cannot be seeded, so every margin here is wide."""

import json

import numpy as np
import pytest
import torch
from helpers import cli, take, write_table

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
    assert all("privacy noise" in site["trust"]["reason"] for site in tight_run.summary["sites"])
    test = STUDY["data"]["test"]
    assert np.mean(loose_run.model.predict(test) == test["label"]) == pytest.approx(loose["accuracy"])


def test_fit_writes_pages_and_names_epsilon_as_what_differs(tmp_path):
    sites = [write_table(tmp_path / f"{name}.npz", blobs(400, seed=seed)) for seed, name in enumerate("ab")]
    cli("fit", *sites, "--out", tmp_path / "run", "--set", "privacy.epsilon=8")
    assert (tmp_path / "run/sites/a/audit.html").exists()
    # A release that knows no private head then asks for an upgrade, and does not call the model damaged.
    assert json.loads((tmp_path / "run/model/model.json").read_text())["format"] == 2
    assert "privacy.epsilon was 8" in cli("fit", *sites, "--out", tmp_path / "run", status=2).stderr


def test_however_noisy_the_shared_model_a_site_gets_one_as_good_as_its_fit_alone(tmp_path):
    partial, test = blobs(400, seed=1), blobs(2000, seed=2)
    sites = {"a": blobs(400), "b": take(partial, partial["label"] > "ant")}
    settings = {"privacy.epsilon": 0.01, "report.pages": False}
    run = fedgeom.fit(sites, site_tests={"a": test}, out=tmp_path / "run", settings=settings, progress=False)
    alone = fedgeom.fit({"a": sites["a"]}, out=tmp_path / "alone", settings={"report.pages": False}, progress=False)
    tested, untested = run.summary["sites"]
    for name, model in {"alone": alone.model, "shared": run.model, "adapted": run.site_model("a")}.items():
        assert tested["accuracy"][name] == pytest.approx(np.mean(model.predict(test) == test["label"]))
    assert tested["accuracy"]["adapted"] > tested["accuracy"]["alone"] - 0.05
    assert np.mean(run.site_model("b").predict(sites["b"], balanced=True) == sites["b"]["label"]) > 0.85
    assert "accuracy" not in untested
    assert any("Only the shared model is differentially private" in warning for warning in run.summary["warnings"])


def test_a_sites_model_abstains_by_its_own_rows_and_the_shared_one_cannot(tmp_path):
    test, settings = blobs(2000, seed=2), {"privacy.epsilon": 8, "report.pages": False}
    sites = {"a": blobs(600), "one class": take(test, test["label"] == "ant")}
    run = fedgeom.fit(sites, out=tmp_path, settings=settings, progress=False)
    assert 0.01 < np.mean(run.site_model("a").predict_with_doubt(test, rate=0.05)[1] != "") < 0.12
    assert run.site_model("one class").classes == run.model.classes
    with pytest.raises(fedgeom.InputError, match="only a site's own model"):
        run.model.predict_with_doubt(test)


def test_any_site_can_adapt_since_a_failure_would_tell_the_coordinator_of_its_rows(tmp_path):
    data = blobs(200)
    copies = data | {"embedding": np.ones_like(data["embedding"])}
    sites = {"usual": data, "copies": copies, "zeros": data | {"embedding": 0 * data["embedding"]}}
    sites |= {f"{rows} rows": take(blobs(20, seed=rows), slice(rows)) for rows in (1, 2, 3)}
    run = fedgeom.fit(sites, out=tmp_path, settings={"privacy.epsilon": 3, "report.pages": False}, progress=False)
    assert all(np.isfinite(run.site_model(site).predict_proba(data)).all() for site in sites)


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
    assert doubts_about(flagged, posterior, scores, flagged.long(), ["a", "b"], relative_noise=0.05)["site"] == doubt
