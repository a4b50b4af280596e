"""The review page with hundreds of flags, large pictures, long names and a phone."""

import json
import shutil

import numpy as np
import pytest
from browser import PHONE, overflows, save, text, visit, watched_page
from helpers import blobs, rows_of
from pictures import COLOURS, encoded, picture, site_rows, write_site

import fedgeom
from fedgeom.core.random import Key
from fedgeom.core.samples import Audit
from fedgeom.outputs.review_files import ReviewFiles
from fedgeom.pipeline.report_data import scores_of
from fedgeom.reports.review_page import ReviewPage
from fedgeom.reports.thumbnails import thumbnail
from fedgeom.utils.lazy import torch

LONG = "Invasive ductal carcinoma of no special type, moderately differentiated, with necrosis, grade "
CLASSES = ["cat", "dog", f"{LONG}1", f"{LONG}2"]


@pytest.fixture(scope="module")
def confused(tmp_path_factory):
    """Of 2,000 rows, 500 cats look like dogs, and 20 of one long name like the other. Every third has a picture."""
    folder, rows = tmp_path_factory.mktemp("confused"), np.arange(2000)
    given, suggested = (np.select([rows < 500, rows < 520], pair, rows % 4) for pair in ([0, 2], [1, 3]))
    audit = suggested, 1 - rows / 2000, rows < 520, True, np.zeros(2000, bool), np.full(2000, -1), None
    page = ReviewPage("a", CLASSES, rows.astype(str), rows, given, *audit, rows, {}, Key(0), benefit=rows / 2000)
    pictures = dict.fromkeys(range(0, 2000, 3), thumbnail(picture(), 32))
    ReviewFiles(folder / "audit.html", folder / "review.json").write(page.data(["a"]), [], pictures)
    return folder / "audit.html"


@pytest.fixture(scope="module")
def photographs(tmp_path_factory, encoder):
    """One large picture is under the wrong label, and has a name that a URL must escape."""
    folder = tmp_path_factory.mktemp("photographs")
    large = ("1/50% #1 é?.png", "1", encoded(picture(COLOURS["007"], size=(1200, 900))))
    fedgeom.fit([write_site(folder / "north", [*site_rows(120, seed=1), large])], encoder=encoder, out=folder / "run")
    return folder


def test_500_flags_of_one_confusion_take_under_30_actions(page, confused, tmp_path):
    visit(page, confused).keyboard.press("b")
    actions, exceptions = 1, set()
    while "“cat”, but like “dog”" in text(page, "grid-title"):
        for tile in (page.locator("#tiles label").nth(place) for place in (3, 50, 99)):
            exceptions.add(tile.get_attribute("title").partition(":")[0])
            tile.click()
        page.keyboard.press("a")
        actions += 4
        page.reload()
    assert (actions, len(exceptions)) == (21, 15)
    accepted = {row["id"]: row["label"] for row in save(page, tmp_path / "a.csv")}
    assert accepted == dict.fromkeys({*map(str, range(500))} - exceptions, "dog")

    page.keyboard.press("z")
    assert text(page, "tally").startswith("388 of 520 flagged")
    assert page.locator("#tiles input:checked").count() == 97
    page.keyboard.type("akb")  # Accept those again, keep the next pair, and leave the grid.
    assert text(page, "tally").startswith("505 of 520 flagged")
    seen = set()
    while text(page, "reason") != "Not flagged":
        seen |= {text(page, "id")} if text(page, "reason") == "Flagged" else set()
        page.keyboard.press("k")
    assert seen == exceptions


def test_on_a_phone_the_buttons_stay_put_and_long_names_are_whole(chromium, confused):
    with watched_page(chromium, viewport=PHONE, has_touch=True) as page:
        visit(page, confused)
        boxes = set()
        for keys in ("", "k", "fgrade 1\n", "a", "b", "pgrade\n", "a"):
            page.keyboard.type(keys)
            page.evaluate("document.getElementById('main').scrollBy(0, 300)")
            boxes.add(json.dumps(page.locator("#accept").bounding_box()))
            assert not overflows(page)
            for part in ("#tally", "#hint", "#message", "#next"):
                box = page.locator(part).bounding_box()
                assert 0 <= box["y"] <= box["y"] + box["height"] <= PHONE["height"]
            cut = "all => all.filter(e => e.clientWidth && e.scrollWidth > e.clientWidth).map(e => e.textContent)"
            assert page.eval_on_selector_all("main *", cut) == []
        assert len(boxes) == 1


