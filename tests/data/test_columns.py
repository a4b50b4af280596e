"""Tables with gaps and categories: which columns are used, how they are encoded, and what a saved model does."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from clinics import clinic
from helpers import blobs, build, cli, close, rows_of, run_stages, summary_of, take

import fedgeom
from fedgeom.config.data import DataSettings
from fedgeom.config.study import Study
from fedgeom.core.schema import Column, Schema
from fedgeom.data import one_hot
from fedgeom.data.corrections.reading import hash_text
from fedgeom.pipeline.partition import load
from fedgeom.pipeline.read import read_sources
from fedgeom.utils.progress import Progress
from fedgeom.utils.spreadsheet import write_csv

NAN = np.nan
QUICK = {"report.pages": False, "train.rounds": 10}


def as_csv(path, columns):
    rows = zip(*columns.values(), strict=True)
    write_csv(path, list(columns), ([str(cell).replace("nan", "") for cell in row] for row in rows))
    return path


def first_source(sites, **settings):
    data = DataSettings(sites={f"s{at}": site for at, site in enumerate(sites)}, **settings)
    sources, warnings = read_sources(data, None)
    return sources["sites.s0"], "\n".join(warnings)


def loaded(sites, **settings):
    raw, warnings = first_source(sites, **settings)
    return raw.features, warnings


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinics")
    sites = [as_csv(folder / "a.csv", clinic()), as_csv(folder / "b.csv", clinic(1, wards=("West", "annex")))]
    test = as_csv(folder / "test.csv", clinic(2, wards=("east", "roof")))
    return folder, cli("fit", *sites, "--test", test, "--out", folder / "out", "--set", "report.pages=false").stderr


def test_worked_encoding():
    colour = Column(name="colour", kind="category", categories=["blue", "Red"], marks_gaps=True)
    schema = Schema((Column(name="age", marks_gaps=True), colour, Column(name="mass")))
    values = {
        "age": np.float32([30, NAN, 50]),
        "colour": np.array(["red", "", "green"], object),
        "mass": np.float32([1, 2, NAN]),
    }
    expected = [[30, 0, 0, 1, 0, 1], [NAN, 1, NAN, NAN, 1, 2], [50, 0, NAN, NAN, 0, NAN]]
    np.testing.assert_array_equal(one_hot.encode(values, schema, 3), expected)


def test_gaps_are_filled_with_the_mean_over_all_sites():
    sites = {
        "a": {"x": [1, 2, None, 3, 4, 5], "y": [None] * 6, "z": range(6), "label": ["p", "q"] * 3},
        "b": {"x": [None, 15], "y": [2, 4], "z": [0, 1], "label": ["p", "q"]},
    }
    done = run_stages(*build({"methods": ["fedavg"], "data": {"sites": sites}, "train": {"rounds": 1}}))
    assert [stage.name for stage in done.stages][:2] == ["imputation", "scaling"]
    close(done.model["input.fill"], [5, 3, 0.75, 2])
    close(done.model["input.shift"], [5, 3, 0.75, 2])


def test_a_fit_uses_every_row_and_says_what_it_did(fitted):
    folder, said = fitted
    summary = summary_of(folder / "out")
    assert [site["samples"] for site in summary["sites"]] == [200, 200]
    assert (summary["features"], summary["test"]["samples"]) == (["dose", "marker", "smoker", "ward"], 200)
    assert summary["test"]["accuracy"] > 0.97
    assert summary["exchanges"] <= 14
    assert "dose: gaps are filled with the pooled mean, and marked by a further input." in said
    assert "ward: one input for each of 'annex', 'east', 'West'." in said.replace("'west'", "'West'")
    assert "does not know, and ignores: 'ward' in" in said
    assert json.loads((folder / "out/model/model.json").read_text())["format"] == 2


def test_evaluate_reads_a_table_as_training_did(fitted):
    folder, _ = fitted
    fedgeom.evaluate(folder / "out", [folder / "test.csv"], out=folder / "evaluation")
    assert summary_of(folder / "evaluation")["test"]["accuracy"] == summary_of(folder / "out")["test"]["accuracy"]


def test_test_rows_with_gaps_and_categories_that_copy_training_rows_are_found():
    (run,) = Study({"data": {"sites": {"a": clinic()}, "test": take(clinic(), range(4))}}, Path()).runs()
    assert "4 test rows are duplicates of training rows" in "".join(load(run, Progress(False)).warnings)


def test_an_unknown_category_counts_as_the_mixture_of_the_known_ones(fitted):
    model = fedgeom.load(fitted[0] / "out")
    rows = {"marker": [1005] * 3, "dose": [50] * 3, "smoker": ["NO", "yes", "sometimes"], "ward": ["east"] * 3}
    logits = np.diff(np.log(model.predict_proba(rows)))[:, 0]
    share = np.mean([clinic(seed)["smoker"] == "yes" for seed in (0, 1)])
    close(logits[2], (1 - share) * logits[0] + share * logits[1], 1e-3)
    without_ward = {name: column for name, column in rows.items() if name != "ward"}
    close(model.predict_proba(without_ward), model.predict_proba(rows | {"ward": [None] * 3}))


def test_the_onnx_file_takes_the_columns_as_they_are(fitted):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, data = fedgeom.load(fitted[0] / "out"), clinic(3, 20, wards=("east", "WEST", "roof", ""))
    data["marker"][:2] = NAN
    model.export(fitted[0] / "model.onnx")
    inputs = {
        "inputs": np.float32([data["dose"], data["marker"]]).T,
        "categories": np.array([data["smoker"], data["ward"]], object).T,
    }
    close(onnxruntime.InferenceSession(fitted[0] / "model.onnx").run(None, inputs)[0], model.predict_proba(data))


@pytest.mark.parametrize("method", ["fedrg", "moon+ggeur", "fed3r+ccvr", "solo"])
def test_other_methods_learn_from_gaps_and_categories(tmp_path, method):
    run = fedgeom.fit([clinic(), clinic(1)], test=clinic(2), method=method, out=tmp_path, settings=QUICK)
    assert run.summary["test"]["accuracy"] > 0.7
    assert np.mean(run.model.predict(clinic(2)) == clinic(2)["label"]) > 0.7


def test_a_simulation_can_make_noise_from_inputs_with_gaps():
    _, sites = build(
        {"data": {"train": clinic()}, "split": {"sites": 2}, "noise": {"kind": "instance-projection", "rate": 0.3}}
    )
    _, clean = build({"data": {"train": clinic()}, "split": {"sites": 2}})
    assert 0.15 < torch.cat([sites[name].y != clean[name].y for name in sites]).float().mean() < 0.45


def test_a_model_of_a_complete_table_is_stored_as_before_and_still_fills_gaps(tmp_path):
    data = blobs(100, classes=2, width=2)
    table = {"x": data["embedding"][:, 0] + 9, "y": data["embedding"][:, 1], "label": data["label"]}
    run = fedgeom.fit([table], out=tmp_path / "out", settings=QUICK)
    description = json.loads((tmp_path / "out/model/model.json").read_text())
    assert (description["format"], "columns" in description) == (1, False)
    with_gap, with_mean = run.model.predict_proba({"x": [None, table["x"].mean()], "y": [1, 1]})
    close(with_gap, with_mean)

    new = as_csv(tmp_path / "new.csv", {"id": "abc", "x": [NAN, NAN, 1], "y": [1, NAN, 1]})
    assert "has gaps in 'x', 'y'" in cli("predict", tmp_path / "out", new, "--out", tmp_path / "p.csv").stderr
    assert [bool(row["label"]) for row in rows_of(tmp_path / "p.csv")] == [True, False, True]

    unscaled = fedgeom.fit([table], method="fedavg", out=tmp_path / "raw", settings=QUICK | {"model.scaling": "none"})
    with pytest.raises(fedgeom.InputError, match="holds no means to fill it with"):
        unscaled.model.predict({"x": [None, 1], "y": [1, 1]})


def test_a_folder_of_the_first_release_is_continued_with_its_reading(tmp_path, capsys):
    data = take(clinic(), ~np.isnan(clinic()["dose"]))
    fedgeom.fit([data], out=tmp_path, method="fed3r", settings={"data.numbers_only": True, "report.pages": False})
    manifest = json.loads((tmp_path / "run.json").read_text())
    del manifest["identity"]["data.numbers_only"]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    again = {"out": tmp_path, "method": "fed3r", "settings": {"report.pages": False}}
    assert fedgeom.fit([data], **again).summary["features"] == ["dose", "marker"]
    assert "already done" in capsys.readouterr().err
    assert len(fedgeom.fit([data], **again, overwrite=True).summary["features"]) == 4


@pytest.mark.slow
def test_a_wide_table_is_fitted_without_its_covariance_or_refused_at_once(tmp_path, monkeypatch):
    def wide(seed):
        x, y = np.random.default_rng(seed).normal(size=(4200, 120)), np.arange(120) % 2
        x[:300] += y
        return {f"g{at}": 1000 * column for at, column in enumerate(x)} | {"label": y}

    monkeypatch.setenv("FEDGEOM_MEMORY", "1GB")
    run = fedgeom.fit([wide(0)], test=wide(1), out=tmp_path / "wide", settings=QUICK)
    assert run.summary["test"]["accuracy"] > 0.95
    assert run.summary["bytes_up"] < 4200**2
    with pytest.raises(fedgeom.InputError, match=r"Fed3R would need 1.3 GiB.*Use fewer features, or fedjoint"):
        fedgeom.fit([wide(0)], method="fed3r", out=tmp_path / "refused")


ROWS = np.arange(200)
USELESS = {
    "remark": ([f"seen on visit {row}" for row in ROWS], "data.text_column=remark"),
    "patient": ([["Ann", "Bo", "Cy"][row % 3] for row in ROWS], "an identifier or a note"),
    "animal": ([f"M{row // 8:03}" for row in ROWS], "serial codes"),
    "token": ([f"k{row * 2654435761:x}z" for row in ROWS], "seldom repeat"),
    "visit": ([f"2024-05-0{row % 3 + 1}" for row in ROWS], "dates or times"),
    "history": ([f"was seen before by the doctor in ward {row % 2}" for row in ROWS], "free text"),
    "mass": ([f"{row} {'kg' if row % 2 else 'lb'}" for row in ROWS], "do not all have the same unit"),
    "species": (["human"] * 200, "fewer than two categories"),
    "blank": ([None] * 200, "it is empty"),
    "label_ill": (clinic()["label"] == "ill", "it repeats the label"),
    "is_well": (1 * (clinic()["label"] == "well"), "it repeats the label"),
    "class_code": (7 + (clinic()["label"] == "well"), "it repeats the label"),
    "second_opinion": (np.where(ROWS < 20, "ill", clinic()["label"]), "mostly repeats the label"),
}


@pytest.mark.parametrize("name", USELESS)
def test_a_column_that_is_no_feature_is_left_out_with_the_cause(name):
    values, cause = USELESS[name]
    schema, said = loaded([clinic() | {name: values}])
    assert list(schema) == ["dose", "marker", "smoker", "ward"]
    assert said.startswith(f"Not used: '{name}', because")
    assert cause in said


def test_a_strong_feature_is_kept_with_a_warning_and_a_named_column_is_kept_too():
    data = clinic() | {"fever": 1 * (clinic()["label"] == "ill"), "patient": USELESS["patient"][0], "stage": ROWS % 3}
    schema, said = loaded([data], categorical_columns=["Patient", "stage"])
    categories = {column.name: column.categories for column in schema.columns}
    assert (categories["fever"], categories["patient"], categories["stage"]) == ([], ["Ann", "Bo", "Cy"], list("012"))
    assert said.startswith("'fever': it gives the label away")


def test_a_column_that_repeats_the_site():
    sites = [clinic(at) | {"town": [town] * 200, "altitude": [at] * 200} for at, town in enumerate(["Ulm", "Pau"])]
    schema, said = loaded(sites)
    assert ("town" in schema, "altitude" in schema) == (False, True)
    assert "Not used: 'town', because it only tells which site" in said
    assert "'altitude': it only tells which site" in said


def test_sites_whose_columns_differ():
    lacking = {name: column for name, column in clinic(1).items() if name != "ward"} | {"dose": [None] * 200}
    schema, said = loaded([clinic(), lacking])
    assert list(schema) == ["dose", "marker", "smoker"]
    assert said == "Not used: 'ward', because Site 's1' has no such column.\nSite 's1' has no value at all in 'dose'."
    with pytest.raises(fedgeom.InputError, match=r"has numbers in 'smoker'.*data\.categorical_columns"):
        loaded([clinic(), clinic(1) | {"smoker": ROWS % 2}])
    with pytest.raises(fedgeom.InputError, match=r"'dose' is in mg in Site 's0' and in g in Site 's1'"):
        loaded([clinic() | {"dose": [f"{row + 1} {unit}" for row in ROWS]} for unit in ("mg", "g")])


def test_rows_that_differ_only_in_their_categories_are_no_copies():
    table = {"a": list("pq") * 50, "b": list("rsuvw") * 20, "label": ["x"] * 50 + ["y"] * 50}
    _, sites = build({"data": {"sites": {"north": table}}})
    assert len(sites["north"].groups.unique()) == 10


@pytest.mark.parametrize("numbers_only", [False, True])
def test_corrections_still_match_once_other_categories_have_joined(tmp_path, numbers_only):
    data = take(clinic(), ~np.isnan(clinic()["dose"]))
    first = first_source([data], numbers_only=numbers_only)[0]
    row = {"site": ["s0"], "id": ["3"], "label": ["well"], "hash": [hash_text(first.inputs.hashes[3])]}
    sites, corrections = {"s0": data, "s1": clinic(1, wards=["annex"])}, [as_csv(tmp_path / "c.csv", row)]
    _, samples = build({"data": {"sites": sites, "corrections": corrections}})
    assert samples["s0"].certain.sum() == 1


def test_no_rare_value_is_left_in_a_real_sites_inputs():
    kind = Column(name="kind", kind="category", categories=list("abc"), marks_gaps=True)
    schema = Schema((Column(name="few", marks_gaps=True), kind, Column(name="most", marks_gaps=True)))
    values = {
        "few": np.float32([7, 8] + [NAN] * 8),
        "kind": np.array([*"aaaabbbc", "", "?"], object),
        "most": np.float32([NAN, *range(9)]),
    }
    x = one_hot.without_rare_values(one_hot.encode(values, schema, 10), schema, min_rows=3)
    np.testing.assert_array_equal(x[:, :2], [[NAN, 1]] * 10)
    assert x[:, 2:6].sum(0).tolist() == [7, 3, 0, 0]
    assert not x[:, 7].any()
