"""The pages on the Python API, the manual's index, and the guide for contributors."""

import inspect
import re

import numpy as np
from manual import ROOT, follows

import fedgeom


@follows("docs/api.md")
def test_the_api_example_runs(reader, monkeypatch):
    monkeypatch.chdir(reader.folder)
    reader.run()
    assert np.mean(reader.names["run"].model.predict(reader.names["x"]) == reader.names["y"]) > 0.9


def test_the_api_page_lists_every_public_name_and_argument():
    page = (ROOT / "docs/api.md").read_text()
    assert set(re.findall(r"^\| `(\w+)", page, re.MULTILINE)) == {*fedgeom.__all__, "__version__"}
    for function in (fedgeom.fit, fedgeom.run, fedgeom.embed, fedgeom.load, fedgeom.Model.predict):
        assert set(inspect.signature(function).parameters) - {"self"} <= set(re.findall(r"\w+", page))
