import html

import numpy as np
import pytest
import torch
from helpers import blobs, cli, rows_of, simulate, summary_of, take, write_table

import fedgeom
from fedgeom.core.random import Key
from fedgeom.stats import outliers

NO_PAGES = {"report.pages": False}


def test_each_site_and_class_gets_a_verdict_in_the_terminal_and_the_summary(tmp_path):
    clear = blobs(600)
    clear["label"][:3] = "fox"
    sites = {"clear": clear, "foggy": blobs(300, seed=1, distance=0.7), "small": blobs(40, seed=2)}
    done = cli(
        "fit", *(write_table(tmp_path / f"{name}.npz", each) for name, each in sites.items()), "--out", tmp_path / "out"
    )
    trust = {site["name"]: site["trust"] for site in summary_of(tmp_path / "out")["sites"]}
    assert {name: each["verdict"] for name, each in trust.items()} == {
        "clear": "trusted",
        "foggy": "untrustworthy",
        "small": "doubtful",
    }
    assert "another encoder" in trust["foggy"]["remedy"]
    assert "too few rows" in trust["small"]["reason"]
    assert [trust["clear"]["classes"][name]["verdict"] for name in ("cat", "fox")] == ["trusted", "untrustworthy"]
    for page in (done.stdout, html.unescape((tmp_path / "out" / "report.html").read_text())):
        assert all(text in page for text in (trust["foggy"]["reason"], trust["clear"]["classes"]["fox"]["reason"]))


@pytest.mark.parametrize("first_seed", [0, 10])
@pytest.mark.parametrize("distance", [2, 2.5, 3])
def test_clean_labels_are_left_alone_even_where_classes_overlap(tmp_path, distance, first_seed):
    sites = [blobs(400, seed=first_seed + site, distance=distance) for site in range(3)]
    done = fedgeom.fit(sites, out=tmp_path, settings=NO_PAGES)
    assert done.summary["details"]["errors"] == "scattered"
    assert sum(site["flagged"] for site in done.summary["sites"]) <= 12


def test_one_sites_confusions_bring_no_flags_to_the_clean_ones(tmp_path):
    sites = [blobs(600, seed=seed, distance=2.5) for seed in range(4)]
    sites[0]["label"][sites[0]["label"] == "ant"] = "bee"
    done = fedgeom.fit(sites, out=tmp_path, settings=NO_PAGES)
    confused, *clean = (site["flagged"] for site in done.summary["sites"])
    assert done.summary["details"]["errors"] == "confusions"
    assert confused > 110
    assert sum(clean) < 0.01 * 1800


def test_a_hard_site_is_not_taken_to_be_noisier_than_the_clear_ones(tmp_path):
    sites = [blobs(1500, seed=seed, distance=distance) for seed, distance in enumerate([4, 4, 1.2])]
    done = fedgeom.fit(sites, out=tmp_path, settings=NO_PAGES | {"method.fedjoint.errors": "confusions"})
    assert done.summary["sites"][2]["flagged"] <= 15


def test_a_rare_label_needs_higher_odds_to_be_flagged(tmp_path):
    data = blobs(3000, classes=2, distance=2)
    data = take(data, (data["label"] == "ant") | (np.arange(3000) < 200))
    data["label"][-60:] = "bee"
    rows = fedgeom.fit([data], out=tmp_path, settings=NO_PAGES).audit("site-0")
    rare = [row for row in rows if row["label"] == "bee"]
    assert any(row["flagged"] for row in rare)
    assert any(not row["flagged"] for row in rare if row["p_wrong"] > 0.6)


def test_rows_of_no_class_and_near_duplicates_are_marked_in_the_audit(tmp_path):
    data = blobs(500, width=80, distance=6)
    x, labels = data["embedding"], data["label"]
    x[:4] = 2.5 * Key("strays").normal(4, 80).numpy() * (np.arange(80) >= 4)
    other = np.flatnonzero(labels != labels[10])[-1]
    x[other], x[12], labels[12] = x[10] + 0.1, x[11] + 0.1, labels[11]
    done = fedgeom.fit([data], out=tmp_path, settings=NO_PAGES)
    faults = {
        int(row["id"]): (row["fault"], row["duplicate_of"])
        for row in rows_of(tmp_path / "sites/site-0/audit.csv")
        if row["fault"]
    }
    assert {row: each for row, each in faults.items() if each[1]} == {
        10: ("near-duplicate", str(other)),
        other: ("near-duplicate", "10"),
    }
    assert {0, 1, 2, 3} <= {row for row, each in faults.items() if each[0] == "no-class"}
    assert len(faults) <= 8
    assert done.summary["sites"][0]["near_duplicates"] == 2


def test_in_few_dimensions_only_copies_are_duplicates():
    z, y = Key("z").normal(300, 3), torch.arange(300) % 2
    z[1] = z[0]
    found = outliers.near_duplicates(z, y, torch.zeros(2, 300))
    assert found[:2].tolist() == [1, 0]
    assert (found[2:] == -1).all()


def test_duplicates_are_found_at_a_site_too_large_to_compare_whole(monkeypatch):
    monkeypatch.setattr(outliers, "_BLOCK_ROWS", 100)
    z, y = Key("z").normal(1000, 100) / 10, torch.zeros(1000, dtype=torch.long)
    z[700], y[700] = z[5] + 1e-4, 1
    assert outliers.near_duplicates(z, y, torch.zeros(2, 1000))[[5, 700]].tolist() == [700, 5]


@pytest.mark.parametrize("stack", [False, True])
def test_fedrgs_pooled_detector_sees_what_a_skewed_site_alone_cannot(stack):
    data = blobs(1200, width=32, distance=6)
    areas = {}
    for detector in ("site", "pooled"):
        settings = {"split.alpha": 0.05, "train.rounds": 8, "method.fedrg.detector": detector}
        done = simulate("fedrg", settings, data, stack=stack)
        assert {each.combine for each in done.stages[1].uploads.values()} == {"sum"}
        p_wrong, wrong, truth = [], [], np.unique(data["label"], return_inverse=True)[1]
        centres = torch.tensor(np.stack([data["embedding"][truth == each].mean(0) for each in range(4)]))
        for site, each in done.engine._samples.items():
            p_wrong.append(done.audit(site).p_wrong)
            wrong.append(torch.cdist(each.x, centres).argmin(1) != each.y)
        p_wrong, wrong = torch.cat(p_wrong), torch.cat(wrong)
        areas[detector] = (p_wrong[wrong][:, None] > p_wrong[~wrong]).float().mean()
    assert areas["pooled"] > max(0.95, areas["site"] + 0.1)
