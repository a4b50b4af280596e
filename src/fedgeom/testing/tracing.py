"""Runs in memory for tests, whose every message, memory and model can be inspected afterwards."""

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
from fedgeom.core.runner import Observer, Runner
from fedgeom.core.samples import Audit, Samples
from fedgeom.core.stage import Stage, State, model_of
from fedgeom.core.store import Versions
from fedgeom.engines.local import LocalEngine
from fedgeom.pipeline.partition import Partitions
from fedgeom.utils.progress import Progress

_TIMED = ("results.csv", "report.html")


class Recorder(LocalEngine):
    """An engine that keeps every message, and every saved version of the sites' memories."""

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
class Trace(Observer):
    """All that happened in a run. While the run lasts, it is also the runner's observer."""

    stages: Sequence[Stage]
    ledger: Ledger
    engine: Recorder
    state: State = field(default_factory=dict)
    models: list[Tensors] = field(default_factory=list)
    """The model that was offered for evaluation after each round."""

    @property
    def model(self) -> Tensors:
        """The final shared weights."""
        return model_of(self.stages, self.state)

    def memory(self, site: str) -> dict[str, Record]:
        """Return a site's final memory, by stage name."""
        return self.engine.memory(site, self.ledger.sites[site])

    def audit(self, site: str) -> Audit | None:
        """Return a site's audit, or None if the method judges no labels."""
        return audit_in(self.memory(site))

    def messages(self, stage: str) -> list[tuple[Request, Response]]:
        """Return each request of one stage with its response, in order."""
        return [(request, response) for request, response in self.engine.log if request.stage == stage]

    def score(self, model: Tensors) -> Record:
        self.models.append(model)
        return {}


def run_stages(
    stages: Sequence[Stage],
    samples: Mapping[str, Samples],
    folder: Path = Path("never-written"),
    seed: int = 0,
    stack: bool = False,
    save_every: float = float("inf"),
) -> Trace:
    """Run the stages on each site's samples, and return the trace. By default nothing is saved."""
    engine, checkpoint = Recorder(samples, stages, seed, folder, stack), Checkpoint(folder)
    trace = Trace(stages, checkpoint.ledger, engine)
    trace.state = Runner(stages, list(samples), seed, engine, checkpoint, trace, save_every).run()
    return trace


def build(tables: Record, settings: Record | None = None) -> tuple[list[Stage], dict[str, Samples]]:
    """Return the stages and the sites' samples of a study that has one run."""
    (run,) = Study(tables, Path()).with_overrides(settings or {}).runs()
    partition = Partitions(Progress(False)).of(run)
    return run.recipe.stages(partition.task(run)), {site: partition.samples(site) for site in partition.rows}


def contents(folder: Path) -> Record:
    """Return every file's content by its path, without timings, so that two output folders can be compared."""
    paths = (path for path in folder.rglob("[!.]*") if path.is_file() and path.name not in _TIMED)
    files: Record = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    untimed = {
        name: json.loads(content) | {"seconds": None, "costs": None}
        for name, content in files.items()
        if name.endswith(("summary.json", "report.json"))
    }
    return files | untimed
