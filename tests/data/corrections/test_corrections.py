"""Corrections files as people hand them in, and what a fit makes of them."""

import csv

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import blobs, cli, close, contents, run_stages, same, summary_of, write_table
from hypothesis import given
from hypothesis import strategies as st
from pictures import write_workbook

import fedgeom
from fedgeom.config.study import Study
from fedgeom.data.corrections.reading import hash_text
from fedgeom.data.corrections.spreadsheet_names import Names
from fedgeom.pipeline.partition import Partitions
from fedgeom.testing.tracing import build
from fedgeom.utils.lazy import torch
from fedgeom.utils.progress import Progress
from fedgeom.utils.spreadsheet import restore

HEADER = ["site", "id", "label", "old_label", "hash", "decision"]
IDS = ["007", "1.50", "123456789012345678", "2024-01-05", "cats/a.jpg", "=sum", "twice", "twice", "8", "08"]
SITE = blobs(10) | {"id": IDS, "label": ["01", "true", "Cat", "1.5", "01"] * 2}


def partition(corrections, tmp_path, **data):
    tables = {"data": {"sites": {"01": SITE}, "corrections": corrections, **data}}
    return Partitions(Progress(False)).of(Study(tables, tmp_path).runs()[0])


def as_file(path, *rows, header=HEADER, **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def decided(path, **data):
    made = partition([path], path.parent, **data)
    return {row: made.classes[label] if label >= 0 else word for row, (word, label) in made.review.decisions.items()}


@pytest.fixture(scope="module")
def hashes(tmp_path_factory):
    return [*map(hash_text, partition([], tmp_path_factory.mktemp("none")).train.hashes)]


def test_a_file_that_passed_through_a_spreadsheet_decides_the_same(tmp_path, hashes):
    expected = {0: "true", 1: "01", 2: "1.5", 3: "Cat", 4: "exclude", 5: "unsure", 7: "01", 9: "Cat"}
    as_saved = [
        [1, 7, True, 1, hashes[0], "Relabel"],
        [1, 1.5, 1, True, hashes[1].upper(), "accept"],
        [1, 1.23457e17, 1.5, "Cat", hashes[2], "relabel"],
        [1, "05/01/2024", " cat ", 1.5, hashes[3], ""],
        [1, "cats\\a.jpg", "", 1, hashes[4], "EXCLUDE"],
        [1, "'=sum", 1, 1, hashes[5], "unsure"],
        [1, "twice", 1, "Cat", hashes[7], ""],
        [1, 8, "Cat", 1, hashes[9], ""],
    ]
    assert decided(write_workbook(tmp_path / "a.xlsx", sheet=[["My review"], [], HEADER, *as_saved])) == expected
    german = [[str(cell).replace("1.", "1,") for cell in reversed(row)] for row in as_saved]
    header = ["Decision", "Hash", "Old label", "Label", "ID", "Site"]
    assert decided(as_file(tmp_path / "a.csv", *german, [""] * 6, header=header, delimiter=";")) == expected


def test_three_columns_are_enough_and_a_repeat_is_no_conflict(tmp_path):
    rows = [["01", "7", "Cat"], ["01", "007", "cat"], ["01", "8", "kitten"]]
    renamed = {"rename_classes": {"true": "kitten"}}
    assert decided(as_file(tmp_path / "a.csv", *rows, header=HEADER[:3]), **renamed) == {0: "Cat", 8: "kitten"}
    assert decided(as_file(tmp_path / "none.csv")) == {}


def test_a_file_from_before_or_after_a_renaming_means_the_same(tmp_path):
    swapped = {"rename_classes": {"01": "Cat", "Cat": "01"}}
    for label, old in (("01", "Cat"), ("Cat", "01")):
        assert decided(as_file(tmp_path / "a.csv", ["01", "007", label, old]), **swapped) == {0: "01"}
    with pytest.raises(fedgeom.InputError, match="also the former name"):
        decided(as_file(tmp_path / "a.csv", ["01", "007", "Cat"]), **swapped)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["01", "9999", "Cat"], "has no id '9999'"),
        (["01", "9999", "Cat", "", 0], "no id '9999'. Its content is now under '007'"),
        (["01", "007", "Cat", "", "h00000000000000"], "'007' has changed since it was reviewed"),
        (["01", "007", "Cat", "", 1], "hash no longer matches"),
        (["01", "1.50", "01"], r"decides '1.50' as '01', but .*a.csv, line 2 as 'Cat'"),
        (["01", "1.50", "", "", "", "exclude"], "as excluded, but"),
        (["01", "twice", "Cat"], "fits 2 different rows"),
        (["02", "007", "Cat"], "no site '02'. The nearest is '01'"),
        (["01", "007", "Catt"], "no class 'Catt'. The nearest is 'Cat'"),
        (["01", "007", ""], "its label is empty"),
        (["01", "007", "Cat", "", "", "maybe"], "'maybe' is none of"),
        (["01", "007", "Cat", "01", "", "unsure"], "Clear one of the two"),
        (["01", "007", "Cat", "01", "", "keep"], "says 'keep', yet changes '01' to 'Cat'"),
        (["01", "007", "Cat", "true"], "was labelled 'true' when it was reviewed, and is now '01'"),
    ],
)
def test_a_fault_is_reported_by_its_line(tmp_path, hashes, row, message):
    row = [hashes[cell] if isinstance(cell, int) else cell for cell in row]
    with pytest.raises(fedgeom.InputError, match=f"1 of 2 corrections.*\n.*a.csv, line 3: .*{message}"):
        decided(as_file(tmp_path / "a.csv", ["01", "1.50", "Cat"], row))


