"""Our pages in real Chromium."""

import csv
from contextlib import contextmanager

PHONE = {"width": 360, "height": 740}
NASTY = [
    "<img src=x onerror=alert(1)>",
    "</script><script>alert(1)</script>",
    "a \"quoted\", 'name'",
    r"50% & $x_1^2$ #{b}~\input",
    "=1+1",
    "_a|b*c* Größe 猫",
]
"""Names that some careless writer of HTML, CSV, LaTeX or Markdown would run or break."""


@contextmanager
def watched_page(browser, **options):
    """A page in a browser with empty storage, which fails the test on any error, dialog or request."""
    context = browser.new_context(**options)
    context.set_default_timeout(30_000)
    page, faults = context.new_page(), []

    def note_request(request):
        if not (request.is_navigation_request() and request.url.startswith("file:")):
            faults.append(request.url)

    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.type), dialog.accept()))
    page.on("request", note_request)
    yield page
    context.close()
    assert faults == []


def visit(page, path):
    page.goto(path.absolute().as_uri())
    assert page.evaluate("[...document.images].every(image => image.hidden || image.naturalWidth > 0)")
    return page


def text(page, name):
    return page.text_content(f"#{name}")


def save(page, path):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(path)
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
