"""No decision is lost, however reviews, reloads and fits follow each other."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from browser import save, text, visit
from conftest import lacking
from firefox import firefox_page
from helpers import blobs, rows_of

import fedgeom
from fedgeom import reports

SCRIPTS = Path(reports.__file__).with_name("templates") / "review"
WRONG = 30
QUICK = {"report.gains": False}


def noisy(rows=200):
    data = blobs(rows) | {"id": np.array([f"row-{row}" for row in range(rows)])}
    data["label"][:WRONG] = np.roll(data["label"][:WRONG], 1)
    return data


def refit(folder, data=None, corrections=None, settings=None):
    sites, settings = {"a": noisy() if data is None else data}, QUICK | (settings or {})
    return fedgeom.fit(sites, out=folder / "run", corrections=corrections, overwrite=True, settings=settings)


def opened(page, folder):
    return visit(page, folder / "run/sites/a/audit.html")


def press(page, keys):
    """Type each entry of `keys`, and return the id of the row that each one decided."""
    ids = []
    for each in keys:
        ids.append(text(page, "id"))
        page.keyboard.type(each)
    return ids


def saved(page, path):
    if hasattr(page, "download"):
        page.download("s", path)
    else:
        save(page, path)
    return {row["id"]: row["label"] or row["decision"] for row in rows_of(path)}


@pytest.fixture(scope="module")
def first_fit(tmp_path_factory):
    return refit(tmp_path_factory.mktemp("first")).folder


@pytest.fixture
def home(first_fit, tmp_path):
    shutil.copytree(first_fit, tmp_path / "run")
    return tmp_path


@pytest.fixture
def firefox(tmp_path_factory):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        lacking("needs Firefox on the PATH")
    with firefox_page(program, tmp_path_factory.mktemp("firefox")) as page:
        yield page


def test_no_order_of_deciding_undoing_saving_reloading_and_fitting_loses_a_decision(page):
    for path in (SCRIPTS / "keys.js", SCRIPTS / "decisions.js", Path(__file__).with_name("decision_sequences.js")):
        page.add_script_tag(path=path)
    assert page.evaluate("findFailingSequence(1000, 30)") is None

    # The search does find a loss if the page takes every run to have been given its latest save.
    page.evaluate("void (Decisions.prototype.closestSave = function () { return this.saves })")
    assert page.evaluate("findFailingSequence(1000, 30)") is not None


@pytest.mark.parametrize("browser", ["page", pytest.param("firefox", marks=pytest.mark.slow)])
def test_three_rounds_of_review_and_fit(browser, request, home):
    page = opened(request.getfixturevalue(browser), home)
    first = press(page, ["rant\n", "x", "u", "rbee\n"])
    page.reload()
    page.keyboard.type("fcat\n")
    expected = dict(zip(first, ["ant", "exclude", "unsure", "bee"], strict=True))
    assert saved(page, home / "1.csv") == expected

    audit = refit(home, corrections=home / "1.csv").audit("a")
    page.reload()
    assert text(page, "id") == next(row["id"] for row in audit if row["flagged"] and row["id"] not in first)
    assert (text(page, "filter-given").split()[1], text(page, "position")[-6:]) == ("any", "of 200")
    second = press(page, ["x", "rdog\n"])
    expected |= dict(zip(second, ["exclude", "dog"], strict=True))
    assert saved(page, home / "2.csv") == expected
    page.keyboard.type("vunsure\nxz")  # Change a decision of the first round, and take that back.
    assert saved(page, home / "2.csv") == expected
    page.reload()
    page.keyboard.type("rcat\n")
    page.reload()
    expected[first[2]] = "cat"
    assert saved(page, home / "2.csv") == expected

    refit(home, corrections=home / "2.csv")
    page.reload()
    page.keyboard.type("zzzz")  # The last of these undoes the first round's last decision.
    page.reload()
    expected = dict(zip(first[:3], ["ant", "exclude", "unsure"], strict=True))
    assert text(page, "id") == first[3]
    page.keyboard.type("vundecided\n")
    expected[press(page, "x")[0]] = "exclude"
    page.reload()
    assert saved(page, home / "3.csv") == expected

    refit(home, corrections=home / "3.csv")
    assert {row["id"]: row["label"] or row["change"] for row in rows_of(home / "run/sites/a/changes.csv")} == {
        name: "excluded" if meaning == "exclude" else meaning for name, meaning in expected.items()
    }
    assert saved(opened(page, home), home / "4.csv") == expected


def test_progress_survives_renamed_and_added_classes(page, home):
    ids = press(opened(page, home), ["rant\n", "rbee\n", "rcat\n", "x"])
    data = noisy()
    data["label"] = np.array([{"cat": "a cat"}.get(name, name) for name in data["label"]], object)
    data["label"][-1] = "aardvark"
    refit(home, data, settings={"data.rename_classes": {"ant": "bee", "bee": "ant"}})
    page.reload()
    assert saved(page, home / "a.csv") == dict(zip(ids, ["bee", "ant", "a cat", "exclude"], strict=True))


def test_decisions_that_were_struck_from_the_file_are_offered_back(page, home):
    ids = press(opened(page, home), "xxx")
    expected = saved(page, home / "a.csv")
    lines = (home / "a.csv").read_text().splitlines()
    (home / "a.csv").write_text("\n".join(line for line in lines if f",{ids[0]}," not in line))
    refit(home, corrections=home / "a.csv")
    page.reload()
    assert (text(page, "id"), text(page, "overruled strong")) == (ids[0], "1")
    page.click("#restore")
    page.reload()
    assert not page.is_visible("#overruled")
    assert saved(page, home / "b.csv") == expected


def test_decisions_from_a_page_of_the_first_release_are_taken_over(page, home):
    """The entries are as that release wrote them for these rows: [word, class number], and the save that held it."""
    data = json.loads((home / "run/sites/a/review.json").read_text())
    decisions = {5: (["relabel", 0], 1), 6: (["exclude", None], 0), 7: (None, 0), 8: (["exclude", None], 1)}
    entries = {"place": {"steps": [], "saves": 1, "row": None}}
    for row, (decision, number) in decisions.items():
        id_hash = sum(ord(letter) * 31**power for power, letter in enumerate(reversed(f"row-{row}")))
        entries[f"{data['hashes'][row]}.{data['given'][row]}.{id_hash}"] = {"decision": decision, "save": number}
    stored = {f"fedgeom-1:0f87c9dba43335:{key}": json.dumps(value) for key, value in entries.items()}
    opened(page, home).evaluate("stored => void Object.assign(localStorage, stored)", stored)
    page.reload()
    assert saved(page, home / "a.csv") == {"row-5": "ant", "row-6": "exclude", "row-8": "exclude"}
    its_file = {"site": ["a", "a"], "id": ["row-5", "row-8"], "label": ["ant", ""], "decision": ["", "exclude"]}
    refit(home, corrections=its_file)
    page.reload()
    page.keyboard.type("vdecided\nuuu")
    page.reload()
    assert saved(page, home / "a.csv") == dict.fromkeys(["row-5", "row-6", "row-8"], "unsure")


def test_two_tabs_share_their_decisions(page, home):
    other = opened(page.context.new_page(), home)
    ids = press(opened(page, home), "xx")
    other.wait_for_function("document.getElementById('tally').textContent.startsWith('2 of')")
    assert saved(other, home / "a.csv") == dict.fromkeys(ids, "exclude")


def test_a_double_click_decides_one_row(page, home):
    opened(page, home).dblclick("#accept")
    assert (text(page, "tally")[:4], text(page, "position")) == ("1 of", "2 of 200")
    page.click("#relabel")
    page.dblclick("#picker-options >> text=ant")
    assert (text(page, "tally")[:4], text(page, "position")) == ("2 of", "3 of 200")


def test_relabelling_starts_from_the_rows_label_and_enter_alone_changes_nothing(page, home):
    given, suggested = (text(opened(page, home), name) for name in ("given", "suggested"))
    page.keyboard.press("r")
    assert page.text_content("#picker [aria-selected=true]") == given
    page.keyboard.press("Enter")
    assert (page.is_visible("#picker"), text(page, "decision"), text(page, "position")) == (
        False,
        "None yet",
        "1 of 200",
    )
    for key in ("a", "ArrowLeft", "r"):
        page.keyboard.press(key)
    assert page.text_content("#picker [aria-selected=true]") == suggested != given
    page.keyboard.press("Enter")
    assert suggested in text(page, "decision")


def test_a_fit_says_which_corrections_it_drops(tmp_path):
    sites, options = {"a": noisy(100), "b": noisy(120)}, {"out": tmp_path, "overwrite": True, "settings": QUICK}
    a, b = ({"site": [site] * 2, "id": ["row-1", "row-2"], "label": ["ant", "bee"]} for site in sites)
    runs = (fedgeom.fit(sites, corrections=given, **options).summary for given in ([a], [b], [a, b]))
    dropped = [[warning for warning in summary["warnings"] if "drops" in warning] for summary in runs]
    assert [len(each) for each in dropped] == [0, 1, 0]
    assert "drops 2 corrections at “a”" in dropped[1][0]
