import importlib.metadata
from pathlib import Path

from surface import surface

import fedgeom

HERE = Path(__file__).parent


def test_the_public_surface_is_the_pinned_one():
    pinned, found = set((HERE / "surface.txt").read_text().splitlines()), set(surface())
    assert not pinned - found, "Programs rely on these. They must go on working."
    assert not found - pinned, "If these are to be public for good: python tests/surface.py > tests/surface.txt"


def test_there_is_one_version():
    assert importlib.metadata.version("fedgeom") == fedgeom.__version__
    assert f"\nversion: {fedgeom.__version__}\n" in (HERE.parent / "CITATION.cff").read_text()
