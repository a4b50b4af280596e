"""The tutorial, and the pages on reviewing, shipping, deployment and privacy."""

import pytest
from helpers import close, rows_of, summary_of
from manual import blocks, follows

NOT_RUN = {"docs/tutorial.md": {"pip install": "It installs packages."}}


@follows("docs/tutorial.md", skip=["pip install", "fedgeom export"])
@pytest.mark.usefixtures("default_encoder")
def test_the_tutorial_goes_from_folders_to_predictions(reader):
    reader.run()
    summary = summary_of(reader.folder / "run")
    assert summary["test"]["accuracy"] > 0.85
    assert all(0.05 < site["noise_rate"] < 0.25 for site in summary["sites"])


@pytest.mark.slow
@follows("docs/tutorial.md", skip=["pip install"])
@pytest.mark.usefixtures("default_encoder")
def test_the_tutorials_export_runs_as_the_page_on_shipping_shows(reader, tmp_path, monkeypatch):
    reader.run()
    first = rows_of(tmp_path / "labels.csv")[0]
    (tmp_path / "sites/new" / first["id"]).rename(tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/shipping.md", "python")[0].text, names := {})
    close(names["probabilities"][0], [float(first[f"p_{name}"]) for name in names["classes"]], 1e-4)
