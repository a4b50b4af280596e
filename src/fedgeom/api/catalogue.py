"""The methods, with what each takes and sends from a site; and the presets."""

import math
from typing import Any

from fedgeom.core.stage import Judge
from fedgeom.methods import PARTS, parts_named
from fedgeom.methods.base import AddOn, Task
from fedgeom.methods.recipe import Recipe
from fedgeom.models.heads import Head
from fedgeom.study.presets import preset_file, preset_names
from fedgeom.study.study import Study
from fedgeom.train.settings import TrainSettings


def list_methods() -> list[dict[str, Any]]:
    """One dictionary for each method and add-on, as `fedgeom methods --json` prints."""
    return [_describe(name) for name in PARTS]


def list_presets() -> list[dict[str, Any]]:
    """One dictionary for each preset, with its `name`, its `description` and its number of `runs`."""
    studies = {name: Study.read(preset_file(name)) for name in preset_names()}
    return [
        {"name": name, "description": study.tables["description"], "runs": math.prod(map(len, study.axes()))}
        for name, study in studies.items()
    ]


def _describe(name: str) -> dict[str, Any]:
    part, (host, add_ons) = PARTS[name], parts_named(name)
    task = Task(sites=("a", "b"), classes=("a", "b"), shape=(1,), model=Head(), train=TrainSettings())
    stages = Recipe(host(), tuple(add_on() for add_on in add_ons)).stages(task)
    return {
        "name": name,
        "summary": part.summary,
        "paper": part.paper,
        "add_on": issubclass(part, AddOn),
        "audits": any(isinstance(stage, Judge) for stage in stages),
        "settings": part().model_dump(),
        "uploads": [
            {"stage": stage.name, "field": field, **upload._asdict()}
            for stage in stages
            for field, upload in stage.uploads.items()
        ],
    }
