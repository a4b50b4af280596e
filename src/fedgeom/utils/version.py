"""The installed version of fedgeom, which machines compare before they work together."""

from functools import cache
from importlib.metadata import version


@cache
def installed_version() -> str:
    """Return the version of the installed package, such as `0.1.0`."""
    return version("fedgeom")
