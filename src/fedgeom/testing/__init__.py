"""The tests that every method must pass, for pytest to run on yours. Only `MethodTests` is public."""

from fedgeom.testing.shared_tests import MethodTests

__all__ = ["MethodTests"]
