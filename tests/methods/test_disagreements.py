"""Sites that contradict each other, embeddings of another kind, and audits of a saved model's predictions."""

import numpy as np
import pytest
import torch
from helpers import blobs, run_stages, samples_of, task_for

import fedgeom
from fedgeom.core.closing import Closing
from fedgeom.methods.fedjoint import FedJoint
from fedgeom.methods.fedjoint.auditing import audit_predictions
from fedgeom.stats import disagreement

QUICK = {"report.pages": False, "report.gains": False}


def swapped(data):
    labels = data["label"]
    return data | {"label": np.where(labels == "ant", "bee", np.where(labels == "bee", "ant", labels))}


def doubts_at(sites):
    names = sorted({name for data in sites.values() for name in data["label"]})
    samples = {
        site: samples_of(data["embedding"], np.searchsorted(names, data["label"])) for site, data in sites.items()
    }
    stages = FedJoint().stages(task_for(samples, len(names)))[:2]
    done = run_stages([*stages, Closing(stages, list(sites))], samples)
    return {site: done.audit(site).doubts for site in sites}


def test_a_large_site_that_swaps_two_classes_is_named_with_those_that_it_outvotes(tmp_path):
    sites = {"large": swapped(blobs(900)), "east": blobs(300, seed=1), "west": blobs(300, seed=2)}
    summary = fedgeom.fit(sites, out=tmp_path, settings=QUICK).summary
    assert [site["trust"]["verdict"] for site in summary["sites"]] == ["doubtful"] * 3
    assert [entry["verdict"] for entry in summary["sites"][0]["trust"]["classes"].values()].count("doubtful") == 2
    (warning,) = (text for text in summary["warnings"] if "contradict" in text)
    assert all(words in warning for words in ("'large'", "'east'", "'ant' are mostly labelled 'bee' elsewhere"))
    assert "'cat'" not in warning


@pytest.mark.parametrize(("others", "named"), [(1, {"odd", "0"}), (3, {"odd"})])
def test_a_swap_is_found_between_two_equal_sites_and_in_a_minority(others, named):
    doubts = doubts_at(
        {"odd": swapped(blobs(400, seed=9))} | {str(seed): blobs(400, seed=seed) for seed in range(others)}
    )
    assert {site for site in doubts if doubts[site]["site"] == "contradicted"} == named
    assert doubts["odd"]["disagreements"] == {"labels": [["0", "1"], ["1", "0"]]}


def test_frequent_errors_and_a_few_rows_are_no_contradiction():
    elsewhere = torch.tensor([[100.0, 0], [0, 100]])
    assert disagreement.contradictions(torch.tensor([[55.0, 0], [45, 100]]), elsewhere) == []
    assert disagreement.contradictions(torch.tensor([[0.0, 0], [4, 100]]), elsewhere) == []
    assert disagreement.contradictions(torch.tensor([[10.0, 0], [90, 100]]), elsewhere) == [(1, 0)]


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        (lambda x: x * 50, "other-scale"),
        (lambda x: x / 4, "other-scale"),
        (lambda x: x[:, ::-1].copy(), "other-encoder"),
    ],
    ids=["larger", "smaller", "other encoder"],
)
def test_only_the_site_with_other_embeddings_is_doubted(change, doubt):
    sites = {str(seed): blobs(200, width=64, seed=seed, distance=12) for seed in range(3)}
    sites["0"]["embedding"] = change(sites["0"]["embedding"])
    found = {site: doubts["disagreements"] for site, doubts in doubts_at(sites).items() if "disagreements" in doubts}
    assert found == {"0": {"inputs": doubt}}


def test_a_site_is_not_trusted_when_most_of_its_classes_are_doubtful():
    (doubts,) = doubts_at({"only": blobs(160, distance=6)}).values()
    assert set(doubts["classes"].values()) == {"scarce-class"}
    assert doubts["site"] == "doubtful-classes"


@pytest.mark.parametrize("wrong", [0, 60])
def test_a_batch_is_audited_from_predictions_whatever_its_class_shares(wrong):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 400, p=[0.7, 0.25, 0.05])
    log_p = torch.tensor(4 * (4 * np.eye(3)[truth] + rng.normal(size=(400, 3)))).log_softmax(1)
    labels = torch.tensor(np.where(np.arange(400) < wrong, (truth + 1) % 3, truth))
    audit = audit_predictions(log_p, labels, ["a", "b", "c"])
    assert audit.p_wrong.mean() == pytest.approx(wrong / 400, abs=0.02)
    assert (audit.flagged != (torch.arange(400) < wrong)).sum() <= 4
    assert audit.doubts["site"] is None