def test_other_refusals(tmp_path, hashes):
    everything = (["01", name, "", "", content, "exclude"] for name, content in zip(IDS, hashes, strict=True))
    for path, message in {
        as_file(tmp_path / "all.csv", *everything): "exclude every row of '01'",
        as_file(tmp_path / "audit.csv", ["007", "Cat"], header=["id", "label"]): "no column 'site'",
        as_file(tmp_path / "new.csv", ["01", "8", "01", "Cat"], header=[*HEADER[:3], "New label"]): "would be ignored",
        tmp_path / "absent.csv": "does not exist",
        tmp_path: "is a folder",
    }.items():
        with pytest.raises(fedgeom.InputError, match=message):
            decided(path)
    with pytest.raises(fedgeom.InputError, match="for real sites"):
        fedgeom.run({"data": {"train": SITE, "corrections": ["a.csv"]}}, out=tmp_path / "out")


@given(st.lists(st.text("01.-=e'/aA", min_size=1, max_size=5), min_size=1, max_size=8, unique=True))
def test_a_name_that_the_page_wrote_is_found_again(names):
    known = Names(names)
    assert [known.exactly(restore(known.guarded(name))) for name in names] == names


def test_names_that_a_spreadsheet_would_merge_or_make_dates_of_are_kept_as_text():
    names = ["1.1", "1.10", "007", "10-12", "MARCH1", "marble"]
    assert [*map(Names(names).guarded, names)] == ["'1.1", "'1.10", "007", "'10-12", "'MARCH1", "marble"]
    assert Names(["123456789012345678"]).alike("123456789012345679") == []
    assert Names(["123456789012345678"]).alike("123456789012345000") == ["123456789012345678"]


def test_the_command_loses_nothing_to_a_faulty_file_and_says_what_changed(tmp_path):
    data = blobs(200)
    truth, data["label"] = data["label"].copy(), np.concatenate([np.roll(data["label"][:40], 1), data["label"][40:]])
    fit = ["fit", write_table(tmp_path / "a.npz", data), "--test", write_table(tmp_path / "t.npz", blobs(100, seed=1))]
    fit += ["--out", run := tmp_path / "run"]
    cli(*fit)
    first, kept = summary_of(run), contents(run)
    one, other = (as_file(run / f"{at}.csv", *(["a", n, truth[n]] for n in range(at, at + 30))) for at in (0, 10))
    bad = as_file(tmp_path / "bad.csv", ["a", 0, "eel"], ["a", 1, "ant"], ["a", 999, "ant"])
    lines = cli(*fit, "--corrections", bad, "--overwrite", status=2).stderr.splitlines()[-3:]
    assert ["2 of 3" in lines[0], "line 2" in lines[1], "line 4" in lines[2]] == [True] * 3
    assert "made without corrections" in cli(*fit, "--corrections", one, status=2).stderr
    assert contents(run).items() >= kept.items()

    said = cli(*fit, "--corrections", one, "--corrections", other, "--overwrite").stdout
    changed = int((truth != data["label"]).sum())
    assert f"changed {changed} labels, confirmed {40 - changed} and excluded 0 rows" in said
    assert f"Test accuracy went from {first['test']['accuracy']:.1%} to" in said
    assert f"Labels to check went from {first['sites'][0]['flagged']} to" in said
    assert "already done" in cli(*fit, "--corrections", other, "--corrections", one).stderr


