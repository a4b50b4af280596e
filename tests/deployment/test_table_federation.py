"""Real sites whose tables have gaps and different categories."""

import numpy as np
import pytest
from clinics import clinic
from consortium import SECURE, Federation, at_step
from helpers import close, summary_of

import fedgeom

CLASSES = ["ill", "well"]


def clinics():
    wards = {"east": ("a", "b"), "north": ("B", "c"), "south": ("d",)}
    sites = {name: clinic(seed, 120, held) | {"town": [name] * 120} for seed, (name, held) in enumerate(wards.items())}
    sites["south"]["dose"] = [None] * 120
    return sites


def test_sites_with_different_categories_train_the_model_that_fit_does(tmp_path):
    federation = Federation(tmp_path, clinics(), classes=CLASSES)

    def restart(answer):
        federation.restart("north")
        return [answer]

    federation.tamper = at_step(2, "north", restart)
    summary = summary_of(federation.start())
    assert summary["columns"][-1]["categories"] == ["a", "B", "c", "d"]
    assert "Not used: 'town', because it only tells which site a row is from." in summary["warnings"]
    federation.assert_equals_local()


def test_a_rare_category_stays_at_its_site_and_the_sums_can_be_masked(tmp_path):
    sites = clinics()
    sites["east"]["ward"][:7], sites["north"]["ward"][:7] = "isolation", "d"
    federation = Federation(tmp_path, sites, policy={"policy.min_rows": 8}, classes=CLASSES, **SECURE)
    model = fedgeom.load(federation.start())
    assert not any(b"isolation" in answer for answer in federation.sent)
    # The seven rows of 'd' at north count neither toward its share nor as unknown, but as north's commonest ward.
    close(model._classifier.weights["input.fill"][-1], 120 / 360)
    assert np.mean(model.predict(clinic(5)) == clinic(5)["label"]) > 0.9


def test_a_column_of_numbers_that_one_site_lacks_ends_the_handshake(tmp_path):
    sites = clinics()
    del sites["north"]["marker"]
    with pytest.raises(fedgeom.InputError, match="and the site 'north' has numbers in 'marker'"):
        Federation(tmp_path, sites, classes=CLASSES).start()
