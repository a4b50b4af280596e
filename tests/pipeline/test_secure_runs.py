"""`privacy.secure_sums` in `fit` and `run`."""

import pytest
from helpers import NO_REPORTS, blobs, close

import fedgeom

SITES = {name: blobs(90, seed=seed) for seed, name in enumerate("abc")}
SHORT = {"train.rounds": 4, "report.pages": False}
SECURE = SHORT | {"privacy.secure_sums": True}
ONLY_SUMS = {
    method["name"]: all(upload["combine"] == "sum" for upload in method["uploads"]) or method["name"] == "ggeur"
    for method in fedgeom.list_methods()
    if method["family"] != "CLIP"
}
USUAL = ("fedjoint", "fedavg", "fedrg", "pooled")


def fit(out, method="fedavg", settings=SECURE, sites=SITES):
    return fedgeom.fit(sites, out=out, method=method, settings=settings, progress=False)


@pytest.mark.parametrize(
    "method",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in USUAL)) for name, ok in ONLY_SUMS.items() if ok],
)
def test_a_method_of_sums_gives_its_plain_result(tmp_path, method):
    plain, secure = fit(tmp_path / "plain", method, SHORT), fit(tmp_path / "secure", method)
    close(secure.model.predict_proba(SITES["a"]), plain.model.predict_proba(SITES["a"]), 1e-3)
    assert [site.get("flagged") for site in secure.summary["sites"]] == [
        s.get("flagged") for s in plain.summary["sites"]
    ]
    assert (secure.summary["bytes_up"] > 1.5 * plain.summary["bytes_up"]) == (method != "pooled")


@pytest.mark.parametrize("method", [name for name, ok in ONLY_SUMS.items() if not ok])
def test_any_other_method_is_refused_by_name_before_anything_is_written(tmp_path, method):
    with pytest.raises(fedgeom.InputError, match=f"{method} cannot run under secure sums: its field"):
        fit(tmp_path / "out", method)
    assert not (tmp_path / "out").exists()


def test_too_few_sites_in_a_sum_are_refused_or_warned_of(tmp_path):
    with pytest.raises(fedgeom.InputError, match="only one"):
        fit(tmp_path, sites={"a": SITES["a"]})
    with pytest.raises(fedgeom.InputError, match=r"train\.fraction"):
        fit(tmp_path, settings=SECURE | {"train.fraction": 0.5})
    two, changing = fit(tmp_path, settings=SECURE | {"train.fraction": 0.7}).summary["warnings"]
    assert "two sites" in two
    assert "train.fraction" in changing


def test_inputs_too_small_for_the_fixed_point_get_a_warning(tmp_path):
    tiny = {name: data | {"embedding": data["embedding"] * 1e-7} for name, data in SITES.items()}
    assert "secure sums round away" in fit(tmp_path, sites=tiny).summary["warnings"][-1]


def test_the_setting_is_part_of_a_runs_identity_only_if_it_is_on(tmp_path):
    assert "privacy" not in fit(tmp_path / "plain", settings=SHORT).summary["settings"]
    fit(tmp_path / "plain", settings=SHORT | {"privacy.secure_sums": False})
    fit(tmp_path / "secure")
    for folder, settings in (("plain", SECURE), ("secure", SHORT)):
        with pytest.raises(fedgeom.InputError, match=r"privacy\.secure_sums was"):
            fit(tmp_path / folder, settings=settings)


def test_a_study_can_sweep_it(tmp_path):
    study = {"methods": ["fedavg"], "data": {"train": blobs(), "test": blobs(seed=1)}, "split": {"sites": 3}}
    study |= {"train": {"rounds": 2}, "report": NO_REPORTS, "sweep": {"privacy.secure_sums": [False, True]}}
    plain, secure = fedgeom.run(study, out=tmp_path, progress=False)
    assert plain["accuracy"] == secure["accuracy"]
