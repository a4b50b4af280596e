import json

import numpy as np
import pytest
from helpers import blobs, cli, close, rows_of, summary_of, take, write_table
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_auc_score

import fedgeom
from fedgeom.evaluation.intervals import for_auroc, wilson


def skewed(rows, seed, classes=2):
    """Ants are a tenth as common as any other class."""
    data = blobs(rows, classes=classes, seed=seed, distance=1.5)
    return take(data, (data["label"] != "ant") | (np.arange(rows) % 10 == 0))


TRAIN, TEST, VALIDATION = (skewed(2000, seed) for seed in range(3))


@pytest.mark.parametrize(("successes", "trials"), [(0, 5), (8, 10), (30, 30)])
def test_wilsons_interval(successes, trials):
    close(wilson(successes, trials), binomtest(successes, trials).proportion_ci(method="wilson"))


def test_the_auroc_interval_covers_the_truth_and_is_not_empty_at_one():
    rng, area = np.random.default_rng(0), 0.855578  # Of unit normals 1.5 apart.
    seen = [np.mean(rng.normal(1.5, 1, (30, 1)) > rng.normal(0, 1, 40)) for _ in range(500)]
    assert 0.93 < np.mean([low < area < high for low, high in (for_auroc(sample, 30, 40) for sample in seen)]) < 0.985
    assert 0.7 < for_auroc(1.0, 10, 10)[0] < 0.95 < for_auroc(1.0, 10, 10)[1] == 1


@pytest.mark.parametrize("method", ["fedjoint", "fedavg"])
def test_balanced_prediction_lifts_the_rare_class(tmp_path, method):
    test = skewed(3000, 1, classes=3)
    done = fedgeom.fit([skewed(1500, 0, classes=3)], test=test, out=tmp_path, method=method)
    plain, balanced = done.summary["test"], done.summary["test"]["balanced_prediction"]
    for scores, predicted in ((plain, done.model.predict(test)), (balanced, done.model.predict(test, balanced=True))):
        close(list(scores["recall"].values()), recall_score(test["label"], predicted, average=None))
        close(scores["balanced_accuracy"], balanced_accuracy_score(test["label"], predicted))
    assert balanced["recall"]["ant"] > plain["recall"]["ant"] + 0.2
    assert balanced["balanced_accuracy"] > plain["balanced_accuracy"] + 0.03
    assert "threshold" not in plain


def test_two_classes_get_intervals_and_a_stored_threshold(tmp_path):
    train, test = write_table(tmp_path / "a.npz", TRAIN), write_table(tmp_path / "test.npz", TEST)
    shown = cli("fit", train, "--test", test, "--threshold", "0.2", "--out", tmp_path / "out").stdout
    cli("predict", tmp_path / "out", test, "--probabilities", "--out", tmp_path / "p.csv")
    rows, scores = rows_of(tmp_path / "p.csv"), summary_of(tmp_path / "out")["test"]
    assert list(rows[0]) == ["id", "label", "confidence", "p_ant", "p_bee"]
    assert all(row["confidence"] == row[f"p_{row['label']}"] for row in rows)
    p, positive = np.array([float(row["p_ant"]) for row in rows]), TEST["label"] == "ant"
    assert [row["label"] == "ant" for row in rows] == (p >= 0.2).tolist()
    assert json.loads((tmp_path / "out/model/model.json").read_text())["decision"] == {
        "positive": "ant",
        "threshold": 0.2,
    }

    expected = [np.mean(p[positive] >= 0.2), np.mean(p[~positive] < 0.2), roc_auc_score(positive, p)]
    for name, value in zip(["sensitivity", "specificity", "auroc"], expected, strict=True):
        close(scores[name], value, 1e-3)
        assert scores[f"{name}_interval"][0] < scores[name] < scores[f"{name}_interval"][1]
    assert all(text in shown for text in ("Sensitivity", "AUROC", "95% interval", "Test labels can be wrong too"))


def test_a_threshold_can_be_chosen_on_validation_data_but_never_on_the_test(tmp_path):
    wanted = {"decision.sensitivity": 0.9}
    with pytest.raises(fedgeom.InputError, match=r"needs data\.validation"):
        fedgeom.fit([TRAIN], test=TEST, out=tmp_path, settings=wanted)
    scores = fedgeom.fit([TRAIN], test=TEST, out=tmp_path, settings=wanted | {"data.validation": VALIDATION}).summary
    assert 0.9 <= scores["validation"]["sensitivity"] < 0.92
    assert scores["test"]["sensitivity"] > 0.8


def test_the_balanced_threshold_is_balanced_prediction(tmp_path):
    settings = {"decision.threshold": "balanced", "decision.positive": "bee"}
    done = fedgeom.fit([TRAIN], test=TEST, out=tmp_path, settings=settings)
    assert done.summary["test"]["threshold"] == pytest.approx(0.91, abs=0.03)
    assert done.model.predict(TEST).tolist() == done.model.predict(TEST, balanced=True).tolist()


def test_a_threshold_needs_two_classes_and_a_test_set_need_not_have_both(tmp_path):
    with pytest.raises(fedgeom.InputError, match="need two classes, and there are 4"):
        fedgeom.fit([blobs()], out=tmp_path, settings={"decision.threshold": 0.3})
    scores = fedgeom.fit([TRAIN], test=take(TEST, TEST["label"] == "bee"), out=tmp_path).summary["test"]
    assert "specificity" in scores
    assert not {"sensitivity", "auroc"} & set(scores)
