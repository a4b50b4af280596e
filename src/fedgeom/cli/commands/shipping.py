"""`fedgeom predict` and `fedgeom export`, which put a trained model to use."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedgeom.api.model import load, write_predictions
from fedgeom.cli import flags
from fedgeom.config.study import parse_assignments
from fedgeom.stats.abstention import DEFAULT_RATE


def predict(
    model: Path,
    data: Path,
    out: Annotated[
        Path, Option(metavar="FILE.csv", help="The CSV file for each row's id, label and confidence, in input order.")
    ],
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column p_CLASS for each class.")] = False,
    abstain: Annotated[
        bool, Option("--abstain", help="Add a column, doubt, that marks predictions as unsure or unfamiliar.")
    ] = False,
    abstain_rate: Annotated[
        float | None,
        Option(
            metavar="P",
            help="The fraction of ordinary rows that --abstain may mark: 0.01, 0.02, 0.05, 0.1 or 0.2.",
            show_default="0.05",
        ),
    ] = None,
    balanced: flags.Balanced = False,
    encoder: flags.EncoderCopy = None,
    module: flags.UserModule = None,
    assignments: flags.SetData = None,
) -> None:
    """Classify new data with a trained model.

    MODEL is a model folder, or the output folder of `fit`. DATA needs no labels.
    """
    loaded = load(model, encoder=encoder, module=module, settings=parse_assignments(assignments or ()), progress=True)
    rate = DEFAULT_RATE if abstain and abstain_rate is None else abstain_rate
    doubts = write_predictions(loaded, data, out, probabilities, balanced, rate)
    print(f"Wrote {doubts.total():,} predictions to {out}.")
    if rate is not None and doubts:
        print(
            f"Marked {doubts['unsure']:,} as unsure and {doubts['unfamiliar']:,} as unfamiliar, which is "
            f"{1 - doubts[''] / doubts.total():.1%}. Of rows like the training data, expect up to about {rate:.0%}."
        )


def export(
    model: Path,
    out: Annotated[
        Path, Option(metavar="FILE.onnx", help="The file to write. It includes the resizing and the encoder.")
    ],
    balanced: flags.Balanced = False,
    encoder: flags.EncoderCopy = None,
    module: flags.UserModule = None,
) -> None:
    """Write a model as ONNX, from pixels to class probabilities.

    MODEL is a model folder, or the output folder of `fit`.
    """
    load(model, encoder=encoder, module=module, progress=True).export(out, balanced=balanced)
    print(f"Wrote {out}. Its metadata names the classes.")
