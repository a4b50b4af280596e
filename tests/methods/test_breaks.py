"""The table of scripts/break_methods.py keeps up with the source. Running it takes minutes, and is not done here."""

import runpy
from collections import Counter
from pathlib import Path

from fedgeom.methods.registry import PARTS


def test_every_method_has_a_break_and_each_line_occurs_once():
    breaks = runpy.run_path(str(Path(__file__).parents[2] / "scripts/break_methods.py"))["BREAKS"]
    assert [own.line for own in breaks if own.occurrences() != 1 or own.broken == own.line] == []
    counts = Counter(own.method for own in breaks)
    assert counts.keys() == PARTS.keys()
    assert min(counts[name] for name in ("fedjoint", "fedrg", "ggeur")) >= 3
