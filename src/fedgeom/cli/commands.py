"""Each command turns its flags into a call of the API, and shows the result."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fedgeom.api import training
from fedgeom.api.catalogue import list_methods
from fedgeom.api.model import load, write_predictions
from fedgeom.cli import display
from fedgeom.cli.demo import run_demo
from fedgeom.core.errors import DivergedError
from fedgeom.study.conduct import run_name
from fedgeom.study.execute import CHECKPOINT_SECONDS
from fedgeom.study.study import DEFAULT_METHOD, Study, parse_assignments

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Out = Annotated[Path, Option(metavar="DIR", help="Output folder. The same command on it resumes.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any key of a study file. May be repeated.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Remove what fedgeom wrote there, and start again.")]
CheckpointSeconds = Annotated[float, Option(min=0, metavar="N", help="Time between checkpoints.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fedgeom {version('fedgeom')}")
        raise typer.Exit


@app.callback()
def fedgeom(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train one classifier across sites that cannot pool their data, and find their wrong labels."""


@app.command()
def demo(out: Out = Path("demo-output"), overwrite: Overwrite = False) -> None:
    """Compare five methods on ten sites with 40% wrong labels."""
    run_demo(out, overwrite)


@app.command()
def fit(
    sites: Annotated[list[str], Argument(metavar="SITE...", help="Each site's data, as PATH or NAME=PATH.")],
    out: Out,
    method: Annotated[str, Option(metavar="NAME", help="See `fedgeom methods`.")] = DEFAULT_METHOD,
    test: Annotated[Path | None, Option(metavar="DATA", help="Labelled data to score the model on.")] = None,
    label_column: Annotated[str, Option(metavar="COL", help="The column of labels.")] = "label",
    site_column: Annotated[str | None, Option(metavar="COL", help="Divide one table into sites.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Decides every random draw.")] = 0,
    assignments: Set = None,
    overwrite: Overwrite = False,
    checkpoint_seconds: CheckpointSeconds = CHECKPOINT_SECONDS,
) -> None:
    """Train on real sites, and list the labels that each should check."""
    finished = training.fit(
        sites,
        out=out,
        method=method,
        test=test,
        label_column=label_column,
        site_column=site_column,
        seed=seed,
        settings=parse_assignments(assignments or ()),
        overwrite=overwrite,
        checkpoint_seconds=checkpoint_seconds,
    )
    display.show_run(finished)


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A model folder, or the run folder that holds it.")],
    data: Annotated[Path, Argument(help="The rows to classify. They need no labels.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="Gets id, label and confidence, in input order.")],
) -> None:
    """Classify new data with a trained model."""
    print(f"Wrote {write_predictions(load(model), data, out):,} predictions to {out}.")


@app.command()
def run(
    study: Annotated[Path, Argument(help="A study file, in TOML.")],
    out: Out,
    assignments: Set = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the settings and list the runs.")] = False,
    overwrite: Overwrite = False,
    checkpoint_seconds: CheckpointSeconds = CHECKPOINT_SECONDS,
) -> None:
    """Simulate a study: split a data set, corrupt its labels, compare methods."""
    settings = parse_assignments(assignments or ())
    if dry_run:
        print(*map(run_name, Study.read(study).with_overrides(settings).runs()), sep="\n")
        return
    rows = training.run(
        study, out=out, settings=settings, overwrite=overwrite, checkpoint_seconds=checkpoint_seconds
    )
    display.show_study(rows, out)
    if failed := [row for row in rows if row["status"] == "failed"]:
        raise DivergedError(
            f"{len(failed)} of {len(rows)} runs failed. {failed[0]['run']}: {failed[0]['error']}"
        )


@app.command()
def methods(as_json: Annotated[bool, Option("--json", help="Print JSON, with settings.")] = False) -> None:
    """List the methods, and what each sends from a site."""
    if as_json:
        print(json.dumps(list_methods(), indent=2))
    else:
        display.show_methods(list_methods())
