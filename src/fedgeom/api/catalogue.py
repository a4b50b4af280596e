"""What each method is, what it takes, and what it sends from a site."""

from typing import Any

from fedgeom.core.stage import Judge
from fedgeom.methods import PARTS, parts_named
from fedgeom.methods.base import AddOn, Recipe, Task
from fedgeom.models.heads import Head
from fedgeom.train.settings import TrainSettings


def list_methods() -> list[dict[str, Any]]:
    """One dictionary for each method and add-on, as `fedgeom methods --json` prints."""
    return [_describe(name) for name in PARTS]


def _describe(name: str) -> dict[str, Any]:
    part, (host, add_ons) = PARTS[name], parts_named(name)
    task = Task(sites=("a", "b"), classes=("a", "b"), width=1, head=Head(), train=TrainSettings())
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
