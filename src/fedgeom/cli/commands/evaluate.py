"""`fedgeom evaluate`, which scores a saved model on labelled data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedgeom.api import evaluation
from fedgeom.cli import display, flags
from fedgeom.config.study import parse_assignments
from fedgeom.outputs.evaluation_folder import EvaluationFolder
from fedgeom.reports.wording import percent
from fedgeom.utils.text import columns


def evaluate(
    model: Path,
    data: Annotated[list[str], Argument(metavar="DATA...")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for summary.json and report.html.")],
    label_column: flags.LabelColumn = "label",
    rename_class: flags.RenameClass = None,
    encoder: flags.EncoderCopy = None,
    module: flags.UserModule = None,
    assignments: flags.SetData = None,
) -> None:
    """Score a trained model on labelled data.

    MODEL is a model folder, or the output folder of `fit`. Each DATA is PATH or NAME=PATH. The data sets are scored
    both together and separately.
    """
    settings = {"data.rename_classes": flags.renamings(rename_class)} | parse_assignments(assignments or ())
    summary = evaluation.evaluate(
        model, data, out=out, label_column=label_column, encoder=encoder, module=module, settings=settings
    )
    if len(summary["sets"]) > 1:
        rows = [
            [
                each["name"],
                f"{each['samples']:,}",
                percent(each["accuracy"]),
                " to ".join(map(percent, each["accuracy_interval"])),
            ]
            for each in summary["sets"]
        ]
        print(f"{columns([['Data', 'Rows', 'Accuracy', '95% interval'], *rows])}\n")
    display.show_test(summary["test"])
    print(f"Summary: {EvaluationFolder(out).summary}\nReport: {EvaluationFolder(out).report}")
