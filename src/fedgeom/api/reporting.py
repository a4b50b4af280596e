"""`fedgeom.report`, which rebuilds the report of an output folder."""

import os
from pathlib import Path

from fedgeom.outputs.report_files import rebuild
from fedgeom.utils.files import require_writable


def report(folder: str | os.PathLike[str]) -> Path:
    """Write the report of a run or a study again, and export its tables and figures, as `fedgeom report` does.

    Args:
        folder: The output folder of `fit` or `run`, which need not have finished.

    Returns:
        The path of the report, which is one HTML file.

    Raises:
        InputError: If the folder is not fedgeom's, is damaged or cannot be written.
    """
    if Path(folder).is_dir():
        require_writable(Path(folder))
    return rebuild(Path(folder))
