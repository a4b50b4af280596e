"""The pages on FedRG, GGEUR and the baselines."""

import pytest
from helpers import blobs, rows_of, write_table
from manual import follows


@pytest.fixture
def small(reader):
    """A reader with a few rows of embeddings, whose studies take two rounds."""
    for seed, part in enumerate(("train", "test")):
        write_table(reader.folder / f"{part}.parquet", blobs(seed=seed))
    shorter = ["seeds=[0]", "train.rounds=2", "split.sites=2", "report.pages=false", "report.papers=false"]
    reader.flags["run"] = [word for setting in shorter for word in ("--set", setting)]
    return reader


def finished(folder, *columns):
    return {tuple(row[name] for name in columns) for row in rows_of(folder / "results.csv") if row["status"] == "done"}


@follows("docs/methods/fedrg.md")
def test_the_fedrg_study_has_four_methods_under_four_kinds_of_noise(reader, small):
    reader.run()
    assert len(finished(reader.folder / "fedrg", "method", "noise.kind", "noise.scope")) == 4 * 4


@follows("docs/methods/ggeur.md")
def test_the_ggeur_study_has_its_controls(reader, small):
    reader.run()
    assert finished(reader.folder / "ggeur", "method.ggeur.offsets") == {("geometry",), ("isotropic",), ("none",)}


@follows("docs/methods/baselines.md")
def test_baselines_are_chosen_by_name(reader, small):
    assert "fednoro" in reader.run()
    assert finished(reader.folder / "baselines", "method") == {("fedavg",), ("fedprox",), ("sce",)}
