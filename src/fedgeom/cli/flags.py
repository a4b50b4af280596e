"""Flags that several commands share, as types for the parameters of a command's function."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedgeom.models.encoders import DEFAULT_ENCODER
from fedgeom.utils.errors import InputError

Sites = Annotated[list[str], Argument(metavar="SITE...")]
Out = Annotated[Path, Option(metavar="DIR", help="Output folder. The same command on it resumes.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any key of a study file. May be repeated.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Remove what fedgeom wrote there, and start again.")]
EncoderName = Annotated[
    str | None, Option(metavar="NAME", help="A hub name or a folder.", show_default=DEFAULT_ENCODER)
]
ImageSize = Annotated[int | None, Option(metavar="N", help="Stretch images to N by N. Smaller is faster.")]
EncoderCopy = Annotated[Path | None, Option(metavar="FOLDER", help="A copy of the model's encoder, to use offline.")]
UserModule = Annotated[
    str | None, Option(metavar="FILE.py:NAME", help="Your own network, if the model was trained with one.")
]
Balanced = Annotated[bool, Option("--balanced", help="Treat all classes as equally common: favours rare ones.")]
CheckpointSeconds = Annotated[float, Option(min=0, metavar="N", help="Time between checkpoints.")]
ModelName = Annotated[
    str | None, Option(metavar="NAME", help="resnet18 and the like learn from pixels.", show_default="linear")
]
TestData = Annotated[Path | None, Option(metavar="DATA", help="Labelled data to score the model on.")]
Tests = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]DATA", help="Labelled data to score on. With NAME, that site's own. May be repeated."),
]
TensorBoard = Annotated[
    Path | None, Option("--tensorboard", metavar="DIR", help="Log each round there, for TensorBoard.")
]
LabelColumn = Annotated[str, Option(metavar="COL", help="The column of labels.")]
SiteColumn = Annotated[str | None, Option(metavar="COL", help="Divide one table into sites.")]
GroupColumn = Annotated[str | None, Option(metavar="COL", help="Names each row's patient or object.")]
Corrections = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Labels that were reviewed in audit.html. May be repeated.")
]
RenameClass = Annotated[list[str] | None, Option(metavar="OLD=NEW", help="Correct a class name. May be repeated.")]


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
