"""audit.html, used by keyboard in a real browser, and the fit that follows."""

import base64
import io
import json
import re

import numpy as np
import pytest
from browser import NASTY, PHONE, overflows, save, text, visit, watched_page
from helpers import blobs, cli, contents, rows_of, summary_of
from pictures import COLOURS, encoded, picture, site_rows, write_files, write_site
from PIL import Image

import fedgeom
from fedgeom.core.random import Key
from fedgeom.outputs.review_files import ReviewFiles
from fedgeom.reports.review_page import ReviewPage
from fedgeom.reports.thumbnails import thumbnail

WRONG = 14


@pytest.fixture(scope="module")
def home(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("review")
    write_site(folder / "data/north", site_rows(120, seed=1, wrong=WRONG))
    write_site(folder / "data/south", site_rows(100, seed=2, wrong=6), "parquet")
    write_site(folder / "data/test", site_rows(40, seed=3))
    sites = ["data/north", "south=data/south/list.parquet", "--test", "data/test", "--encoder", encoder]
    cli("fit", *sites, "--out", "run", cwd=folder)
    return folder, sites


def opened(page, folder, site="north", run="run"):
    return visit(page, folder / run / "sites" / site / "audit.html")


def data_of(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])


def pixels(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))


def class_in(address):
    return min(COLOURS, key=lambda name: np.abs(pixels(address).mean((0, 1)) - COLOURS[name]).sum())


def test_review_reload_save_and_fit_again(page, home, tmp_path):
    folder, sites = home
    before, audit = contents(folder / "data"), rows_of(folder / "run/sites/north/audit.csv")
    opened(page, folder)
    seen = []
    for keys in ("a", "k", "x", "u", "rbä\n", "a"):
        seen.append({name: text(page, name) for name in ("id", "given", "suggested")})
        page.keyboard.type(keys)
    assert {row["id"] for row in seen} <= {row["id"] for row in audit if row["flagged"] == "true"}

    page.reload()
    assert text(page, "position") == "7 of 120"
    page.keyboard.press("Control+z")
    assert (text(page, "id"), text(page, "decision")) == (seen[5]["id"], "None yet")
    page.keyboard.press("ArrowLeft")
    assert "Bär" in text(page, "decision")
    saved = {row["id"]: row for row in save(page, tmp_path / "north.csv")}
    labels = [seen[0]["suggested"], seen[1]["given"], "", "", "Bär"]
    assert {name: row["label"] for name, row in saved.items()} == {
        s["id"]: x for s, x in zip(seen, labels, strict=False)
    }

    done = cli("fit", *sites, "--corrections", tmp_path / "north.csv", "--out", tmp_path / "again", cwd=folder)
    changed = 1 + (seen[4]["given"] != "Bär")
    assert f"changed {changed} label" in done.stdout
    assert "excluded 1 row" in done.stdout
    second = {row["id"]: row for row in rows_of(tmp_path / "again/sites/north/audit.csv")}
    for place in (0, 1, 4):
        row = second[seen[place]["id"]]
        assert (row["label"], row["p_wrong"], row["flagged"]) == (labels[place], "0.000000", "false")
    assert seen[2]["id"] not in second
    assert second[seen[3]["id"]]["flagged"] == "true"
    assert summary_of(tmp_path / "again")["review"]["sites"]["north"]["unsure"] == 1
    assert len(rows_of(tmp_path / "again/sites/north/changes.csv")) == 5
    assert contents(folder / "data") == before

    # The next page carries the earlier decisions, so one file is always enough.
    page.evaluate("localStorage.clear()")
    opened(page, tmp_path, run="again")
    assert text(page, "id") not in saved
    latest = text(page, "id")
    page.keyboard.press("a")
    cumulative = {row["id"]: row["label"] for row in save(page, tmp_path / "second.csv")}
    assert cumulative.keys() == {*saved, latest}
    assert all(cumulative[name] == row["label"] for name, row in saved.items())


def test_after_a_new_fit_later_decisions_survive_and_one_struck_from_the_file_does_not(page, tmp_path):
    data = blobs(120) | {"id": np.arange(120)}
    data = {name: np.concatenate([column, column]) for name, column in data.items()}  # Every row is listed twice.
    fedgeom.fit({"a": data}, out=tmp_path / "run")
    opened(page, tmp_path, "a")

    def decide(*keys):
        for key in keys:
            page.keyboard.type("vundecided\n")
            yield text(page, "id")
            page.keyboard.press(key)

    struck, kept, revised = decide("x", "k", "u")
    given = save(page, tmp_path / "first.csv")
    page.keyboard.type("vunsure\nx")
    (saved_later,) = decide("x")
    save(page, tmp_path / "second.csv")
    (never_saved,) = decide("u")

    corrections = {name: [row[name] for row in given if row["id"] != struck] for name in given[0]}
    fewer = {
        name: column[data["id"] != max({*range(120)} - {*map(int, (struck, kept, revised, saved_later, never_saved))})]
        for name, column in data.items()
    }
    fedgeom.fit({"a": fewer}, corrections=corrections, out=tmp_path / "run", overwrite=True)
    page.reload()
    assert "not yet saved" in text(page, "tally")
    last = save(page, tmp_path / "third.csv")
    expected = {kept: "keep", revised: "exclude", saved_later: "exclude", never_saved: "unsure"}
    assert ({row["id"]: row["decision"] for row in last}, len(last)) == (expected, 8)
    assert "not yet saved" not in text(page, "tally")


