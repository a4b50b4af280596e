"""`FedJointClassifier`, used as a user of scikit-learn would use it."""

import pickle
import subprocess
import sys
import tempfile
from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import fedgeom
from fedgeom import FedJointClassifier

pytestmark = pytest.mark.filterwarnings("ignore:No label is|No row labelled|Over half the:UserWarning")

ROWS = 600
_rng = np.random.default_rng(0)
TRUTH = _rng.integers(3, size=ROWS)
X = (4 * np.eye(6)[TRUTH] + _rng.normal(size=(ROWS, 6))).astype(np.float32)
SITES = _rng.choice(["north", "south"], ROWS)
WRONG = (SITES == "south") & (_rng.random(ROWS) < 0.3)
Y = np.where(WRONG, (TRUTH + _rng.integers(1, 3, ROWS)) % 3, TRUTH)
FRAME = pd.DataFrame(X, columns=list("abcdef"), index=np.arange(ROWS)[::-1])


@cache
def fitted():
    return FedJointClassifier().fit(X, Y, SITES)


def quick(**parameters):
    return FedJointClassifier(exchanges=6, **parameters)


@parametrize_with_checks([FedJointClassifier()])
def test_it_passes_every_check_of_scikit_learn(estimator, check):
    check(estimator)


def test_it_checks_the_names_of_a_data_frame():
    check_dataframe_column_names_consistency("FedJointClassifier", quick())


def test_the_audit_is_in_the_order_of_the_rows():
    classifier = fitted()
    assert WRONG[classifier.flagged_].mean() > 0.9
    assert classifier.flagged_[WRONG].mean() > 0.9
    assert classifier.p_wrong_[WRONG].mean() > 0.85 > 0.05 > classifier.p_wrong_[~WRONG].mean()
    assert (classifier.suggested_ == TRUTH).mean() > 0.98
    assert classifier.score(X, TRUTH) > 0.98
    assert classifier.noise_rates_ == pytest.approx({"north": 0, "south": WRONG[SITES == "south"].mean()}, abs=0.02)
    assert classifier.trust_["south"] == {
        "verdict": "trusted",
        "classes": {label: {"verdict": "trusted"} for label in range(3)},
    }


@pytest.mark.parametrize("kind", ["embeddings", "table with gaps"])
def test_it_gives_what_fit_gives(tmp_path, kind):
    x = X if kind == "embeddings" else np.where(np.random.default_rng(1).random(X.shape) < 0.05, np.nan, X)
    inputs = {"embedding": x} if kind == "embeddings" else dict(zip("abcdef", x.T, strict=True))
    options = {"site_column": "site", "settings": {"report.pages": False, "report.gains": False}, "progress": False}
    run = fedgeom.fit([inputs | {"label": Y, "site": SITES}], out=tmp_path, **options)
    classifier = FedJointClassifier(scaling="standard" if kind == "embeddings" else "per-feature").fit(x, Y, SITES)
    np.testing.assert_allclose(classifier.predict_proba(x), run.model.predict_proba(inputs), atol=1e-4)
    for row in (*run.audit("north"), *run.audit("south")):
        assert classifier.p_wrong_[int(row["id"])] == pytest.approx(row["p_wrong"], abs=1e-4)
        assert classifier.flagged_[int(row["id"])] == row["flagged"]


def test_it_writes_and_prints_nothing_even_when_memory_is_short(tmp_path, monkeypatch, capfd):
    expected = fitted().p_wrong_
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(tempfile, "mkdtemp")
    monkeypatch.setattr("fedgeom.engines.local._MEMORY_SHARE", 0)
    np.testing.assert_array_equal(FedJointClassifier().fit(X, Y, SITES).p_wrong_, expected)
    assert not any(tmp_path.iterdir())
    assert tuple(capfd.readouterr()) == ("", "")


def test_importing_fedgeom_imports_no_heavy_package():
    script = "import sys, fedgeom; assert 'FedJointClassifier' in dir(fedgeom); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"sklearn", "torch", "numpy", "pandas"} & set(imported.split())
    assert not hasattr(fedgeom, "FedJointRegressor")


