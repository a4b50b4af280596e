from collections import Counter

import numpy as np
import pytest
from helpers import blobs, build, take

import fedgeom
from fedgeom.data.checks import census
from fedgeom.data.class_names import suspicious_names, unify
from fedgeom.data.groups import fold_groups


def warnings_of(tmp_path, sites, **options):
    return "\n".join(fedgeom.fit(sites, out=tmp_path / "out", **options).summary["warnings"])


def test_names_that_differ_in_case_or_spacing_take_the_commonest_spelling():
    training = Counter({"Sea Lion": 2, "sea lion": 5, "sea  lion": 1, "cat": 1})
    classes, (note,) = unify(training, ["SEALION", "Cat"], {}, merge=True)
    assert Counter(classes.values()) == {"sea lion": 4, "cat": 2}
    assert "'Sea Lion' into 'sea lion'" in note
    assert unify(Counter("aA"), [], {}, merge=False) == ({"A": "A", "a": "a"}, [])


@pytest.mark.parametrize(
    ("first", "second", "suspect"),
    [
        ({"melanoma": 90, "melanmoa": 2}, {}, "melanmoa=melanoma"),
        ({"colour": 50}, {"color": 40}, "color=colour"),
        ({"sea_lion": 50, "sea-lion": 40}, {}, "sea-lion=sea_lion"),
        ({"1": 50}, {"1.0": 40}, "1.0=1"),
        ({"cat": 50, "car": 40}, {"cat": 50}, None),
        ({"grade 1": 90, "grade 2": 2}, {"grade 3": 5}, None),
        ({"type a": 90, "type b": 2}, {"type c": 5, "type d": 5}, None),
        ({"-1": 90}, {"1": 3}, None),
        ({"T-shirt/top": 9, "tench, Tinca tinca": 9}, {}, None),
    ],
)
def test_likely_misspellings_are_pointed_out_with_the_remedy(first, second, suspect):
    warnings = suspicious_names({"a": Counter(first), "b": Counter(second)})
    assert [f'--rename-class "{suspect}"' in text for text in warnings] == ([True] if suspect else [])


@pytest.mark.parametrize("cell", ["cat, dog", "cat/dog", "fox;eel", "['cat', 'dog']", "cat and dog"])
def test_a_cell_with_several_labels_is_warned_of(cell):
    (warning,) = suspicious_names({"a": Counter({"cat": 50, "dog": 50, cell: 1})})
    assert "several labels" in warning


@pytest.mark.parametrize(
    ("sites", "is_warned"),
    [
        ([["cat", "dog"], ["Katze", "Hund"]], True),
        ([["cat", "dog"], ["dog", "fox"], ["Katze", "Hund"], ["Hund"]], True),
        ([["cat", "dog"], ["fox", "eel"], ["dog", "fox"]], False),
        ([["cat"], ["dog"], ["fox", "eel"]], False),
        ([["0", "1"], ["2", "3"]], False),
    ],
)
def test_sites_that_share_no_class_name_are_warned_of(sites, is_warned):
    warnings = suspicious_names({f"s{at}": Counter(names) for at, names in enumerate(sites)})
    assert ["share no class name" in text and "--rename-class" in text for text in warnings] == [True] * is_warned


def test_one_class_under_two_names_is_found_by_its_mean_and_label_skew_is_not(tmp_path):
    north, south = blobs(), blobs(seed=1)
    skewed = [take(north, north["label"] != "cat"), take(south, south["label"] != "dog")]
    assert warnings_of(tmp_path / "skewed", skewed) == ""
    south["label"] = np.where(south["label"] == "dog", "Hund", south["label"])
    said = warnings_of(tmp_path, [north, take(south, slice(200))])
    assert said.endswith("""'Hund' and 'dog'. If each pair is one class, add --rename-class "Hund=dog".""")


def test_test_data_with_no_known_class_is_refused(tmp_path):
    test = blobs(20) | {"label": ["Hund", "Katze"] * 10}
    with pytest.raises(fedgeom.InputError, match=r"none of the model's classes.*'Hund', 'Katze'.*--rename-class"):
        fedgeom.fit([blobs()], out=tmp_path, test=test)