def test_a_row_comes_with_its_picture_and_examples_of_both_classes(page, home):
    opened(page, home[0])
    original = np.asarray(Image.open(home[0] / "data/north" / text(page, "id")))
    assert np.array_equal(pixels(page.get_attribute("#picture", "src")), original)
    shown = page.eval_on_selector_all(
        "#examples section", "all => all.map(s => [...s.querySelectorAll('img')].map(i => i.src))"
    )
    assert [[*map(class_in, each)] for each in shown] == [[text(page, name)] * 4 for name in ("given", "suggested")]
    assert "%" in text(page, "p-wrong")


def test_a_picture_is_in_its_own_sites_page_and_nowhere_else(home):
    run = home[0] / "run"
    for site, rows in {"north": site_rows(120, 1, WRONG), "south": site_rows(100, 2, 6)}.items():
        data, files = data_of(run / "sites" / site / "audit.html"), {name: content for name, _, content in rows}
        assert len(data["pictures"]) == len(rows)
        for row, address in data["pictures"].items():
            assert np.array_equal(pixels(address), Image.open(io.BytesIO(files[data["ids"][int(row)]])))
    assert not re.search(r"image/(png|jpeg)", (run / "report.html").read_text() + (run / "report.json").read_text())


def test_filters(page, home):
    opened(page, home[0])
    audit = rows_of(home[0] / "run/sites/north/audit.csv")
    page.keyboard.type("fna\n")
    assert (text(page, "given"), text(page, "position")) == ("NA", f"1 of {sum(r['label'] == 'NA' for r in audit)}")
    page.keyboard.type("gbär\n")
    both = sum((row["label"], row["suggested"]) == ("NA", "Bär") for row in audit)
    assert text(page, "position") == f"1 of {both}"
    doubted = text(page, "id")
    page.keyboard.type("uvunsure\n")
    page.reload()
    assert (text(page, "id"), text(page, "position")) == (doubted, "1 of 1")
    page.keyboard.type("f007\n")
    assert page.is_visible("#nothing")
    page.keyboard.type("az")
    assert (text(page, "id"), text(page, "decision")) == (doubted, "None yet")
    page.keyboard.press("r")
    page.keyboard.press("Escape")
    assert text(page, "decision") == "None yet"


def test_random_rows_estimate_what_the_audit_misses(page, home):
    opened(page, home[0])
    rows, met = rows_of(home[0] / "run/sites/north/audit.csv"), []
    flagged = sum(row["flagged"] == "true" or bool(row["fault"]) for row in rows)
    for place in range(flagged + 10):
        if text(page, "reason") == "Picked at random":
            met.append(place)
        page.keyboard.press("x" if len(met) == 2 and met[-1] == place else "k")
    assert (len(met), met[0]) == (10, 9)
    assert "last to check" in text(page, "message")
    missed = 120 - flagged
    assert f"about {int(missed / 10 + 0.5)} of the {missed} unflagged" in text(page, "estimate")
    assert f"{round(0.0179 * missed)} to {round(0.4042 * missed)}" in text(page, "estimate")


def test_a_held_key_decides_one_row_and_progress_belongs_to_one_site(page, home):
    opened(page, home[0])
    for _ in range(5):
        page.keyboard.down("a")
    assert text(page, "tally").startswith("1 of")
    assert text(opened(page, home[0], "south"), "tally").startswith("0 of")


def test_it_works_by_touch_on_a_phone_and_without_storage(chromium, home, tmp_path):
    with watched_page(chromium, viewport=PHONE, has_touch=True) as page:
        page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error('denied') }})")
        opened(page, home[0])
        assert page.is_visible("#no-storage")
        assert not overflows(page)
        page.tap("#relabel")
        page.tap("#picker-options >> text=007")
        assert [row["label"] for row in save(page, tmp_path / "saved.csv")] == ["007"]


