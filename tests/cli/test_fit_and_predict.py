import json
import shutil

import numpy as np
import pytest
from helpers import blobs, cli, contents, rows_of, summary_of, take, write_table

import fedgeom
from fedgeom.utils.locks import locked


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """South lacks the first class, so matching classes by position would go wrong."""
    folder = tmp_path_factory.mktemp("fitted")
    north, south = blobs(200), blobs(200, seed=1)
    north["label"][:20] = np.where(north["label"][:20] == "ant", "bee", "ant")
    write_table(folder / "north.parquet", north | {"id": [f"n{row}" for row in range(200)]})
    write_table(folder / "data.npz", take(south, south["label"] != "ant"))
    write_table(folder / "test.parquet", blobs(200, seed=2))
    command = ["fit", "north.parquet", "south=data.npz", "--test", "test.parquet", "--out", "out"]
    return folder, command, cli(*command, cwd=folder)


def test_the_summary_keeps_its_contract(fitted):
    folder, _, done = fitted
    summary = summary_of(folder / "out")
    names = {"format", "settings", "versions", "seconds", "exchanges", "bytes_up", "bytes_down", "warnings"}
    assert names <= set(summary)
    assert (summary["method"], summary["classes"]) == ("fedjoint", ["ant", "bee", "cat", "dog"])
    assert [(site["name"], site["samples"]) for site in summary["sites"]] == [("north", 200), ("south", 150)]
    assert summary["sites"][0]["noise_rate"] == pytest.approx(0.1, abs=0.03)
    assert "realised_noise_rate" not in summary["sites"][0]
    assert min(summary["test"][name] for name in ("accuracy", "precision", "f1")) > 0.95
    assert f"Test accuracy: {summary['test']['accuracy']:.1%}" in done.stdout
    rounds = [json.loads(line) for line in (folder / "out/rounds.jsonl").read_text().splitlines()]
    assert [each["round"] for each in rounds] == list(range(1, 11))