def noisy_sites():
    """Each site's first 30 rows keep labels that are plainly wrong, as a reviewer may insist."""
    sites = {name: blobs(120, seed=seed) for seed, name in enumerate("abc")}
    for site, wrong in zip(sites.values(), (60, 45, 30), strict=True):
        site["label"][:wrong] = np.roll(site["label"][:wrong], 1)
    return sites, [{"site": [name] * 30, "id": range(30), "label": site["label"][:30]} for name, site in sites.items()]


@pytest.mark.parametrize(
    "method", ["fedjoint", "fedrg+ggeur", "fedelc", "fednoro", "fedcorr", "fedclean", "fedcni", "fedrom"]
)
def test_a_method_that_doubts_labels_learns_from_a_confirmed_one(method):
    sites, kept = noisy_sites()
    tables = {"methods": [method], "model": {"name": "mlp", "hidden": 8}, "train": {"rounds": 6, "learning_rate": 0.2}}
    tables["method"] = {"fedclean": {"private_epochs": 3}, "fednoro": {"warm_up": 0.5}, "fedelc": {"warm_up": 0.5}}
    tables["method"]["fedcorr"] = {"confidence": 0.0, "relabelled": 1.0}
    doubting, trusting = (
        run_stages(*build(tables | {"data": {"sites": sites, "corrections": each}})) for each in ([], kept)
    )
    assert not same(doubting.model, trusting.model)
    if audit := trusting.audit("a"):
        certain = build(tables | {"data": {"sites": sites, "corrections": kept}})[1]["a"].certain
        assert (certain.sum(), audit.flagged[certain].sum(), audit.p_wrong[certain].sum()) == (30, 0, 0)


def test_fedjoint_counts_a_corrected_label_as_evidence_of_the_sites_noise():
    sites, _ = noisy_sites()
    truth = blobs(120)["label"]
    everything = {"site": ["a"] * 120, "id": range(120), "label": truth}
    stages, samples = build({"data": {"sites": sites, "corrections": [everything]}})
    pairs = torch.zeros(4, 4).index_put_((samples["a"].before_review, samples["a"].y), torch.ones(120), accumulate=True)
    assert pairs.trace() == (truth == sites["a"]["label"]).sum() < 90
    close(next(iter(run_stages(stages, samples).memory("a")["fit"]["counts"].values())), pairs, 1e-3)


def test_on_human_labels_the_audit_beats_chance_twice_over_and_the_second_fit_is_better(real_data, tmp_path):
    table = pq.read_table(real_data / "embeddings/cifar10/train.parquet").slice(0, 4000)
    x, truth, given = (table[name].to_numpy() for name in ("embedding", "label", "label_worst"))
    data = {"embedding": np.stack(x), "label": given, "site": np.arange(4000) % 4}
    options = {"site_column": "site", "test": real_data / "embeddings/cifar10/test.parquet", "out": tmp_path}
    first = fedgeom.fit([data], **options)
    top = [(site, int(row["id"])) for site in "0123" for row in first.audit(site)[:100]]
    corrections = {
        "site": [site for site, _ in top],
        "id": [row for _, row in top],
        "label": [truth[r] for _, r in top],
    }
    second = fedgeom.fit([data], corrections=corrections, overwrite=True, **options).summary
    assert second["review"]["relabelled"] >= 2 * 400 * np.mean(truth != given)
    assert second["test"]["accuracy"] > second["review"]["before"]["accuracy"]


def test_a_class_that_the_corrections_empty_is_pointed_out(tmp_path):
    data = blobs(120)
    truth, data["label"][:2] = data["label"][:2].tolist(), "yak"
    corrections = {"site": ["a", "a"], "id": [0, 1], "label": truth}
    run = fedgeom.fit({"a": data}, corrections=corrections, out=tmp_path, settings={"report.pages": False})
    assert sum("leave no row labelled 'yak'" in warning for warning in run.summary["warnings"]) == 1
    assert not any("Very rare" in warning for warning in run.summary["warnings"])
