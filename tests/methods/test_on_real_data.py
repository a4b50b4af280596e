"""One seed of the headline results. benchmarks/comparison.py has the full tables."""

import pytest
from helpers import NO_REPORTS

import fedgeom


def run(real_data, out, dataset, methods, split):
    folder = real_data / "embeddings" / dataset
    files = {"train": folder / "train.parquet", "test": folder / "test.parquet"}
    study = {
        "methods": methods,
        "report": NO_REPORTS,
        "data": {**files, "train_rows": 6000, "test_rows": 4000},
        "split": {"kind": split},
        "noise": {"kind": "pairflip", "rate": 0.4},
        "train": {"fraction": 0.5},
    }
    return fedgeom.run(study, out=out, progress=False)


def test_the_order_of_the_methods_under_label_skew(real_data, tmp_path):
    rows = run(real_data, tmp_path, "cifar10", ["fedavg", "sce", "fedrg", "fedjoint"], "dirichlet")
    fedavg, sce, fedrg, fedjoint = (row["accuracy"] for row in rows)
    assert fedavg + 0.08 < sce < fedrg - 0.03
    assert fedjoint > 0.86
    assert rows[-1]["detection_f1"] > 0.95


@pytest.mark.parametrize(("dataset", "least"), [("digits", 0.67), ("pacs", 0.84)])
def test_fedjoint_under_domain_shift(real_data, tmp_path, dataset, least):
    (row,) = run(real_data, tmp_path, dataset, ["fedjoint"], "column")
    assert row["accuracy"] > least
    assert fedgeom.Run(tmp_path / "runs" / row["run"]).summary["details"]["likelihood"] == "conditional"


def test_peoples_errors_do_not_shrink_a_class_that_is_often_mistaken(real_data, tmp_path):
    """If errors are counted at the fitted scale, the accuracy falls under 85%, as a third of the cats become dogs."""
    folder = real_data / "embeddings/cifar10"
    files = {"train": folder / "train.parquet", "test": folder / "test.parquet"}
    study = {
        "report": NO_REPORTS,
        "data": {**files, "train_rows": 20_000, "label_column": "label_worst", "truth_column": "label"},
        "split": {"kind": "iid", "sites": 4},
    }
    (row,) = fedgeom.run(study, out=tmp_path, progress=False)
    summary = fedgeom.Run(tmp_path / "runs" / row["run"]).summary
    assert row["accuracy"] > 0.86
    assert {site["trust"]["verdict"] for site in summary["sites"]} == {"trusted"}


def test_errors_on_hard_rows_are_found_if_only_some_sites_make_them(real_data, tmp_path):
    """Uniform noise finds these labels clean, since every error lies near a border."""
    study = {
        "report": NO_REPORTS,
        "data": {"train": real_data / "embeddings/cifar10/train.parquet", "train_rows": 6000},
        "split": {"kind": "iid", "sites": 10},
        "noise": {"kind": "instance-model"},
    }
    (row,) = fedgeom.run(study, out=tmp_path, progress=False)
    assert row["detection_f1"] > 0.65
