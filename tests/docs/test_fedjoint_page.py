"""docs/methods/fedjoint.md."""

from manual import ROOT, follows

PAGE = "docs/methods/fedjoint.md"


@follows(PAGE)
def test_the_example_prints_what_the_page_shows(reader):
    printed = "\n".join(reader.run().splitlines()[-3:])
    assert f"```text\n{printed}\n```" in (ROOT / PAGE).read_text(encoding="utf-8")
