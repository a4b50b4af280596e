"""Rebuilding a report."""

import os
from pathlib import Path

from fedgeom.outputs.report_files import rebuild
from fedgeom.utils.files import require_writable


def report(folder: str | os.PathLike[str]) -> Path:
    """Write the report of a run or a study, finished or not, as `fedgeom report` does. Returns its path."""
    if Path(folder).is_dir():
        require_writable(Path(folder))
    return rebuild(Path(folder))
