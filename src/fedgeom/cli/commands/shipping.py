"""`fedgeom predict` and `fedgeom export`, which put a trained model to use."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedgeom.api.model import load, write_predictions
from fedgeom.cli import flags
from fedgeom.config.study import parse_assignments


def predict(
    model: Path,
    data: Path,
    out: Annotated[Path, Option(metavar="FILE.csv", help="Gets id, label and confidence, in input order.")],
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column p_CLASS for each class.")] = False,
    balanced: flags.Balanced = False,
    encoder: flags.EncoderCopy = None,
    module: flags.UserModule = None,
    assignments: flags.Set = None,
) -> None:
    """Classify new data with a trained model.

    MODEL is a model's folder, or the run's that holds it. DATA needs no labels.
    """
    loaded = load(model, encoder=encoder, module=module, settings=parse_assignments(assignments or ()), progress=True)
    print(f"Wrote {write_predictions(loaded, data, out, probabilities, balanced):,} predictions to {out}.")


def export(
    model: Path,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="One file, with the resizing and the encoder in it.")],
    balanced: flags.Balanced = False,
    encoder: flags.EncoderCopy = None,
    module: flags.UserModule = None,
) -> None:
    """Write a model as ONNX, from pixels to class probabilities.

    MODEL is a model's folder, or the run's that holds it.
    """
    load(model, encoder=encoder, module=module, progress=True).export(out, balanced=balanced)
    print(f"Wrote {out}. Its metadata names the classes.")
