"""What must hold on every page of the manual. tests/manual.py says how to run a page's blocks."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from manual import PAGES, ROOT, block, blocks, selected

import fedgeom
from fedgeom.cli.commands import app
from fedgeom.config.study import parse_assignments
from fedgeom.simulation.presets import open_study

SYNOPSES = "docs/commands.md"
"""Its blocks show the form of each command, with placeholders."""


@pytest.fixture(scope="module")
def modules():
    return [runpy.run_path(str(path)) for path in Path(__file__).parent.glob("test_*.py")]


@pytest.mark.parametrize("page", [page for page in PAGES if page != SYNOPSES])
def test_every_block_is_run_by_a_test_or_has_a_reason(page, modules):
    """A file of this folder excuses blocks with `NOT_RUN = {page: {piece of their text: reason}}`."""
    covered = set()
    for names in modules:
        for mark in (mark for test in names.values() for mark in getattr(test, "__dict__", {}).get("pytestmark", ())):
            if mark.name == "follows" and mark.args[0] == page:
                covered.update(selected(*mark.args, **mark.kwargs))
        for piece, reason in names.get("NOT_RUN", {}).get(page, {}).items():
            assert reason
            covered.update([each for each in blocks(page) if piece in each.text] or [block(page, piece)])
    missing = [str(each) for each in selected(page) if each not in covered]
    assert not missing, "\n".join(["No test runs these blocks:", *missing])


@pytest.mark.parametrize("page", PAGES)
def test_every_command_shown_is_one_that_the_program_takes(page):
    code = "".join(each.text for each in selected(page) if each.language != "python").replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ )?(?:\w+=\S+ )*fedgeom (\w.*?)(?: [|>&].*)?$", code, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        if "--help" in words:
            continue
        given = command.make_context("fedgeom", words).params
        if command.name == "run" and not str(given["study"]).endswith((".toml", "STUDY")):
            assert open_study(Path(given["study"])).with_overrides(parse_assignments(given["assignments"] or ())).runs()


@pytest.mark.parametrize("name", ["settings", "commands"])
def test_a_generated_page_is_current(name):
    made = subprocess.run([sys.executable, ROOT / f"docs/make_{name}.py"], capture_output=True, check=True)
    assert made.stdout == (ROOT / f"docs/{name}.md").read_bytes()


@pytest.mark.parametrize("page", PAGES)
def test_no_link_is_broken(page):
    broken = []
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", _prose(ROOT / page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        if not path.exists() or (anchor and anchor not in _anchors(path)):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def _prose(path):
    return re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)


def _anchors(path):
    text = _prose(path)
    headings = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)]
    return headings + re.findall(r"(?m)^::: (\S+)", text)


def test_every_method_has_a_page():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/methods/*.md"))
    assert all(
        re.search(rf"`[\w+]*{method['name']}`|# {method['name']}", pages, re.I) for method in fedgeom.list_methods()
    )
