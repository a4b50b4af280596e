"""The lists of methods and presets, for Python and for `fedgeom methods` and `fedgeom presets`."""

import math
from typing import Any

from fedgeom.core.stage import Judge
from fedgeom.methods.base import AddOn, Task
from fedgeom.methods.recipe import Recipe
from fedgeom.methods.registry import FAMILIES, Registry, installed
from fedgeom.models.heads import Head
from fedgeom.simulation.presets import open_study, preset_file, preset_names
from fedgeom.train.settings import TrainSettings


def list_methods() -> list[dict[str, Any]]:
    """Describe every method and add-on, those from other installed packages too, as `fedgeom methods --json` does.

    Returns:
        A dictionary for each. It has the `name`, `family`, `summary` and `paper`; the `basis` on which it was
        written; what it `needs`; whether it is an `add_on`, works `from_pixels` and `audits` labels; its default
        `settings`; and the `uploads` that a site sends.
    """
    ours = [_describe(part.name, family) for family, parts in FAMILIES.items() for part in parts]
    return [*ours, *map(_describe_installed, installed())]


def list_presets() -> list[dict[str, Any]]:
    """Describe the studies that come with fedgeom, as `fedgeom presets` does.

    Returns:
        A dictionary for each, with its `name`, which `run` accepts, its `description` and its number of `runs`.
    """
    studies = {name: open_study(preset_file(name)) for name in preset_names()}
    return [
        {"name": name, "description": study.tables["description"], "runs": math.prod(map(len, study.axes()))}
        for name, study in studies.items()
    ]


def _describe_installed(name: str) -> dict[str, Any]:
    """Describe another package's method. If that fails, say so in its summary, and keep the others listed."""
    try:
        return _describe(name, "installed")
    except Exception as error:
        blank = {"paper": "", "basis": "original", "needs": "", "audits": False, "settings": {}, "uploads": []}
        return _describe("fedavg", "installed") | blank | {"name": name, "summary": f"It cannot be described: {error}"}


def _describe(name: str, family: str) -> dict[str, Any]:
    part, (host, add_ons) = Registry().part(name), Registry().parts(name)
    recipe = Recipe(host(), tuple(add_on() for add_on in add_ons))
    task = Task(("a", "b"), ("a", "b"), (1,), recipe.host.head(Head()), TrainSettings(), domains=("a", "b"))
    stages = recipe.stages(task)
    uploads = {
        (field, *upload): {"stage": stage.name, "field": field, **upload._asdict()}
        for stage in reversed(stages)
        for field, upload in reversed(dict(stage.uploads).items())
    }
    return {
        "name": name,
        "family": family,
        **{key: getattr(part, key) for key in ("summary", "paper", "basis", "needs", "from_pixels")},
        "add_on": issubclass(part, AddOn),
        "audits": any(isinstance(stage, Judge) for stage in stages),
        "settings": part().model_dump(),
        "uploads": [*reversed(uploads.values())],
    }
