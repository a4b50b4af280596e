"""Flags that several commands share, as types for the parameters of a command's function."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedgeom.models.encoders import DEFAULT_ENCODER, DEFAULT_TEXT_ENCODER
from fedgeom.utils.errors import InputError

Sites = Annotated[list[str], Argument(metavar="SITE...")]
Out = Annotated[Path, Option(metavar="DIR", help="The output folder. Repeat the command to resume an interrupted run.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as train.rounds=50. May be repeated."),
]
SetData = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change how the data is read, such as data.image_folder=scans. May be repeated.",
    ),
]
SetPolicy = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change one of the site's own settings, such as policy.min_rows=50. May be repeated.",
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Delete fedgeom's earlier results in the output folder, and start again.")
]
EncoderName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The pretrained encoder: a name on the Hugging Face hub, or a local folder.",
        show_default=f"{DEFAULT_ENCODER}, or for texts {DEFAULT_TEXT_ENCODER}",
    ),
]
ImageSize = Annotated[int | None, Option(metavar="N", help="Resize images to N by N pixels. Smaller is faster.")]
Precision = Annotated[
    str | None,
    Option(
        metavar="TYPE",
        help="Run the encoder in int8 or bfloat16, which is faster and slightly less exact.",
        show_default="float32",
    ),
]
EncoderCopy = Annotated[
    Path | None, Option(metavar="FOLDER", help="A local copy of the model's encoder, for use offline.")
]
UserModule = Annotated[
    str | None, Option(metavar="FILE.py:NAME", help="Your own network, if the model was trained with one.")
]
Balanced = Annotated[
    bool, Option("--balanced", help="Treat all classes as equally common, so that rare ones are predicted more often.")
]
CheckpointSeconds = Annotated[float, Option(min=0, metavar="N", help="The seconds between checkpoints.")]
ModelName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A head on the encoder (linear or mlp), or a network to train from pixels, such as resnet18.",
        show_default="linear",
    ),
]
TestData = Annotated[Path | None, Option(metavar="DATA", help="Labelled test data on which the model is scored.")]
Tests = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]DATA", help="Labelled test data. With NAME, it is that site's own test data. May be repeated."
    ),
]
TensorBoard = Annotated[
    Path | None, Option("--tensorboard", metavar="DIR", help="Write TensorBoard logs of each round to this folder.")
]
LabelColumn = Annotated[str, Option(metavar="COL", help="The column that holds the labels.")]
TextColumn = Annotated[
    str | None, Option(metavar="COL", help="The column of free text to learn from, if other columns could be used too.")
]
SiteColumn = Annotated[
    str | None, Option(metavar="COL", help="The column that names each row's site, if one table holds all sites.")
]
GroupColumn = Annotated[
    str | None,
    Option(metavar="COL", help="The column that names each row's patient or object. A group stays in one fold."),
]
Corrections = Annotated[
    list[Path] | None, Option(metavar="FILE", help="A corrections file saved from audit.html. May be repeated.")
]
RenameClass = Annotated[
    list[str] | None, Option(metavar="OLD=NEW", help="Rename a class, or merge it into another. May be repeated.")
]


def renamings(texts: list[str] | None) -> dict[str, str]:
    """Return the new class name for each old one, given the values of `--rename-class`."""
    pairs = [text.partition("=") for text in texts or ()]
    for old, equals, new in pairs:
        if not (old.strip() and new.strip()):
            raise InputError(f"--rename-class takes OLD=NEW, such as catt=cat, not '{old}{equals}{new}'.")
    return {old: new for old, _, new in pairs}


def tests(texts: list[str] | None) -> tuple[Path | None, dict[str, Path]]:
    """Return the plain path among the values of `--test`, and each `NAME=PATH` by name. A path may hold a "="."""
    paths: dict[str, Path] = {}
    for text in texts or ():
        name, _, path = text.partition("=")
        name, path = (name, path) if name and path and not Path(text).exists() else ("", text)
        if paths.setdefault(name, Path(path)) != Path(path):
            remedy = "Give one for all sites, or one for each as NAME=PATH."
            raise InputError(f"--test was given both {paths[name]} and {path}{f' for {name}' * bool(name)}. {remedy}")
    return paths.pop("", None), paths
