"""A hook for MkDocs, which limits each class in api.md to its public members. tests/surface.py lists them."""

import dataclasses
import importlib
import inspect
import json
import re
import runpy
import warnings
from pathlib import Path
from typing import Any

from fedgeom import extend

with warnings.catch_warnings(action="ignore"):  # About the command line, which that file imports too.
    PUBLIC = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "surface.py"))["PUBLIC"]
_SETTINGS = (extend.TrainSettings, extend.PixelSettings)
"""settings.md describes their fields."""


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Add mkdocstrings' options to each line of the form `::: fedgeom.Name`."""
    return re.sub(
        r"(?m)^::: (\S+)\.(\w+)$", lambda line: f"{line[0]}\n    options: {_options(*line.groups())}", markdown
    )


def _options(module: str, name: str) -> str:
    cls, members = getattr(importlib.import_module(module), name), PUBLIC[module][name].split()
    if not inspect.isclass(cls):
        return "{}"
    in_docstring = re.findall(r"(?m)^ +(\w+)(?: \(.*?\))?: ", cls.__doc__ or "")
    shown = [each for each in members if each not in ("__init__", *in_docstring) and not _is_elsewhere(cls, each)]
    # The constructor of a dataclass may have private fields, and its public ones are listed as attributes.
    has_signature = "__init__" in members and not dataclasses.is_dataclass(cls)
    return json.dumps({"members": shown, "inherited_members": shown, "merge_init_into_class": has_signature})


def _is_elsewhere(cls: type, member: str) -> bool:
    """Return whether the member is a setting, or one that a subclass of `Stage` has nothing to add about."""
    is_inherited = extend.Stage in cls.__mro__[1:] and member in PUBLIC["fedgeom.extend"]["Stage"].split()
    own = vars(cls).get(member)
    return cls in _SETTINGS or (is_inherited and not (inspect.isfunction(own) and own.__doc__))