def test_merged_and_renamed_classes_train_as_clean_ones(tmp_path):
    clean = blobs(200)
    messy = clean | {"label": [*(f" {name.upper()}" for name in clean["label"][:50]), *clean["label"][50:]]}
    messy["label"] = ["kat" if name == "cat" else name for name in messy["label"]]
    expected = fedgeom.fit([clean], out=tmp_path / "clean")
    actual = fedgeom.fit([messy], out=tmp_path / "messy", settings={"data.rename_classes.kat": "cat"})
    assert actual.audit("site-0") == expected.audit("site-0")
    with pytest.raises(fedgeom.InputError, match="Did you mean 'kat'"):
        fedgeom.fit([messy], out=tmp_path / "other", settings={"data.rename_classes": {"katt": "cat"}})


def test_the_census_is_short_and_keeps_the_rare_classes():
    assert census({"north": Counter(cat=3), "(test)": Counter(cat=1, dog=12)}).splitlines() == [
        "Class  north  (test)",
        "cat        3       1",
        "dog        -      12",
        "All        3      13",
    ]
    large = census({f"s{site}": Counter({f"c{at}": 100 - at for at in range(100)}) for site in range(50)})
    assert len(large.splitlines()) == 23
    assert "c99" in large
    assert large.endswith("Not shown: 80 commoner classes and 42 more sites.")