def test_names_stay_text_and_come_back_whole(page, tmp_path):
    data = blobs(240, classes=6)
    names = dict(zip(sorted(set(data["label"])), NASTY, strict=True))
    data |= {"label": [names[old] for old in data["label"]], "id": [f"{NASTY[row % 6]}{row}" for row in range(240)]}
    sites = dict.fromkeys((NASTY[1], NASTY[4]), data)
    fedgeom.fit(sites, test=data, out=tmp_path / "run", progress=False)

    visit(page, tmp_path / "run/report.html")
    assert all(name in page.inner_text("main") for name in NASTY)
    assert page.locator("script").count() == 0
    page.click("#sites a >> nth=1")
    assert page.text_content("h1 bdi") == NASTY[4]
    assert not page.is_visible("#picture")
    assert not page.is_visible("#no-picture")
    wanted = {}
    for name in NASTY * 3:
        wanted[text(page, "id")] = name
        page.keyboard.press("r")
        page.fill("#picker-search", name)
        page.keyboard.press("Enter")
    saved = save(page, tmp_path / "saved.csv")
    assert not [cell for row in saved for cell in row.values() if cell.startswith("=")]

    again = fedgeom.fit(sites, corrections=tmp_path / "saved.csv", out=tmp_path / "again", progress=False)
    assert {row["id"]: row["label"] for row in again.audit(NASTY[4]) if row["id"] in wanted} == wanted
    written = [cell for path in tmp_path.glob("again/sites/*/*.csv") for row in rows_of(path) for cell in row.values()]
    assert not [cell for cell in written if cell.startswith("=")]


def large_page(rows, flagged):
    rng = np.random.default_rng(0)
    p, labels = rng.permutation(rows) / rows, rng.integers(100, size=rows)
    ids, classes = np.arange(rows).astype(str), [f"class {number}" for number in range(100)]
    audit = labels[::-1], p, p >= 1 - flagged, True, np.zeros(rows, bool), np.full(rows, -1), None
    return ReviewPage("big", classes, ids, np.arange(rows), labels, *audit, -p, {}, Key(0))


def test_the_document_does_not_grow_with_the_rows(page, tmp_path):
    counts = []
    for rows in (1000, 100_000):
        big = large_page(rows, flagged=0.2)
        files = ReviewFiles(tmp_path / f"{rows}.html", tmp_path / "review.json", with_record=False)
        files.write(big.data(["big"]), [], {int(big.queue[0]): thumbnail(picture(), 64)})
        visit(page, tmp_path / f"{rows}.html").keyboard.type("akz")
        assert text(page, "position") == f"2 of {rows:,}"
        assert page.is_visible("#no-picture")
        counts.append(page.locator("*").count())
    assert counts[0] == counts[1] < 300


@pytest.mark.parametrize(("rows", "flagged"), [(1, 0), (5, 1), (12, 0.5), (500, 0), (5000, 0.3)])
def test_the_queue_has_every_row_once_and_the_flags_first_in_order(rows, flagged):
    big = large_page(rows, flagged)
    assert sorted(big.queue) == list(range(rows))
    first = big.queue[: big.flagged.sum() + len(big.random)]
    assert set(first) == {*np.flatnonzero(big.flagged), *big.random}
    assert (np.diff(big.p_wrong[big.queue[~np.isin(big.queue, big.random)]]) < 0).all()
    assert set(first) <= set(big.pictured(10_000))
    assert big.pictured(0) == []


def test_a_thumbnail_is_small_upright_and_without_metadata(tmp_path):
    exif = Image.Exif()
    exif[274], exif[315] = 6, "a patient's name"
    write_files(tmp_path, {"a.jpg": encoded(picture(size=(900, 600)), "JPEG", exif=exif, comment="a patient's name")})
    address = thumbnail(tmp_path / "a.jpg", 150)
    assert pixels(address).shape == (150, 100, 3)
    assert b"patient" not in base64.b64decode(address.partition(",")[2])
    assert thumbnail(tmp_path / "gone.jpg", 150) is None


def test_verdicts_and_near_duplicates_are_shown(page, encoder, tmp_path):
    rows = site_rows(80, seed=1)
    rows += [("1/copy.png", "1", rows[0][2]), ("rare/0.png", "rare", encoded(picture(COLOURS["1"], seed=5)))]
    fedgeom.fit([write_site(tmp_path / "north", rows)], encoder=encoder, out=tmp_path / "run", progress=False)
    opened(page, tmp_path)
    assert "doubtful" in text(page, "trust")
    assert "too few rows" in text(page, "trust")
    seen = {}
    for _ in rows:
        seen[text(page, "id")] = {name: text(page, name) for name in ("reason", "class-trust", "examples")}
        page.keyboard.press("ArrowRight")
    assert "near-duplicate" in seen["1/copy.png"]["reason"]
    assert "Nearly the same, but labelled" in seen["1/copy.png"]["examples"]
    assert "untrustworthy" in seen["rare/0.png"]["class-trust"]
    assert seen["rare/0.png"]["reason"] == "Its label is rare, and looks wrong"
    assert [name for name, row in seen.items() if "near-duplicate" in row["reason"]] == ["1/copy.png", "007/0.png"]
