"""`fedgeom clean` and `fedgeom audit`, which follow a review."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedgeom.api import reviewing
from fedgeom.cli import display, flags
from fedgeom.config.study import parse_assignments
from fedgeom.outputs.audit_folder import AuditFolder
from fedgeom.reports.wording import counted

Data = Annotated[str, Argument(metavar="DATA")]


def clean(
    data: Data,
    corrections: Annotated[
        list[Path], Option(metavar="FILE", help="A corrections file saved from audit.html. May be repeated.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the corrected data.")],
    label_column: flags.LabelColumn = "label",
    text_column: flags.TextColumn = None,
    site_column: flags.SiteColumn = None,
    rename_class: flags.RenameClass = None,
    new_class: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Accept this class in the corrections although the data does not have it."),
    ] = None,
    assignments: flags.SetData = None,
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
        text_column=text_column,
        site_column=site_column,
        new_classes=new_class or (),
        settings={"data.rename_classes": flags.renamings(rename_class)} | parse_assignments(assignments or ()),
        overwrite=overwrite,
    )
    print(f"Changed {counted(done['relabelled'], 'label')} and left out {counted(done['excluded'], 'row')}.")
    print(f"The corrected data, with {counted(done['rows'], 'row')}: {done['data']}")


def audit(
    model: Path,
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for audit.csv and the review page, audit.html.")],
    label_column: flags.LabelColumn = "label",
    rename_class: flags.RenameClass = None,
    encoder: flags.EncoderCopy = None,
    module: flags.UserModule = None,
    assignments: flags.SetData = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Check the labels of new data against a trained model.

    MODEL is a model folder, or the output folder of `fit`. DATA is labelled data, as PATH or NAME=PATH. Do not use
    rows on which the model was trained, because their wrong labels are more likely to be missed.
    """
    found = reviewing.audit(
        model,
        data,
        out=out,
        label_column=label_column,
        encoder=encoder,
        module=module,
        settings={"data.rename_classes": flags.renamings(rename_class)} | parse_assignments(assignments or ()),
        overwrite=overwrite,
    )
    display.show_sites([found])
    folder = AuditFolder(out)
    print(f"Labels to check: {folder.audit}\nTo review them, open: {folder.review.page}")
