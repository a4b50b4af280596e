"""The `fedgeom` command and its subcommands, each of which turns flags into a call of the API and prints the result.

A command is a plain function in a file of this package. Its docstring is its help. To add one, list it at the end of
this file. Every command's file is imported for `fedgeom --help`, so it must import heavy packages late.
"""

from typing import Annotated

import typer
import typer.core
from typer import Option

from fedgeom import __version__
from fedgeom.cli import deployment
from fedgeom.cli.commands import (
    cache,
    catalogue,
    demo,
    embed,
    evaluate,
    fit,
    inspect,
    report,
    reviewing,
    run,
    shipping,
    split,
)
from fedgeom.cli.repeats import StrictGroup

typer.core.HAS_RICH = False  # Or plain help would still import it, and show "\[required]".

# Arguments are explained in the docstrings, as typer 0.20 loses their help under click 8.5.
app = typer.Typer(
    cls=StrictGroup,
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


# `fedgeom --help` lists the commands in this order.
for command in (
    demo.demo,
    inspect.inspect,
    fit.fit,
    reviewing.clean,
    reviewing.audit,
    shipping.predict,
    evaluate.evaluate,
    embed.embed,
    shipping.export,
    run.run,
    split.split,
    report.report,
    catalogue.methods,
    catalogue.presets,
    cache.cache,
    deployment.site,
    deployment.fingerprint,
    deployment.disclosure,
):
    app.command()(command)
app.add_typer(deployment.coordinator, name="coordinator", cls=StrictGroup)