NAMES = np.array(["Cat", "cat", "NA"])
"""A reader of files would merge the first two, and take the last for a missing label."""


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (NAMES[Y], "U"),
        (NAMES[Y].tolist(), "U"),
        (pd.Series(NAMES[Y]), "O"),
        (pd.Series(NAMES[Y], dtype="category"), "O"),
        (np.array([-1, 10, 2], np.int8)[Y], "i"),
        (Y.astype(object), "O"),
        (pd.Series(Y, dtype="Int64"), "i"),
        (pd.Series(Y, dtype="category"), "i"),
        (Y.astype(float), "f"),
        (Y == 1, "b"),
        (pd.Series(Y == 1, dtype="boolean"), "b"),
    ],
)
def test_labels_come_back_in_their_own_type(y, kind):
    classifier, given = quick().fit(X, y), np.asarray(y)
    predicted = classifier.predict(X)
    assert predicted.dtype == classifier.suggested_.dtype == given.dtype
    assert predicted.dtype.kind == kind
    assert (predicted == given)[~WRONG].mean() > 0.95
    assert classifier.classes_.tolist() == sorted(set(given.tolist())) == list(classifier.trust_["all"]["classes"])


@pytest.mark.parametrize(
    ("sites", "south"),
    [
        (pd.Series(SITES), "south"),  # Its index is not the frame's. Rows are matched by position.
        (pd.Series(SITES, dtype="category"), "south"),
        (pd.DataFrame({"site": SITES}), "south"),
        (np.where(SITES == "south", 10, 9).tolist(), 10),
        (SITES == "south", True),
        (np.where(SITES == "south", "", "A/b"), ""),
    ],
)
def test_sites_may_be_any_values(sites, south):
    classifier = FedJointClassifier().fit(FRAME, Y, sites)
    assert classifier.noise_rates_[south] == pytest.approx(fitted().noise_rates_["south"], abs=1e-3)
    assert classifier.feature_names_in_.tolist() == list("abcdef")


def test_one_site_is_the_same_as_none():
    alone, named = quick().fit(X, Y), quick().fit(X, Y, ["here"] * ROWS)
    np.testing.assert_array_equal(alone.p_wrong_, named.p_wrong_)
    assert alone.noise_rates_["all"] == named.noise_rates_["here"]


def test_a_class_and_a_site_of_one_row():
    y, sites = np.r_[7, Y[1:]], np.r_[SITES[:-1], ["tiny"]]
    with pytest.warns(UserWarning, match="No row labelled '7' is flagged"):
        classifier = FedJointClassifier().fit(X, y, sites)
    assert not classifier.flagged_[0]
    assert classifier.trust_["tiny"]["verdict"] == "doubtful"
    assert classifier.predict_proba(X).shape == (ROWS, 4)
    assert classifier.score(X, TRUTH) > 0.97


@pytest.mark.filterwarnings("ignore:.*is typically")
def test_sites_that_each_hold_one_class():
    assert FedJointClassifier().fit(X, TRUTH, sites=TRUTH).score(X, TRUTH) > 0.98


