"""`fedgeom evaluate`."""

import numpy as np
import pytest
from browser import NASTY, PHONE, overflows, visit
from helpers import blobs, cli, rows_of, summary_of, take, write_table

import fedgeom

TEST = blobs(300, seed=1, distance=2.5)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return fedgeom.fit([blobs(200)], test=TEST, out=out, settings={"report.pages": False}, progress=False)


def test_the_scores_are_those_of_the_run_in_all_and_for_each_set(run, tmp_path):
    first, second = (
        write_table(tmp_path / f"{name}.npz", take(TEST, rows))
        for name, rows in (("a", slice(100)), ("b", slice(100, None)))
    )
    done = cli("evaluate", run.folder / "model", first, f"late={second}", "--out", tmp_path / "out")
    summary = summary_of(tmp_path / "out")
    assert all(summary["test"][key] == run.summary["test"][key] for key in ("accuracy", "precision", "f1", "recall"))
    right = run.model.predict(TEST) == TEST["label"]
    assert [(each["name"], each["accuracy"]) for each in summary["sets"]] == [
        ("a", right[:100].mean()),
        ("late", right[100:].mean()),
    ]
    assert f"Test accuracy: {right.mean():.1%}" in done.stdout
    doubts = run.model.predict_with_doubt(TEST)[1]
    assert summary["test"]["abstention"]["accuracy"] == right[doubts == ""].mean() > right.mean()


def test_classes_are_matched_by_name_and_unusable_rows_are_listed(run, tmp_path, page):
    labels = np.array([{"ant": "Ant", "bee": "wasp", "cat": NASTY[1]}.get(name, name) for name in TEST["label"]])
    labels[0] = ""
    data, settings = {"embedding": TEST["embedding"], "kind": labels}, {"data.rename_classes": {"wasp": "bee"}}
    summary = fedgeom.evaluate(run.folder, [data], out=tmp_path, label_column="kind", settings=settings, progress=False)
    recall = summary["test"]["recall"]
    assert recall[NASTY[1]] == 0 and min(recall["ant"], recall["bee"]) > 0.8
    assert [row["id"] for row in rows_of(tmp_path / "skipped.csv")] == ["0"]
    assert f"no class '{NASTY[1]}'" in visit(page, tmp_path / "report.html").text_content("header")
    assert page.text_content(".headline").startswith(f"{summary['test']['accuracy']:.1%}")
    page.set_viewport_size(PHONE)
    assert not overflows(page)

    fedgeom.evaluate(run.folder, [TEST], out=tmp_path, progress=False)
    assert summary_of(tmp_path)["test"]["samples"] == 300 and not (tmp_path / "skipped.csv").exists()


def test_nothing_but_an_evaluation_is_replaced(run, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    for out, message in ((run.folder, "holds a run"), (tmp_path, "in the way")):
        with pytest.raises(fedgeom.InputError, match=message):
            fedgeom.evaluate(run.folder, [TEST], out=out)
    assert (tmp_path / "report.html").read_text() == "mine" and "sites" in summary_of(run.folder)


@pytest.mark.parametrize(
    ("data", "message"), [({"embedding": TEST["embedding"]}, "label"), (blobs(9, width=5), "width 5")]
)
def test_data_that_cannot_be_scored_is_refused(run, tmp_path, data, message):
    path = write_table(tmp_path / "data.npz", data)
    assert message in cli("evaluate", run.folder, path, "--out", tmp_path / "out", status=2).stderr
    assert not (tmp_path / "out").exists()
