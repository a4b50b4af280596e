"""`fedgeom methods` and `fedgeom presets`, which list what can be run."""

import json
import textwrap
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Annotated

from typer import Argument, Option

from fedgeom.api.catalogue import list_methods, list_presets
from fedgeom.core.record import Record
from fedgeom.simulation.presets import preset_file
from fedgeom.utils.text import columns

_BASES = {
    "official code": "Checked against a reading of the official code.",
    "description": "From the paper's description, or from other people's code.",
    "reconstruction": "A reconstruction: little was published.",
    "original": "Original: there is nothing to check it against.",
}
_COMBINED = {"sum": "summed", "max": "maximum", "each": "per site"}


def methods(
    as_json: Annotated[bool, Option("--json", help="Print JSON, which includes each method's settings.")] = False,
) -> None:
    """List the methods, with what each needs, what it sends from a site, and the source that it follows."""
    if as_json:
        print(json.dumps(list_methods(), indent=2))
    else:
        _show_methods(list_methods())


def presets(name: Annotated[str | None, Argument(metavar="[NAME]")] = None) -> None:
    """List the papers' experiments, which `fedgeom run NAME` starts.

    With a NAME, print that study file.
    """
    if name is None:
        _show_presets(list_presets())
    else:
        print(preset_file(name).read_text(encoding="utf-8"), end="")


def _show_methods(methods: Sequence[Record]) -> None:
    """Print the methods by family. What every method that averages weights sends is listed once, under fedavg."""
    usual = next(method["uploads"] for method in methods if method["name"] == "fedavg")
    for family, members in groupby(methods, key=itemgetter("family")):
        print(f"== {family[0].upper()}{family[1:]} ==\n")
        for method in members:
            _show_method(method, usual)


def _show_method(method: Record, usual: Sequence[Record]) -> None:
    uses = f", or HOST+{method['name']}" if method["add_on"] else ""
    print(f"{method['name']}{uses}" + f"  ({method['paper']})" * bool(method["paper"]))
    print(f"  {method['summary']}{' Writes an audit.' * method['audits']}")
    if method["needs"]:
        print(f"  Needs {method['needs']}.")
    print(f"  {_BASES[method['basis']]}{' Cannot train from pixels.' * (not method['from_pixels'])}")
    contents = [upload["content"] for upload in method["uploads"]]
    as_usual = method["name"] != "fedavg" and all(upload["content"] in contents for upload in usual)
    left_out = [upload["content"] for upload in usual if as_usual]
    others = [upload for upload in method["uploads"] if upload["content"] not in left_out]
    if as_usual or not others:
        print(f"  A site sends {'what it does in fedavg' if as_usual else 'nothing'}{', and:' if others else '.'}")
    else:
        print("  A site sends:")
    if others:
        rows = [[_COMBINED[upload["combine"]], upload["content"]] for upload in others]
        print(textwrap.indent(columns(rows, text_columns=2), "    "))
    print()


def _show_presets(presets: Sequence[Record]) -> None:
    rows = [[preset["name"], f"{preset['runs']:>4}", preset["description"]] for preset in presets]
    print(columns([["Preset", "Runs", "Experiment"], *rows], text_columns=3))
    print("\nSee one with `fedgeom presets NAME`, and what it needs with `fedgeom run NAME --dry-run`.")