def test_rare_classes_duplicates_and_shared_groups_are_reported(tmp_path):
    data = blobs(200) | {"patient": np.arange(200) // 4}
    site, test = take(data, [*range(150), 0, 1]), take(data, range(148, 200))
    site["label"][-1] = "fox"
    said = warnings_of(tmp_path, {"north": site}, test=test, group_column="Patient")
    assert "under 20 training rows in all: 'fox'" in said
    assert "such as '1' and '151'. Extra copies: 2; sets of copies whose labels disagree: 1." in said
    assert "2 test rows are duplicates of training rows" in said
    assert "1 groups are in both the training and the test data, so the test scores are too good: '37'" in said


def test_clean_data_gets_no_warning(tmp_path):
    assert warnings_of(tmp_path, [blobs(), blobs(seed=1)], test=blobs(seed=2)) == ""


def test_a_group_and_its_copies_share_a_fold():
    hashes, groups = np.array([7, 3, 9, 9, 5, 4]), np.array(["a", "a", "a", "b", "b", ""], object)
    assert fold_groups(hashes, groups).tolist() == [3, 3, 3, 3, 3, 4]
    data = blobs(200) | {"patient": np.arange(200) // 20}
    _, sites = build({"data": {"sites": {"a": data}, "group_column": "patient"}})
    assert sites["a"].groups.unique(return_counts=True)[1].tolist() == [20] * 10


def test_grouping_finds_a_patient_whose_images_vouch_for_each_other(tmp_path):
    """Near-copies of one mislabelled patient teach the head their own label, unless they share a fold."""
    patients, rng = blobs(120, width=128), np.random.default_rng(0)
    patients["label"][:12] = np.where(patients["label"][:12] == "ant", "bee", "ant")
    data = take(patients | {"patient": np.arange(120)}, np.arange(120).repeat(6))
    data["embedding"] += 0.01 * rng.normal(size=data["embedding"].shape).astype("f4")

    def found(name, **options):
        audit = fedgeom.fit([data], out=tmp_path / name, **options).audit("site-0")
        return sum(row["flagged"] and int(row["id"]) < 72 for row in audit)

    assert found("grouped", group_column="patient") > 36 > found("apart")


def test_a_group_column_that_no_site_has_is_an_error(tmp_path):
    with pytest.raises(fedgeom.InputError, match=r"no column 'patient'.*--group-column"):
        fedgeom.fit([blobs()], out=tmp_path, group_column="patient")
    sites = {"a": blobs() | {"patient": np.arange(300)}, "b": blobs(seed=1)}
    assert "Site 'b' names no 'patient' for 300 rows" in warnings_of(tmp_path, sites, group_column="patient")


def test_a_coarse_group_column_is_warned_of(tmp_path):
    assert "only 2 different values" in warnings_of(tmp_path, [blobs() | {"sex": [0, 1] * 150}], group_column="sex")


def test_too_many_classes_are_refused(tmp_path):
    with pytest.raises(fedgeom.InputError, match="2,001 classes, and the limit is 2,000"):
        fedgeom.fit([(np.ones((2001, 2)), range(2001))], out=tmp_path)


def feature_table(seed, units=(1, 1, 1, 1), order=slice(None)):
    data = blobs(200, classes=3, width=4, seed=seed)
    columns = list(zip(["Age", "body mass", "dose", "ph"], ((data["embedding"] + 9) * units).T, strict=True))
    return dict(columns[order]) | {"label": data["label"]}


@pytest.mark.parametrize("method", ["fedjoint", "fedavg"])
def test_features_are_matched_by_name_and_scaled(tmp_path, method):
    def probabilities(name, units, order):
        sites = [feature_table(0, units), feature_table(1, units, order)]
        done = fedgeom.fit(sites, out=tmp_path / name, method=method, test=feature_table(2, units, order))
        assert done.summary["test"]["accuracy"] > 0.95
        return done.model.predict_proba(feature_table(2, units, order) | {"extra": range(200)})

    plain = probabilities("plain", (1, 1, 1, 1), slice(None))
    assert np.abs(probabilities("mixed", (1e6, 1, 1e-6, 30), slice(None, None, -1)) - plain).mean() < 0.01


def test_tables_from_python_keep_their_names_and_gaps(tmp_path):
    import pandas

    frames = [pandas.DataFrame(feature_table(0)), pandas.DataFrame(feature_table(1, order=slice(None, None, -1)))]
    pairs = [(frame.drop(columns="label"), frame["label"].astype("string").mask(frame.index == 3)) for frame in frames]
    done = fedgeom.fit(pairs, out=tmp_path)
    assert (done.summary["classes"], done.summary["sites"][1]["samples"]) == (["ant", "bee", "cat"], 199)
    assert np.mean(done.model.predict(frames[1].to_dict("records")) == frames[1]["label"]) > 0.95


def test_a_column_setting_that_suits_no_source_is_an_error(tmp_path):
    for key, value in {"ignore_columns": ["doze"], "image_column": "doze"}.items():
        with pytest.raises(fedgeom.InputError, match=f"the nearest is 'dose'. Correct data.{key}"):
            fedgeom.fit([feature_table(0)], out=tmp_path, settings={f"data.{key}": value})


def test_sites_that_are_spelt_two_ways_are_refused(tmp_path):
    with pytest.raises(fedgeom.InputError, match="differ only in case or spacing"):
        fedgeom.fit([blobs() | {"site": ["St Mary", "st  Mary"] * 150}], site_column="site", out=tmp_path)


def test_another_zero_point_is_warned_of(tmp_path):
    shifted = feature_table(1) | {"dose": feature_table(1)["dose"] * 1.8 + 32}
    assert "'dose' is typically" in warnings_of(tmp_path, [feature_table(0), shifted])


def doses(low_rows, high_rows, seed, unit=1):
    level = np.repeat([1, 100], [low_rows, high_rows])
    dose, age = np.random.default_rng(seed).uniform(0.9, 1.1, (2, len(level)))
    return {"dose": unit * level * dose, "age": 40 * age, "label": np.where(level == 1, "low", "high")}


def test_a_difference_that_the_classes_explain_is_not_taken_for_units(tmp_path):
    assert "typically" not in warnings_of(tmp_path / "same", [doses(80, 20, 0), doses(20, 80, 1)])
    assert "different units" in warnings_of(tmp_path / "other", [doses(80, 20, 0), doses(20, 80, 1, unit=1000)])


def test_sites_with_no_class_in_common_are_told_that_this_may_explain_a_difference(tmp_path):
    assert "Their classes differ too" in warnings_of(tmp_path, [doses(80, 0, 0), doses(0, 80, 1)])


def test_features_that_sites_do_not_share_or_measure_alike_are_named(tmp_path):
    lacking = feature_table(1, order=slice(3))
    with pytest.raises(fedgeom.InputError, match="has numbers in 'ph'"):
        fedgeom.fit([feature_table(0), lacking], out=tmp_path)
    with pytest.raises(fedgeom.InputError, match="One model cannot take both"):
        fedgeom.fit([feature_table(0), blobs(width=4)], out=tmp_path)
    sites = {"kilograms": feature_table(0), "grams": feature_table(1, (1, 1000, 1, 1), slice(3))}
    assert "'body_mass' is typically" in warnings_of(tmp_path, sites, settings={"data.ignore_columns": ["pH"]})
    with pytest.raises(fedgeom.InputError, match="no column 'dose'"):
        fedgeom.load(tmp_path / "out").predict(feature_table(2, order=slice(2)))
