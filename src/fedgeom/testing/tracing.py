"""A run whose every message, memory and model can be looked at afterwards."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedgeom.config.study import Study
from fedgeom.core.checkpoint import Checkpoint, Ledger
from fedgeom.core.closing import audit_in
from fedgeom.core.engine import Request, Response
from fedgeom.core.record import Record, Tensors
from fedgeom.core.runner import Runner
from fedgeom.core.samples import Audit, Samples
from fedgeom.core.stage import Stage, State, model_of
from fedgeom.core.store import Versions
from fedgeom.engines.local import LocalEngine
from fedgeom.pipeline.partition import Partitions
from fedgeom.utils.progress import Progress

_TIMED = ("results.csv", "report.html")


class Recorder(LocalEngine):
    """Keeps every message, and every saved version of the sites' memories."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.log: list[tuple[Request, Response]] = []

    def exchange(self, requests: Sequence[Request]) -> Iterator[Response]:
        responses = list(super().exchange(requests))
        self.log += zip(requests, responses, strict=True)
        return iter(responses)

    def prune(self, versions: Mapping[str, Versions]) -> None:
        pass


@dataclass
class Trace:
    stages: Sequence[Stage]
    ledger: Ledger
    engine: Recorder
    state: State = field(default_factory=dict)
    models: list[Tensors] = field(default_factory=list)
    """The one to evaluate after each round."""

    @property
    def model(self) -> Tensors:
        return model_of(self.stages, self.state)

    def memory(self, site: str) -> dict[str, Record]:
        return self.engine.memory(site, self.ledger.sites[site])

    def audit(self, site: str) -> Audit | None:
        return audit_in(self.memory(site))

    def messages(self, stage: str) -> list[tuple[Request, Response]]:
        return [(request, response) for request, response in self.engine.log if request.stage == stage]

    def score(self, model: Tensors) -> Record:
        self.models.append(model)
        return {}

    def advanced(self, ledger: Ledger) -> None:
        pass

    def saved(self, ledger: Ledger) -> None:
        pass


def run_stages(
    stages: Sequence[Stage],
    samples: Mapping[str, Samples],
    folder: Path = Path("never-written"),
    seed: int = 0,
    stack: bool = False,
    save_every: float = float("inf"),
) -> Trace:
    engine, checkpoint = Recorder(samples, stages, seed, folder, stack), Checkpoint(folder)
    trace = Trace(stages, checkpoint.ledger, engine)
    trace.state = Runner(stages, list(samples), seed, engine, checkpoint, trace, save_every).run()
    return trace


def build(tables: Record, settings: Record | None = None) -> tuple[list[Stage], dict[str, Samples]]:
    """The stages and the sites' samples of a study's one run."""
    (run,) = Study(tables, Path()).with_overrides(settings or {}).runs()
    partition = Partitions(Progress(False)).of(run)
    return run.recipe.stages(partition.task(run)), {site: partition.samples(site) for site in partition.rows}


def contents(folder: Path) -> Record:
    """Every file's bytes, but for the time that a run took, and the files that show it."""
    paths = (path for path in folder.rglob("[!.]*") if path.is_file() and path.name not in _TIMED)
    files: Record = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    untimed = {
        name: json.loads(own) | {"seconds": None, "costs": None}
        for name, own in files.items()
        if name.endswith(("summary.json", "report.json"))
    }
    return files | untimed
