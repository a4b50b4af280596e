"""The list of the sites' fingerprints that `--peers` takes. Each site prints its line with `fedgeom fingerprint`."""

import re
from pathlib import Path

from fedgeom.data.names import tidy
from fedgeom.data.readers.encodings import read_text
from fedgeom.deployment.settings import FINGERPRINT
from fedgeom.utils.errors import InputError

_LINE = re.compile(rf"[>\s]*({FINGERPRINT})\s+(\S.*)", re.IGNORECASE)
"""A line that was copied from a mail may be indented or quoted."""


def read_peers(path: Path) -> dict[str, str]:
    """Return the fingerprints in the file by site name. Empty lines and those that begin with # are skipped."""
    if not path.is_file():
        raise InputError(
            f"{path} does not exist, or is not a file. It should have each site's `fedgeom fingerprint` line."
        )
    peers: dict[str, str] = {}
    for number, line in enumerate(read_text(path, None)[0].splitlines(), 1):
        if not line.strip("> \t\xa0") or line.lstrip().startswith("#"):
            continue
        if not (found := _LINE.fullmatch(line)):
            raise InputError(
                f"{path}, line {number}: '{line.strip()[:80]}' should be a fingerprint and then a site's name, as "
                "`fedgeom fingerprint` prints them."
            )
        name, fingerprint = tidy(found[2]), found[1].lower()
        if peers.setdefault(name, fingerprint) != fingerprint:
            raise InputError(f"{path}, line {number}: '{name}' has two fingerprints. Ask it which is right.")
    if not peers:
        raise InputError(f"{path} lists no site. It should have each site's `fedgeom fingerprint` line.")
    return peers
