"""The manual's commands run, and what it shows is what the product does."""

import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer
from helpers import close, rows_of, same, simulate, summary_of

import fedgeom
from fedgeom.cli.commands import app
from fedgeom.config.study import Study, parse_assignments
from fedgeom.simulation.presets import open_study

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def follow(page, folder, steps=slice(None)):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-ec", "".join(blocks(page, "sh")[steps])], cwd=folder, env=os.environ | {"PATH": path}, check=True
    )


@pytest.mark.usefixtures("default_encoder")
def test_the_tutorial_goes_from_folders_to_predictions(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    follow("docs/tutorial.md", tmp_path, slice(-1))
    summary = summary_of(tmp_path / "run")
    assert summary["test"]["accuracy"] > 0.85
    assert all(0.05 < site["noise_rate"] < 0.25 for site in summary["sites"])


@pytest.mark.slow
@pytest.mark.usefixtures("default_encoder")
def test_the_tutorials_export_runs_as_the_page_on_shipping_shows(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    follow("docs/tutorial.md", tmp_path)
    first = rows_of(tmp_path / "labels.csv")[0]
    (tmp_path / "sites/new" / first["id"]).rename(tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/shipping.md", "python")[0], names := {})
    close(names["probabilities"][0], [float(first[f"p_{name}"]) for name in names["classes"]], 1e-4)


def test_the_researchers_tutorial_ends_in_a_table(tmp_path):
    follow("docs/first-study.md", tmp_path)
    table = (tmp_path / "results/export/accuracy.tex").read_text()
    assert all(word in table for word in ("capped", "fedrg", "pairflip", r"\pm"))
    assert [row["status"] for row in rows_of(tmp_path / "results/results.csv")] == ["done"] * 36


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_shown_is_one_that_the_program_takes(page):
    """The tutorials' commands are run above, and those of a federation in tests/deployment."""
    code = "".join([*blocks(page, "sh"), *blocks(page, "text")]).replace("\\\n", " ")
    for line in re.findall(r"^fedgeom (.*)", code, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        given = command.make_context("fedgeom", words).params
        if command.name == "run" and not str(given["study"]).endswith((".toml", "STUDY")):
            assert open_study(Path(given["study"])).with_overrides(parse_assignments(given["assignments"] or ())).runs()


def test_the_api_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/api.md", "python")[0], names := {})
    assert np.mean(names["run"].model.predict(names["x"]) == names["y"]) > 0.9


def test_the_example_of_an_own_module_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/pixels.md", "python")[0], names := {})
    assert list(names["model"].predict(names["images"].astype("u1"))) == list(names["labels"])


def test_the_method_in_the_how_to_passes_the_tests_shown_there(tmp_path):
    method, tests, *_ = blocks("docs/own-method.md", "python")
    (tmp_path / "capped.py").write_text(method)
    (tmp_path / "test_capped.py").write_text(tests)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "14 passed" in done.stdout, done.stdout


def test_the_momentum_in_the_how_to_acts_and_stays_at_the_coordinator(tmp_path):
    method, _, momentum, _ = blocks("docs/own-method.md", "python")
    (path := tmp_path / "own.py").write_text(
        method.replace("[CappedRounds(task, self.cap)]", "[MomentumRounds(task)]") + momentum
    )
    ours, plain = simulate(f"{path}:Capped"), simulate("fedavg")
    assert not same(ours.model, plain.model)
    assert ours.ledger.bytes_down == plain.ledger.bytes_down


def test_the_api_page_lists_every_public_name_and_argument():
    page = (ROOT / "docs/api.md").read_text()
    assert set(re.findall(r"^\| `(\w+)", page, re.MULTILINE)) == {*fedgeom.__all__, "__version__"}
    for function in (fedgeom.fit, fedgeom.run, fedgeom.embed, fedgeom.load, fedgeom.Model.predict):
        assert set(inspect.signature(function).parameters) - {"self"} <= set(re.findall(r"\w+", page))


def test_every_study_shown_is_valid():
    assert len(Study(tomllib.loads(blocks("docs/simulation.md", "toml")[0]), ROOT).runs()) == 30
    assert len(open_study(tomllib.loads(blocks("docs/simulation.md", "toml")[-1])).runs()) == 2
    for path in ROOT.glob("examples/*.toml"):
        suggested = re.findall(r"--set (\S+)", path.read_text())
        assert len(open_study(path).with_overrides(parse_assignments(suggested)).runs()) > 1


@pytest.mark.parametrize("name", ["settings", "commands"])
def test_a_generated_page_is_current(name):
    made = subprocess.run([sys.executable, ROOT / f"docs/make_{name}.py"], capture_output=True, check=True)
    assert made.stdout == (ROOT / f"docs/{name}.md").read_bytes()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_is_broken(page):
    for target, anchor in re.findall(r"\]\(([^)#:]+)(?:#([^)]+))?\)", page.read_text()):
        if target.endswith(".png"):
            assert (page.parent / target).is_file()
            continue
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]


def test_every_method_has_a_page():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/methods/*.md"))
    assert all(
        re.search(rf"`[\w+]*{method['name']}`|# {method['name']}", pages, re.I) for method in fedgeom.list_methods()
    )
