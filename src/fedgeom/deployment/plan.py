"""The plan: the settings that the coordinator decides for every site. They can name no file and no code."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedgeom.config.run import MACHINE_KEYS, RunSettings, resolve
from fedgeom.core.record import Record
from fedgeom.methods.base import Task
from fedgeom.methods.registry import Registry
from fedgeom.models.architectures import UserModule
from fedgeom.models.encoders import Encoder
from fedgeom.models.preprocessing import Preprocessing
from fedgeom.utils.errors import InputError
from fedgeom.utils.settings import require_known

SHARED_SECTIONS = ("model", "train", "pixels", "method", "privacy")
_USUAL_WIDTH = 384
"""That of the default encoder's embeddings."""


def shared_tables(tables: Mapping[str, Any]) -> Record:
    """Return the tables of settings that go to the sites. Each machine keeps its own choice of device."""
    shared = {name: tables.get(name, {}) for name in SHARED_SECTIONS if name != "privacy" or name in tables}
    return shared | {"pixels": {key: value for key, value in shared["pixels"].items() if key not in MACHINE_KEYS}}


def settings_of(method: str, seed: int, shared: Record, local: Record, folder: Path) -> RunSettings:
    """Return one machine's settings for a run, from the plan's `shared` tables and the machine's `local` ones.

    Relative paths start at `folder`. Only installed methods and networks can be named.
    """
    require_known(shared, SHARED_SECTIONS, "")
    if ":" in method:
        raise InputError("Sites cannot run a method from a file. Install it on every machine, and give its name.")
    tables = local | shared | {"pixels": shared_tables(shared)["pixels"] | local.get("pixels", {})}
    run = resolve(tables, folder, Registry(), method, seed, swept={})
    if isinstance(run.model, UserModule):
        raise InputError("Sites cannot run a module from a file. Name a network that comes with fedgeom or timm.")
    if run.recipe.host.pools:
        raise InputError(f"{method} puts all data in one place, which only a simulation can.")
    return run


def example_tasks(run: RunSettings, sites: Sequence[str], classes: Sequence[str]) -> list[Task]:
    """Return a task for each kind of data that sites could bring, so that a run's stages can be seen beforehand."""
    shape = (run.image_size, run.image_size, 3) if run.image_size else (_USUAL_WIDTH,)
    task = Task(tuple(sites), tuple(classes), shape, run.model, run.train, pixels=run.pixels)
    if task.from_pixels:
        return [task]
    tasks = [task, replace(task, mixed_units=True, has_gaps=True)]
    steps = Preprocessing(resize=1, crop=[1, 1], crop_rounding="down", filter="bicubic", mean=[0], std=[1])
    with_layers = Encoder("", steps, "", None, widths=(1, 1))
    return [*tasks, replace(task, shape=(2,), encoder=with_layers)] if run.reads_layers else tasks
