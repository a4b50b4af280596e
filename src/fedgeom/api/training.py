"""Training on real sites, and running simulated studies."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from fedgeom.api.model import Model, load
from fedgeom.config.study import DEFAULT_METHOD, Study
from fedgeom.data.readers.in_memory import package_of
from fedgeom.outputs.audit_csv import read_audit
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.lifecycle import CHECKPOINT_SECONDS, RunOptions, launch_run
from fedgeom.simulation.executor import Executor
from fedgeom.simulation.launch import launch_study
from fedgeom.simulation.presets import open_study
from fedgeom.simulation.shards import Shard
from fedgeom.utils.errors import InputError, unknown
from fedgeom.utils.progress import Progress


class Run:
    """A finished run's folder. `fit` returns one, and `Run(folder)` opens any."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._files = RunFolder(self.folder)
        self._module: Any = None
        if not self._files.finished:
            raise InputError(f"{self.folder} is not the folder of a finished run.")

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self._files.read_summary()

    @cached_property
    def model(self) -> Model:
        return load(self._files.model, module=self._module)

    def audit(self, site: str) -> list[dict[str, Any]]:
        """The rows of a site's audit.csv, most suspect first."""
        sites = {each["name"]: each for each in self.summary["sites"]}
        if site not in sites:
            raise unknown("site", site, sites)
        if "flagged" not in sites[site]:
            raise InputError(f"Method '{self.summary['method']}' does not judge labels. Use {DEFAULT_METHOD}.")
        return read_audit(self._files.audit(site), sites[site]["samples"])


def fit(
    sites: Any,
    *,
    out: str | os.PathLike[str],
    method: str | type = DEFAULT_METHOD,
    model: Any = None,
    test: Any = None,
    encoder: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    label_column: str = "label",
    site_column: str | None = None,
    group_column: str | None = None,
    corrections: Any = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> Run:
    """Train one model on real sites, and audit their labels, as `fedgeom fit` does.

    `sites` maps each site's name to its data, or lists paths, which name the sites. Data is a path, a
    pair `(inputs, labels)`, a dictionary of columns, a pandas table or a Hugging Face data set. `settings`
    takes a study file's keys, as in `{"train.rounds": 50}`. `model` is a name such as "resnet18", or a PyTorch
    module from images to features, to be trained from the pixels in place of a head on an encoder.
    `corrections` is a file that a review page saved, a table with its columns, or a list of either.
    """
    columns = {"label_column": label_column, "site_column": site_column, "group_column": group_column}
    reviews = [] if corrections is None else corrections if isinstance(corrections, list | tuple) else [corrections]
    tables = {
        "methods": [method],
        "seeds": [seed],
        "data": {"sites": _named(sites), "test": test, "corrections": list(reviews), **columns},
        "encoder": {"name": encoder, "image_size": image_size},
    }
    chosen = {} if model is None else {"model.name": model}
    study = Study(tables, Path()).with_overrides(chosen | dict(settings or {}))
    finished = Run(launch_run(study, Path(out), RunOptions(Progress(progress), overwrite, checkpoint_seconds)).path)
    finished._module = getattr(study.runs()[0].model, "source", None)
    return finished


def run(
    study: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    engine: str = "local",
    address: str | None = None,
    workers: int | None = None,
    spread: str | None = None,
    shard: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> list[dict[str, Any]]:
    """Make a study's missing runs, as `fedgeom run` does, and return the rows of results.csv.

    `study` is a study file, a preset's name, or a dictionary of the same shape. A run that diverges does not stop the
    others: its row has the `status` "failed".

    The `engine` "ray" gives each of at most so many `workers` a run, or if `spread` is "sites" a part of a run. It
    joins the cluster at `address`, or else starts one here. With a `shard` such as "3/8", only that part of the runs
    is made, and other processes may make the rest in the same folder.
    """
    executor, part = Executor(engine, address, workers, spread), None if shard is None else Shard.named(shard)
    base = open_study(study if isinstance(study, Mapping) else Path(study))
    options = RunOptions(Progress(progress), overwrite, checkpoint_seconds)
    return launch_study(base.with_overrides(settings or {}), Path(out), options, executor, part)


def _named(sites: Any) -> dict[str, Any]:
    if isinstance(sites, Mapping):
        if package_of(sites) == "datasets":
            raise InputError("A data set's splits are not sites. Give one split for each, such as data['train'].")
        return {str(name): source for name, source in sites.items()}
    named: dict[str, Any] = {}
    is_pair = isinstance(sites, tuple) and len(sites) == 2 and hasattr(sites[0], "__array__")
    is_list = isinstance(sites, Sequence) and not isinstance(sites, str) and not is_pair
    for place, source in enumerate(sites if is_list else [sites]):
        name, own = _name_and_path(source) if isinstance(source, str | os.PathLike) else (f"site-{place}", source)
        if name in named:
            raise InputError(f"{named[name]} and {own} would both be site '{name}'. Name each as NAME=PATH.")
        named[name] = own
    return named


def _name_and_path(source: str | os.PathLike[str]) -> tuple[str, Path]:
    name, equals, rest = os.fspath(source).partition("=")
    path = Path(source)
    if name and equals and rest and not path.exists():
        return name, Path(rest)
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
    return whole.name if whole.is_dir() else whole.stem, path
