"""`fedgeom report`, which rebuilds the report of an output folder."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from fedgeom.api import reporting
from fedgeom.cli import display


def report(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Rebuild a report, and export its tables and figures.

    DIR is the output folder of `fit` or `run`, which need not have finished.
    """
    display.show_report(reporting.report(folder))