def test_keys_work_on_a_russian_keyboard_and_keep_their_letters_on_a_french_one(page, confused):
    visit(page, confused)
    for key, code, message in (("ф", "KeyA", "Change to"), ("я", "KeyZ", "Undone"), ("a", "KeyQ", "Change to")):
        page.dispatch_event("body", "keydown", {"key": key, "code": code})
        assert text(page, "message").startswith(message)
    page.dispatch_event("body", "keydown", {"key": "q", "code": "KeyA"})
    assert text(page, "tally").startswith("1 of")


def test_the_second_order_starts_with_the_most_useful_row(page, confused):
    visit(page, confused).keyboard.press("o")
    page.reload()
    assert (text(page, "id"), text(page, "position")) == ("1999", "1 of 2,000")


def test_benefit_is_the_impurity_of_the_posterior():
    probabilities = np.array([[0.2, 0.8, 0], [0.2, 0.4, 0.4], [0.2, 0.8, 0], [1, 0, 0]])
    audit = Audit(torch.tensor([1, 1, 0.5, 0]), torch.zeros(4), torch.zeros(4), calibrated=True)
    assert scores_of(probabilities, np.zeros(4, int)).benefit(audit) == pytest.approx([0, 0.5, 0.5, 0])


def test_zooming_loads_the_original_even_if_everything_has_moved(chromium, photographs, tmp_path):
    moved, page = shutil.copytree(photographs, tmp_path / "moved"), chromium.new_page()
    visit(page, moved / "run/sites/north/audit.html")
    assert page.evaluate("document.getElementById('picture').naturalWidth") == 384
    page.click("#picture")
    page.wait_for_function("document.getElementById('zoom-image').naturalWidth == 1200")
    assert "/moved/north/" in page.get_attribute("#zoom-original", "href")

    whole = page.locator("#zoom-image").bounding_box()
    page.keyboard.type("+++a")
    large = page.locator("#zoom-image").bounding_box()
    assert large["width"] == pytest.approx(whole["width"] * 1.5**3)
    page.mouse.move(300, 300)
    page.mouse.down()
    page.mouse.move(350, 270)
    dragged = page.locator("#zoom-image").bounding_box()
    assert (dragged["x"] - large["x"], dragged["y"] - large["y"]) == pytest.approx((50, -30), abs=0.01)
    page.keyboard.press("Escape")
    assert text(page, "decision") == "None yet"
    page.close()


def test_report_rebuilds_the_page_from_whatever_is_left(page, photographs, tmp_path):
    home = shutil.copytree(photographs, tmp_path / "moved")
    path = home / "run/sites/north/audit.html"
    before, record = ReviewFiles(path, path).read(), path.with_name("review.json")
    path.unlink()
    fedgeom.report(home / "run")
    assert ReviewFiles(path, record).read() == before

    # The first release wrote no review.json, and its page lacked these entries.
    shutil.rmtree(home / "north")
    record.unlink()
    later = ("format", "trust", "simulated", "renames", "byBenefit", "originals", "pictured")
    old = json.dumps({key: value for key, value in before.items() if key not in later})
    path.write_text(f'<script id="data" type="application/json">{old}</script>')
    fedgeom.report(home / "run")
    assert ReviewFiles(path, record).read()["pictures"] == before["pictures"]
    visit(page, path).keyboard.type("ba")
    assert text(page, "tally").startswith("1 of")

    path.write_text("mine")
    with pytest.raises(fedgeom.InputError, match="not written by fedgeom"):
        fedgeom.report(home / "run")


def test_a_page_from_the_lists_alone_keeps_the_earlier_corrections(page, tmp_path):
    data = blobs(120)
    lines = {"site": ["a"] * 3, "id": [0, 1, 2], "label": ["dog", "", ""], "decision": ["relabel", "exclude", "unsure"]}
    fedgeom.fit({"a": data}, corrections=lines, out=tmp_path / "run", settings={"report.pages": False})
    (tmp_path / "run/sites/a/review.json").unlink()
    fedgeom.report(tmp_path / "run")
    visit(page, tmp_path / "run/sites/a/audit.html").keyboard.press("x")
    assert len(save(page, tmp_path / "a.csv")) == 4
    fedgeom.fit({"a": data}, corrections=tmp_path / "a.csv", out=tmp_path / "again")
    before, after = (rows_of(tmp_path / run / "sites/a/changes.csv") for run in ("run", "again"))
    assert all(line in after for line in before)
