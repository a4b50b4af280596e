"""An option that takes one value is not silently given two."""

import pytest
from helpers import cli


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        (["fit", "a.csv", "--label-column", "x", "--out", "o", "--label-column=y"], "--label-column"),
        (["predict", "model", "a.csv", "--out", "x", "--out", "y"], "--out"),
        (["coordinator", "start", "home", "--out", "x", "--out", "y"], "--out"),
    ],
)
def test_two_values_are_refused(tmp_path, arguments, flag):
    assert f"{flag} takes one value, but was given 'x' and 'y'." in cli(*arguments, status=2, cwd=tmp_path).stderr


def test_the_same_value_twice_is_harmless_and_an_overridden_setting_is_named(tmp_path):
    arguments = ["--out", "o", "--out", "o", "--set", "train.rounds=1", "--set", "train.rounds=2"]
    said = cli("fit", "a.csv", *arguments, status=2, cwd=tmp_path).stderr
    assert "--set train.rounds=1 has no effect" in said
    assert "a.csv does not exist" in said