def test_the_audit_lists_every_row_most_suspect_first(fitted):
    rows = rows_of(fitted[0] / "out/sites/north/audit.csv")
    assert list(rows[0]) == ["id", "label", "suggested", "p_wrong", "flagged", "fault", "duplicate_of", "benefit"]
    assert sorted(row["id"] for row in rows) == sorted(f"n{row}" for row in range(200))
    scores = [float(row["p_wrong"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert all(row["flagged"] == str(p > 0.5).lower() for row, p in zip(rows, scores, strict=True) if not 0.5 < p < 0.6)
    assert sum(int(row["id"][1:]) < 20 for row in rows[:20]) >= 18
    assert {row["id"] for row in rows_of(fitted[0] / "out/sites/south/audit.csv")} == set(map(str, range(150)))


def test_the_same_command_reports_that_it_is_done(fitted):
    folder, command, first = fitted
    before = (folder / "out/summary.json").stat().st_mtime_ns
    again = cli(*command, cwd=folder)
    assert "already done" in again.stderr
    assert again.stdout == first.stdout
    assert (folder / "out/summary.json").stat().st_mtime_ns == before


def test_other_settings_or_data_are_refused_with_the_difference(fitted, tmp_path):
    folder, command, _ = fitted
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    assert "already done" in cli(*command, cwd=tmp_path).stderr  # Moving the data changes nothing.
    assert "seeds was [0] and is now [1]" in cli(*command, "--seed", "1", cwd=tmp_path, status=2).stderr
    write_table(tmp_path / "data.npz", blobs(200, seed=9))
    assert "the content of data.sites.south has changed" in cli(*command, cwd=tmp_path, status=2).stderr
    assert contents(tmp_path / "out") == contents(folder / "out")


def test_a_changed_second_view_is_changed_data(tmp_path):
    data = blobs(60)
    fedgeom.fit([data | {"embedding_2": data["embedding"]}], out=tmp_path)
    with pytest.raises(fedgeom.InputError, match="has changed"):
        fedgeom.fit([data | {"embedding_2": data["embedding"] + 1}], out=tmp_path)


def test_overwriting_removes_only_what_fedgeom_wrote(fitted, tmp_path):
    shutil.copytree(fitted[0], tmp_path, dirs_exist_ok=True)
    mine = [tmp_path / "out" / name for name in ("notes.txt", "model/card.md", "sites/north/reviewed.csv")]
    for path in mine:
        path.write_text("mine")
    other = ["--method", "sce", "--set", "train.rounds=2"]
    cli("fit", "north.parquet", "--out", "out", "--overwrite", *other, cwd=tmp_path)
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert list((tmp_path / "out/sites").rglob("*")) == [mine[2].parent, mine[2]]
    assert summary_of(tmp_path / "out")["method"] == "sce"


@pytest.mark.parametrize("name", ["summary.json", "run.json", ".checkpoint/mine.pt"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(fedgeom.InputError, match="not written by fedgeom"):
        fedgeom.fit([blobs()], out=tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == "mine"


def test_a_folder_in_use_is_refused(fitted, tmp_path):
    with locked(tmp_path):
        assert "Another fedgeom process" in cli("fit", fitted[0] / "data.npz", "--out", tmp_path, status=1).stderr


def test_a_copied_model_predicts_in_input_order(fitted, tmp_path):
    shutil.copytree(fitted[0] / "out/model", tmp_path / "shipped")
    test = blobs(200, seed=2)
    write_table(tmp_path / "new.npz", {"embedding": test["embedding"]})
    cli("predict", tmp_path / "shipped", tmp_path / "new.npz", "--out", tmp_path / "labels.csv")
    rows = rows_of(tmp_path / "labels.csv")
    assert list(rows[0]) == ["id", "label", "confidence"]
    assert [row["id"] for row in rows] == list(map(str, range(200)))
    labels = np.array([row["label"] for row in rows])
    assert np.mean(labels == test["label"]) == summary_of(fitted[0] / "out")["test"]["accuracy"]

    model = fedgeom.load(fitted[0] / "out")
    assert model.predict(test["embedding"]).tolist() == labels.tolist()
    confidence = [float(row["confidence"]) for row in rows]
    np.testing.assert_allclose(model.predict_proba(test["embedding"]).max(1), confidence, atol=1e-6)


def test_predict_refuses_another_width_and_a_damaged_model(fitted, tmp_path):
    with pytest.raises(fedgeom.InputError, match="width 3, and the model takes 8"):
        fedgeom.load(fitted[0] / "out").predict(np.ones((2, 3)))
    shutil.copytree(fitted[0] / "out/model", tmp_path, dirs_exist_ok=True)
    (tmp_path / "weights.safetensors").write_bytes((tmp_path / "weights.safetensors").read_bytes()[:-8])
    with pytest.raises(fedgeom.InputError, match="damaged"):
        fedgeom.load(tmp_path)


def test_one_table_with_a_site_column(tmp_path):
    data = blobs(120)
    diagnoses = [None, *(f"={name}" for name in data["label"][1:])]
    table = {"embedding": data["embedding"], "diagnosis": diagnoses, "ward": ["../up", "east"] * 60}
    write_table(tmp_path / "all.parquet", table)
    cli(
        "fit",
        "all.parquet",
        "--site-column",
        "ward",
        "--label-column",
        "diagnosis",
        "--out",
        "o",
        cwd=tmp_path,
    )
    assert sorted(path.name for path in (tmp_path / "o/sites").iterdir()) == ["%2E.%2Fup", "east"]
    assert rows_of(tmp_path / "o/sites/%2E.%2Fup/skipped.csv") == [{"id": "0", "reason": "its label is empty"}]
    assert {row["label"][:2] for row in rows_of(tmp_path / "o/sites/east/audit.csv")} == {"'="}
    assert {int(row["id"]) for row in fedgeom.Run(tmp_path / "o").audit("east")} == set(range(1, 120, 2))


def test_a_test_class_that_nobody_trains_on_counts_as_wrong(tmp_path):
    summary = fedgeom.fit([blobs()], test=blobs(250, classes=5, seed=1), out=tmp_path).summary
    assert "eel" not in summary["classes"]
    assert 0.75 < summary["test"]["accuracy"] <= 0.8
    assert "no site trains on 'eel'" in summary["warnings"][0]


def test_the_order_of_the_sites_does_not_matter(tmp_path):
    sites = {"a": blobs(60), "b": blobs(60, seed=1)}
    fedgeom.fit(sites, out=tmp_path / "first")
    fedgeom.fit(dict(reversed(sites.items())), out=tmp_path / "second")
    assert contents(tmp_path / "first") == contents(tmp_path / "second")
