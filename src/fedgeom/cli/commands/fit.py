"""`fedgeom fit`, which trains on the user's sites as they are."""

from typing import Annotated

from typer import Option

from fedgeom.api import training
from fedgeom.cli import display, flags
from fedgeom.config.study import DEFAULT_METHOD, parse_assignments
from fedgeom.pipeline.lifecycle import CHECKPOINT_SECONDS


def fit(
    sites: flags.Sites,
    out: flags.Out,
    method: Annotated[
        str, Option(metavar="NAME", help="A method that `fedgeom methods` lists, or your own as FILE.py:CLASS.")
    ] = DEFAULT_METHOD,
    model: flags.ModelName = None,
    test: flags.Tests = None,
    encoder: flags.EncoderName = None,
    image_size: flags.ImageSize = None,
    precision: flags.Precision = None,
    bundle_encoder: Annotated[
        bool, Option("--bundle-encoder", help="Copy the encoder into the model, for use offline.")
    ] = False,
    label_column: flags.LabelColumn = "label",
    text_column: flags.TextColumn = None,
    site_column: flags.SiteColumn = None,
    group_column: flags.GroupColumn = None,
    corrections: flags.Corrections = None,
    rename_class: flags.RenameClass = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="With two classes, the class to detect.", show_default="the rarer")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="P", help="Predict the positive class from this probability upward.", show_default="0.5"),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The random seed.")] = 0,
    assignments: flags.Set = None,
    overwrite: flags.Overwrite = False,
    checkpoint_seconds: flags.CheckpointSeconds = CHECKPOINT_SECONDS,
    tensorboard: flags.TensorBoard = None,
) -> None:
    """Train on real sites, and list the labels that each should check.

    Each SITE is PATH or NAME=PATH: a folder with a subfolder for each class, or a table.
    """
    shortcuts = {
        "encoder.precision": precision,
        "encoder.bundle": bundle_encoder or None,
        "data.rename_classes": flags.renamings(rename_class),
        "decision.positive": positive,
        "decision.threshold": threshold,
    }
    shared_test, site_tests = flags.tests(test)
    finished = training.fit(
        sites,
        out=out,
        method=method,
        model=model,
        test=shared_test,
        site_tests=site_tests,
        encoder=encoder,
        image_size=image_size,
        label_column=label_column,
        group_column=group_column,
        text_column=text_column,
        site_column=site_column,
        corrections=corrections,
        seed=seed,
        settings=shortcuts | parse_assignments(assignments or ()),
        overwrite=overwrite,
        checkpoint_seconds=checkpoint_seconds,
        tensorboard=tensorboard,
    )
    display.show_run(finished)
