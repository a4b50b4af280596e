"""`fedgeom clean` and `fedgeom audit`, which follow a review."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedgeom.api import reviewing
from fedgeom.cli import flags
from fedgeom.config.study import parse_assignments
from fedgeom.reports.wording import counted

Data = Annotated[str, Argument(metavar="DATA")]


def clean(
    data: Data,
    corrections: Annotated[list[Path], Option(metavar="FILE", help="What audit.html saved. May be repeated.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the corrected data.")],
    label_column: flags.LabelColumn = "label",
    site_column: flags.SiteColumn = None,
    rename_class: flags.RenameClass = None,
    new_class: Annotated[
        list[str] | None, Option(metavar="NAME", help="A class that the data lacks, and that is no misspelling.")
    ] = None,
    assignments: flags.Set = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write a copy of the data with the corrections applied.

    DATA is one site's PATH or NAME=PATH. It is never changed. The copy has the same form, without the excluded rows.
    """
    done = reviewing.clean(
        data,
        corrections=corrections,
        out=out,
        label_column=label_column,
        site_column=site_column,
        new_classes=new_class or (),
        settings={"data.rename_classes": flags.renamings(rename_class)} | parse_assignments(assignments or ()),
        overwrite=overwrite,
    )
    print(f"Changed {counted(done['relabelled'], 'label')} and left out {counted(done['excluded'], 'row')}.")
    print(f"The corrected data, with {counted(done['rows'], 'row')}: {done['data']}")
