"""Each command turns its flags into a call of the API, and shows the result."""

import json
from pathlib import Path
from typing import Annotated

import typer
import typer.core
from typer import Argument, Option

from fedgeom import __version__
from fedgeom.api import reporting, training
from fedgeom.api.catalogue import list_methods, list_presets
from fedgeom.api.embedding import embed as embed_images
from fedgeom.api.model import load, write_predictions
from fedgeom.cli import deployment, display, flags
from fedgeom.cli.demo import run_demo
from fedgeom.config.study import DEFAULT_METHOD, parse_assignments
from fedgeom.pipeline.lifecycle import CHECKPOINT_SECONDS
from fedgeom.simulation.presets import open_study, preset_file
from fedgeom.simulation.shards import Shard
from fedgeom.utils.errors import DivergedError, InputError

typer.core.HAS_RICH = False  # Or plain help would still import it, and show "\[required]".

# Arguments are explained in the docstrings, as typer 0.20 loses their help under click 8.5.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Its imports would take a fifth of the time of --help.
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fedgeom {__version__}")
        raise typer.Exit


@app.callback()
def fedgeom(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train one classifier across sites that cannot pool their data, and find their wrong labels."""


@app.command()
def demo(out: flags.Out = Path("demo-output"), overwrite: flags.Overwrite = False) -> None:
    """Compare five methods on ten sites with 40% wrong labels."""
    run_demo(out, overwrite)


@app.command()
def fit(
    sites: Annotated[list[str], Argument(metavar="SITE...")],
    out: flags.Out,
    method: Annotated[
        str, Option(metavar="NAME", help="See `fedgeom methods`. Yours: FILE.py:CLASS.")
    ] = DEFAULT_METHOD,
    model: flags.ModelName = None,
    test: flags.TestData = None,
    encoder: flags.EncoderName = None,
    image_size: flags.ImageSize = None,
    bundle_encoder: Annotated[
        bool, Option("--bundle-encoder", help="Copy the encoder into the model, for use offline.")
    ] = False,
    label_column: flags.LabelColumn = "label",
    site_column: Annotated[str | None, Option(metavar="COL", help="Divide one table into sites.")] = None,
    group_column: flags.GroupColumn = None,
    corrections: flags.Corrections = None,
    rename_class: flags.RenameClass = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="Of two classes, the one to detect.", show_default="the rarer")
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="The least probability at which it is predicted.", show_default="0.5")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Decides every random draw.")] = 0,
    assignments: flags.Set = None,
    overwrite: flags.Overwrite = False,
    checkpoint_seconds: flags.CheckpointSeconds = CHECKPOINT_SECONDS,
) -> None:
    """Train on real sites, and list the labels that each should check.

    Each SITE is PATH or NAME=PATH: a folder with a subfolder for each class, or a table.
    """
    shortcuts = {
        "encoder.bundle": bundle_encoder or None,
        "data.rename_classes": flags.renamings(rename_class),
        "decision.positive": positive,
        "decision.threshold": threshold,
    }
    finished = training.fit(
        sites,
        out=out,
        method=method,
        model=model,
        test=test,
        encoder=encoder,
        image_size=image_size,
        label_column=label_column,
        group_column=group_column,
        site_column=site_column,
        corrections=corrections,
        seed=seed,
        settings=shortcuts | parse_assignments(assignments or ()),
        overwrite=overwrite,
        checkpoint_seconds=checkpoint_seconds,
    )
    display.show_run(finished)


@app.command()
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


@app.command()
def embed(
    data: Path,
    out: Annotated[Path, Option(metavar="FILE.parquet", help="Can stand in for the images in any command.")],
    encoder: flags.EncoderName = None,
    image_size: flags.ImageSize = None,
    views: Annotated[int, Option(metavar="N", help="2 adds the augmented view that FedRG compares.")] = 1,
    assignments: flags.Set = None,
) -> None:
    """Turn images into a table of embeddings.

    DATA is a folder or a table of images. Labels and other columns are kept.
    """
    settings = parse_assignments(assignments or ())
    rows = embed_images(data, out=out, encoder=encoder, image_size=image_size, views=views, settings=settings)
    print(f"Wrote {rows:,} embeddings to {out}.")


@app.command()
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


@app.command()
def run(
    study: Path,
    out: Annotated[Path | None, Option(metavar="DIR", help="Output folder. The same command on it resumes.")] = None,
    assignments: flags.Set = None,
    engine: Annotated[str, Option(metavar="local|ray", help="Ray spreads the work over cores and machines.")] = "local",
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster.", show_default="start one here")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Ray workers at once, at most.", show_default="one a core, or GPU")
    ] = None,
    spread: Annotated[
        str | None, Option(metavar="runs|sites", help="What a Ray worker gets.", show_default="sites, for a lone run")
    ] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Make only this part of the runs, in a job array.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs, the data needed and the time.")] = False,
    overwrite: flags.Overwrite = False,
    checkpoint_seconds: flags.CheckpointSeconds = CHECKPOINT_SECONDS,
) -> None:
    """Simulate sites and wrong labels, and compare methods.

    STUDY is a study file in TOML, or a name from `fedgeom presets`.
    """
    settings = parse_assignments(assignments or ())
    if dry_run:
        display.show_plan(open_study(study).with_overrides(settings), None if shard is None else Shard.named(shard))
        return
    if out is None:
        raise InputError("Name an output folder with --out DIR, or only look with --dry-run.")
    rows = training.run(
        study,
        out=out,
        settings=settings,
        engine=engine,
        address=address,
        workers=workers,
        spread=spread,
        shard=shard,
        overwrite=overwrite,
        checkpoint_seconds=checkpoint_seconds,
    )
    display.show_study(rows, out)
    if failed := [row for row in rows if row["status"] == "failed"]:
        raise DivergedError(f"{len(failed)} of {len(rows)} runs failed. {failed[0]['run']}: {failed[0]['error']}")


@app.command()
def report(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Rebuild a report, and export its tables and figures.

    DIR is the output folder of `fit` or `run`, which need not have finished.
    """
    display.show_report(reporting.report(folder))


@app.command()
def methods(as_json: Annotated[bool, Option("--json", help="Print JSON, with settings.")] = False) -> None:
    """List the methods: what each needs, what it sends from a site, and how sure we are of it."""
    if as_json:
        print(json.dumps(list_methods(), indent=2))
    else:
        display.show_methods(list_methods())


@app.command()
def presets(name: Annotated[str | None, Argument(metavar="[NAME]")] = None) -> None:
    """List the papers' experiments, which `fedgeom run NAME` starts.

    With a NAME, print that study file.
    """
    if name is None:
        display.show_presets(list_presets())
    else:
        print(preset_file(name).read_text(encoding="utf-8"), end="")


app.command()(deployment.site)
app.add_typer(deployment.coordinator, name="coordinator")
