import numpy as np
from consortium import OPEN, Federation
from helpers import blobs, summary_of, write_table


def test_a_contradiction_reaches_the_coordinator_only_from_a_site_that_agrees(tmp_path):
    sites = {"east": blobs(120), "north": blobs(120, seed=1), "south": blobs(480, seed=2)}
    labels = sites["south"]["label"]
    labels[:] = np.where(labels == "ant", "bee", np.where(labels == "bee", "ant", labels))
    paths = {name: write_table(tmp_path / f"{name}.npz", data) for name, data in sites.items()}
    summary = summary_of(Federation(tmp_path, paths, OPEN, {"north": {"policy.share_noise_rate": True}}).start())
    assert [site["name"] for site in summary["sites"] if "disagreements" in site] == ["north"]
    assert any("contradict each other. At 'north', rows" in text for text in summary["warnings"])
    assert any("At 'south', rows" in text for text in summary_of(tmp_path / "south")["warnings"])
