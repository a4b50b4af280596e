"""The pages on the Python API, the manual's index, and the guide for contributors."""

import importlib
import re
import subprocess
import sys
import textwrap
import tomllib
from functools import partial
from pathlib import Path

import pytest
from helpers import blobs, write_table
from manual import ROOT, block, follows
from pictures import site_rows, write_site
from surface import PUBLIC

import fedgeom
from fedgeom.testing import MethodTests

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NOT_RUN = {
    "docs/index.md": {"pip install": "It installs packages, as scripts/check_installs.py does before a release."}
}


@follows("docs/python.md")
def test_the_guide_to_python(reader):
    reader.replace = {
        "out=": 'settings={"report.pages": False}, out=',
        'settings={"report.pages": False}, out="sc': 'out="sc',
    }
    printed, names = reader.run(), reader.names
    classifier, wrong = names["classifier"], names["wrong"]
    assert classifier.score(names["X_test"], names["y_test"]) > 0.93
    assert classifier.noise_rates_ == pytest.approx({"north": 0, "south": 0.3}, abs=0.04)
    assert (names["to_check"].suggested == names["truth"][names["to_check"].index]).mean() > 0.9
    assert 0.7 < names["scores"].mean() < 1 - wrong.mean()
    assert names["by_site"][0] > 0.85 > 0.7 > names["by_site"][1]
    assert names["frame"].flagged.sum() == pytest.approx(wrong.sum(), rel=0.1)
    assert names["corrected"].summary["review"]["relabelled"] >= 48
    assert (names["labels"] == names["y_test"].astype(str)).mean() > 0.93
    assert block("docs/python.md", "Unknown key").text.strip() in printed
    assert list(names["results"].method) == ["fedavg", "fedjoint"]


@follows("docs/index.md", "fedgeom demo")
def test_the_check_of_an_installation(reader, monkeypatch):
    from fedgeom.cli.commands import demo

    smaller = {"train": {"rounds": 3}, "report": {"pages": False, "papers": False}}
    monkeypatch.setattr(demo, "_STUDY", demo._STUDY | smaller)
    assert "fedjoint" in reader.run()
    assert len(demo._STUDY["methods"]) == 5


def test_the_index_names_the_extras_and_the_versions_that_are_declared():
    page = (ROOT / "docs/index.md").read_text()
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", page)) == PROJECT["optional-dependencies"].keys() - {"dev", "peers"}
    assert f"Python {PROJECT['requires-python'].removeprefix('>=')} or newer" in page
    assert f"torch>={re.search(r'PyTorch ([0-9.]+) or newer', page)[1]}" in PROJECT["dependencies"]


def test_the_reference_shows_every_public_name_with_a_description_and_no_other(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/api.md").write_bytes((ROOT / "docs/api.md").read_bytes())
    (tmp_path / "src").symlink_to(ROOT / "src")
    settings = f"{{INHERIT: {ROOT}/mkdocs.yml, nav: [api.md], strict: false, hooks: [{ROOT}/docs/api_members.py]}}"
    (tmp_path / "mkdocs.yml").write_text(settings)
    built = subprocess.run([sys.executable, "-m", "mkdocs", "build"], cwd=tmp_path, capture_output=True, text=True)
    assert (built.returncode, re.findall("WARNING.*(?:griffe|mkdocstrings).*", built.stderr)) == (0, []), built.stderr
    page = (tmp_path / "build/site/api.html").read_text()
    assert not re.search(r'<(?:script|link|img)[^>]+(?:src|href)="(?:https?:)?//', page)

    entries = dict(re.findall(r'(?s)<h[34] id="(fedgeom[\w.]+)"(.*?)(?=<h[234] )', f"{page}<h2 "))
    names = {f"{module}.{name}": members.split() for module in PUBLIC for name, members in PUBLIC[module].items()}
    assert names.keys() <= entries.keys() <= {*names, *(f"{name}.{each}" for name in names for each in names[name])}
    assert [name for name, text in entries.items() if "<p>" not in text] == []
    for name, members in names.items():
        for member in set(members) - {"__init__"} if not name.endswith("Settings") else ():
            inherited = f"fedgeom.extend.Stage.{member}" in entries and "plan" in members
            assert f"{name}.{member}" in entries or member in entries[name] or inherited, f"{name}.{member}"


def test_the_guide_for_contributors_names_only_what_exists():
    page = (ROOT / "CONTRIBUTING.md").read_text()
    paths = re.findall(r"\b(?:src|tests|docs|scripts|benchmarks)/[\w/.-]*", page)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert set(re.findall(r"`make ([\w-]+)", page)) <= set(
        re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    )


def test_the_examples_in_the_docstrings_run(tmp_path, monkeypatch, encoder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fedgeom, "fit", partial(fedgeom.fit, encoder=encoder, settings={"report.pages": False}))
    for seed, name in enumerate(["north", "new-photos", "autumn", "spring"]):
        write_site(tmp_path / name, site_rows(24, seed))
    lines = [f"{path},{path.parent.name}\n" for path in Path("autumn").glob("*/*")]
    Path("south.csv").write_text("".join(["image,label\n", *lines]))
    write_table(tmp_path / "train.npz", data := blobs(120))
    Path("study.toml").write_text(
        'methods = ["fedavg"]\ndata.train = "train.npz"\nsplit.sites = 2\ntrain.rounds = 1\n'
        "report = {pages = false, papers = false}"
    )
    names = {"fedgeom": fedgeom, "FedJointClassifier": fedgeom.FedJointClassifier, "MethodTests": MethodTests}
    names |= {"X": data["embedding"], "X_new": data["embedding"], "y": data["label"], "hospitals": [0, 1] * 60}
    for module, name in re.findall(r"(?m)^::: (\S+)\.(\w+)$", (ROOT / "docs/api.md").read_text()):
        export = getattr(importlib.import_module(module), name)
        for example in re.findall(r"(?s)```python\n(.*?)```", getattr(export, "func", export).__doc__ or ""):
            exec(textwrap.dedent(example), names)
    assert {"suspects", "summary", "rows_to_check", "rows", "stages", "TestMine"} <= names.keys()
    assert Path("split.csv").exists()
