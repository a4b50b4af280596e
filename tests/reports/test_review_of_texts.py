"""The review page of a site whose rows are texts."""

import pytest
from browser import NASTY, PHONE, overflows, text, visit
from texts import tickets

import fedgeom
from fedgeom.outputs.review_files import ReviewFiles

ARABIC = "مرحبا، لم يصل الطرد بعد!"
LONG = "parcel " * 1000
AWKWARD = [*(f"{markup}\n{ARABIC}" for markup in NASTY), LONG + "w" * 300]


@pytest.fixture(scope="module")
def site(tmp_path_factory, sentence_encoder):
    """The awkward texts are flagged and lead the queue, whatever the audit made of them."""
    columns, rows = tickets(), list(range(len(AWKWARD)))
    for row in rows:
        columns["text"][row] += f"\n\n{AWKWARD[row]}"
    out = tmp_path_factory.mktemp("texts")
    fedgeom.fit({"desk": columns}, out=out, encoder=sentence_encoder, progress=False)
    files = ReviewFiles(out / "sites/desk/audit.html", out / "sites/desk/review.json")
    labels = {"given": [0] * 90, "suggested": [1] * 90}
    files.rebuild(files.read() | labels | {"flagged": rows, "queue": list(range(90)), "toCheck": len(rows)})
    return files.page, dict(zip(columns["id"], columns["text"], strict=True))


def test_each_text_is_shown_as_it_was_written(site, page):
    path, texts = site
    visit(page, path).set_viewport_size(PHONE)
    seen = []
    for _ in AWKWARD:
        seen.append(shown := text(page, "text"))
        written = texts[text(page, "id")]
        assert shown == written or (
            shown.startswith(written[:5000]) and f"{len(written) - 5000:,} more characters" in shown
        )
        assert page.is_visible("#text") and page.is_hidden("#enlarge") and page.is_hidden("#no-picture")
        assert page.locator("#text *").count() == 0 and not overflows(page)
        page.keyboard.press("ArrowRight")
    assert all(any(awkward[:100] in shown for shown in seen) for awkward in AWKWARD)
    assert page.locator("#examples .excerpt").count() > 4


def test_a_right_to_left_line_starts_at_the_right(site, page):
    visit(page, site[0])
    first, last = page.evaluate(
        """(length) => {
          const box = document.getElementById("text"), range = new Range(), frame = box.getBoundingClientRect();
          return [0, box.textContent.length - length].map((at) => {
            range.setStart(box.firstChild, at);
            range.setEnd(box.firstChild, at + 1);
            return (range.getBoundingClientRect().x - frame.x) / frame.width;
          });
        }""",
        len(ARABIC),
    )
    assert first < 0.1 and last > 0.9


def test_the_grid_shows_texts_and_opens_one_whole_even_after_a_rebuild(site, page):
    path, texts = site
    fedgeom.report(path.parents[2])
    visit(page, path).keyboard.press("b")
    assert page.locator("#tiles .excerpt").count() == len(AWKWARD)
    assert page.locator("#tiles .excerpt *").count() == 0
    page.locator("#tiles li", has_text="onerror").locator("button").click()
    assert text(page, "reader-text") == texts["t0-0"]
    page.keyboard.type("k")
    page.keyboard.press("Escape")
    assert text(page, "tally").startswith("0 of")


def test_texts_can_be_left_out(tmp_path, sentence_encoder):
    settings = {"report.pictures": 0}
    fedgeom.fit({"desk": tickets()}, out=tmp_path, encoder=sentence_encoder, settings=settings, progress=False)
    assert tickets()["text"][0] not in (tmp_path / "sites/desk/audit.html").read_text()
