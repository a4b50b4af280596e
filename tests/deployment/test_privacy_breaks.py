"""The table of scripts/break_privacy.py keeps up with the source. Running it takes minutes, and is not done here."""

import runpy
from pathlib import Path


def test_each_line_occurs_once(monkeypatch):
    monkeypatch.syspath_prepend(scripts := Path(__file__).parents[2] / "scripts")
    breaks = runpy.run_path(str(scripts / "break_privacy.py"))["BREAKS"]
    assert [entry.line for entry in breaks if entry.occurrences() != 1] == []
