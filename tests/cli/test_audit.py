"""`fedgeom audit`: new labels, checked against a saved model."""

import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from browser import save, text, visit
from helpers import blobs, cli, contents, rows_of, write_table
from pictures import site_rows, write_site

import fedgeom


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return (
        fedgeom.fit([blobs(400)], out=folder, settings={"report.pages": False, "report.gains": False}).folder / "model"
    )


def batch(wrong, seed=1):
    """Return 400 rows, of which the first `wrong` cats are labelled as dogs, and the ids of those."""
    data = blobs(400, seed=seed)
    rows = np.flatnonzero(data["label"] == "cat")[:wrong]
    data["label"][rows] = "dog"
    return data, set(map(str, rows))


@pytest.mark.parametrize("wrong", [0, 10, 60])
def test_it_estimates_the_batchs_own_errors(model, tmp_path, wrong):
    data, ids = batch(wrong)
    found = fedgeom.audit(model, data, out=tmp_path)
    assert len({row["id"] for row in found["rows"] if row["flagged"]} ^ ids) <= 2
    assert found["noise_rate"] == pytest.approx(wrong / 400, abs=0.01)


def test_from_new_images_to_a_clean_folder(page, encoder, tmp_path):
    fedgeom.fit([write_site(tmp_path / "old", site_rows(80, seed=1))], encoder=encoder, out=tmp_path / "run")
    write_site(tmp_path / "may", site_rows(60, seed=2, wrong=6))
    said = cli("audit", "run", "may", "--out", "audit", cwd=tmp_path).stdout
    flagged = [row for row in rows_of(tmp_path / "audit/audit.csv") if row["flagged"] == "true"]
    assert int(re.search(r"may +60 +(\d+) ", said)[1]) == len(flagged) == 6

    (tmp_path / "audit/audit.html").unlink()
    visit(page, fedgeom.report(tmp_path / "audit"))
    assert (text(page, "tally")[:14], page.is_visible("#picture")) == ("0 of 6 flagged", True)
    page.keyboard.type("a" * 6)
    save(page, tmp_path / "saved.csv")
    done = fedgeom.clean(tmp_path / "may", corrections=tmp_path / "saved.csv", out=tmp_path / "clean")
    assert fedgeom.audit(tmp_path / "run", done["data"], out=tmp_path / "again")["flagged"] == 0


def test_classes_are_matched_by_name_and_unknown_ones_are_skipped(model, tmp_path):
    data = blobs(100, seed=2)
    data["label"] = np.array([{"ant": "ANT", "bee": "wasp", "cat": "yak"}.get(name, name) for name in data["label"]])
    found = fedgeom.audit(model, data, out=tmp_path, settings={"data.rename_classes": {"wasp": "bee"}})
    assert ({row["label"] for row in found["rows"]}, found["flagged"]) == ({"ant", "bee", "dog"}, 0)
    assert [row["reason"] for row in rows_of(tmp_path / "skipped.csv")] == ["the model has no class 'yak'"] * 25
    for other, message in (({"label": ["yak"] * 100}, "nothing in"), (blobs(100, width=5), "width 5")):
        with pytest.raises(fedgeom.InputError, match=message):
            fedgeom.audit(model, data | other, out=tmp_path / "other")


def test_a_used_folder_is_only_replaced_on_request(model, tmp_path):
    first, second = (write_table(tmp_path / f"{seed}.npz", batch(10, seed)[0]) for seed in (1, 2))
    fedgeom.audit(model, first, out=tmp_path / "out")
    before = contents(tmp_path / "out")
    fedgeom.audit(model, first, out=tmp_path / "out")
    with pytest.raises(fedgeom.InputError, match="the data changed"):
        fedgeom.audit(model, second, out=tmp_path / "out")
    assert contents(tmp_path / "out") == before
    assert fedgeom.audit(model, second, out=tmp_path / "out", overwrite=True)["name"] == "2"
    shutil.copy(first, tmp_path / "audit.csv")
    with pytest.raises(fedgeom.InputError, match="in the way"):
        fedgeom.audit(model, first, out=tmp_path, overwrite=True)


@pytest.mark.slow
def test_on_cifar10_it_is_about_as_good_as_a_new_fit(real_data, tmp_path):
    table, rng = (
        pq.read_table(real_data / "embeddings/cifar10/train.parquet").slice(0, 15_000),
        np.random.default_rng(0),
    )
    x, truth = np.stack(table["embedding"].to_numpy()), np.unique(table["label"].to_numpy(), return_inverse=True)[1]
    wrong = rng.random(len(x)) < 0.2
    labels = (truth + wrong * rng.integers(1, 10, len(x))) % 10
    old, new = (x[5000:], labels[5000:]), (x[:5000], labels[:5000])
    audited = fedgeom.audit(fedgeom.fit([old], out=tmp_path / "old").folder, new, out=tmp_path / "audit")["rows"]
    refitted = fedgeom.fit({"old": old, "new": new}, out=tmp_path / "both").audit("new")
    flags = ([int(row["id"]) for row in rows if row["flagged"]] for rows in (audited, refitted))
    ours, theirs = (2 * wrong[rows].sum() / (len(rows) + wrong[:5000].sum()) for rows in flags)
    assert ours > theirs - 0.02