@pytest.mark.parametrize("rows", [2, 3, 5, 10, 30])
def test_a_handful_of_rows_is_learnt(rows):
    x, y = X[TRUTH < 2], TRUTH[TRUTH < 2]
    first = np.r_[np.flatnonzero(y == 0)[: rows // 2], np.flatnonzero(y == 1)[: rows - rows // 2]]
    classifier = FedJointClassifier(scaling="standard").fit(x[first], y[first])
    assert not classifier.flagged_.any()
    assert classifier.score(x, y) > (0.75 if rows == 2 else 0.85)


def test_gaps_are_filled_in_training_and_in_prediction():
    frame = FRAME.astype("Float64").assign(empty=np.nan, constant=1, flag=WRONG & False)
    frame.iloc[::10, 0] = pd.NA
    assert FedJointClassifier().fit(frame, Y, SITES).score(frame, TRUTH) > 0.95
    gap, mean = X[:5].copy(), X[:5].copy()
    gap[:, 1], mean[:, 1] = np.nan, X[:, 1].mean()
    np.testing.assert_allclose(fitted().predict_proba(gap), fitted().predict_proba(mean), atol=1e-5)


def test_units_do_not_matter():
    x, y = load_wine(return_X_y=True)
    assert cross_val_score(FedJointClassifier(), x, y, cv=3).mean() > 0.93


def test_rows_of_one_group_cannot_vouch_for_each_other():
    rng = np.random.default_rng(0)
    truth, wrong = np.arange(120) % 2, np.arange(120) < 18
    patients = np.c_[4 * truth + rng.normal(size=120), rng.normal(size=(120, 150))]
    x = patients.repeat(5, 0) + rng.normal(size=(600, 151)) / 100
    y, groups = (truth ^ wrong).repeat(5), np.arange(120).repeat(5)
    found = [
        FedJointClassifier(scaling="standard").fit(x, y, groups=given).flagged_[wrong.repeat(5)].mean()
        for given in (None, groups)
    ]
    assert found[0] < 0.1 < 0.3 < found[1]


def test_a_pipeline_passes_the_sites_on():
    frame = FRAME.assign(colour=NAMES[np.arange(ROWS) % 3])
    encoding = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    pipeline = make_pipeline(encoding, quick()).fit(frame, Y, fedjointclassifier__sites=SITES)
    assert pipeline[-1].noise_rates_.keys() == {"north", "south"}
    assert pipeline.score(frame, TRUTH) > 0.98


def test_cross_validation_cuts_the_sites_with_the_rows():
    found = cross_validate(quick(), FRAME, Y, cv=2, params={"sites": pd.Series(SITES)}, return_estimator=True)
    assert all(each.noise_rates_["north"] < 0.03 < 0.2 < each.noise_rates_["south"] for each in found["estimator"])


def test_metadata_routing_gives_it_the_sites_and_the_splitter_the_groups():
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline, params = make_pipeline(StandardScaler(), quick()), {"sites": SITES, "groups": SITES}
        found = cross_validate(pipeline, X, Y, cv=LeaveOneGroupOut(), params=params, return_estimator=True)
    assert [list(each[-1].noise_rates_) for each in found["estimator"]] == [["south"], ["north"]]
    assert found["estimator"][0][-1].flagged_.any()


def test_a_search_over_numpy_values_changes_the_fit():
    grid = {"penalties": [np.array([0.1]), (1000,)], "min_class_rows": np.array([5])}
    search = GridSearchCV(quick(), grid, cv=2, scoring="neg_log_loss", error_score="raise").fit(X, Y, sites=SITES)
    assert len(set(search.cv_results_["mean_test_score"])) == 2


def test_clone_and_pickle():
    copy = pickle.loads(pickle.dumps(fitted()))
    np.testing.assert_array_equal(copy.predict_proba(X), fitted().predict_proba(X))
    np.testing.assert_array_equal(clone(copy).fit(X, Y, SITES).p_wrong_, copy.p_wrong_)
    with pytest.raises(NotFittedError):
        clone(copy).predict(X)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": FRAME.assign(town="Ely", seen=pd.Timestamp(0))}, "'town', 'seen'.*OneHotEncoder"),
        ({"X": np.where(X > 6, np.inf, X)}, "infinity"),
        ({"X": np.ones_like(X)}, "Every row has the same values"),
        ({"y": np.zeros(ROWS)}, "only one class"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": [np.nan, *NAMES[Y[1:]].tolist()]}, "y contains NaN or None in 1 of its rows, first at position 0"),
        ({"y": pd.Series([*Y[1:], None], dtype="Int64")}, "y contains NaN.* position 599"),
        ({"y": pd.Series([*NAMES[Y[1:]], None], dtype="string").to_numpy()}, "y contains NaN"),
        ({"y": [1, *NAMES[Y[1:]].tolist()]}, "y has values of the types 'int', 'str'"),
        ({"sites": SITES[1:]}, r"sites has the shape \(599,\).* each of the 600 rows"),
        ({"sites": "hospital"}, "sites is 'hospital'"),
        ({"sites": pd.Series([None, *SITES[1:]])}, "sites contains NaN"),
        ({"groups": [1, 2]}, "groups has the shape"),
    ],
)
def test_bad_data_is_named(changes, message):
    classifier = deepcopy(fitted())
    with pytest.raises(ValueError, match=message):
        classifier.fit(**{"X": X, "y": Y} | changes)
    with pytest.raises(NotFittedError):
        classifier.predict(X)


@pytest.mark.parametrize("parameters", [{"scaling": "none"}, {"exchanges": 2}, {"penalties": [-1]}, {"penalties": 1}])
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))) as caught:
        FedJointClassifier(**parameters).fit(X, Y)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)  # As it returns from `n_jobs` workers.
