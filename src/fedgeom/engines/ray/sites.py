"""The engine that spreads one run's sites over Ray's workers.

A worker holds its sites' rows, and a copy of their memories. The memories themselves stay in this process, so
a lost worker costs only the steps that it was making.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedgeom.core.aggregation import Aggregation
from fedgeom.core.engine import Request, Response
from fedgeom.core.record import Record, decode, encode, seal
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Stage
from fedgeom.core.store import Versions
from fedgeom.engines.local import LocalEngine
from fedgeom.engines.ray.cluster import ATTEMPTS, Cluster, ready_worker, worn_out
from fedgeom.utils.lazy import torch
from fedgeom.utils.version import installed_version

_WAVE = 64
"""Sites for each worker at a time. Their replies wait in memory, to be added up in the sites' order."""


class Host(LocalEngine):
    """Runs in a worker. Its sites' memories never go to disk there."""

    def __init__(
        self, rows: Mapping[str, Record], make_stages: Any, seed: int, stack: bool, aggregation: Aggregation
    ) -> None:
        samples = {site: Samples(**{name: _tensor(value) for name, value in own.items()}) for site, own in rows.items()}
        super().__init__(samples, make_stages(), seed, Path(), stack, aggregation)

    def answer(self, letter: bytes, driver: str) -> bytes:
        ready_worker(driver)
        sent = decode(letter)
        requests = []
        for site, own in sent["sites"].items():
            for name, record in own.pop("records").items():
                self._sites[site].store.put(name, own["versions"][name], record)
            requests.append(Request(**own | {"site": site, "message": sent["message"] | own["message"]}))
        outcomes, holds = {}, {}
        for request, (reply, versions) in zip(requests, self._answers(requests), strict=True):
            is_new = versions.get(request.stage) == request.number
            memory = self._sites[request.site].store.checkout(versions)[request.stage] if is_new else None
            outcomes[request.site], holds[request.site] = {"reply": reply, "memory": memory}, versions
        return encode({"outcomes": outcomes, "holds": holds})


@dataclass
class _Worker:
    rows: Any
    """A reference to its sites' rows, which were sent to the cluster once."""
    actor: Any = None
    holds: dict[str, Versions] = field(default_factory=dict)


class WorkerPool:
    """The workers of one run, and which of them has each site."""

    def __init__(self, cluster: Cluster, device: str | None, make_stages: Callable[[], Sequence[Stage]]) -> None:
        self.cluster, self._device, self._make_stages = cluster, device, make_stages
        self.workers: list[_Worker] = []
        self.place: dict[str, int] = {}

    def deal(self, samples: Mapping[str, Samples]) -> None:
        """At the start, and again if the cluster no longer has room for every worker."""
        count, _ = self.cluster.workers(self._device)
        if not self.workers or count < len(self.workers):
            self.close()
            shares = _balanced({site: len(own) for site, own in samples.items()}, count)
            rows = ({site: _arrays(samples[site]) for site in own} for own in shares)
            self.workers = [_Worker(self.cluster.ray.put(own)) for own in rows]
            self.place = {site: place for place, own in enumerate(shares) for site in own}

    def hire(self, worker: _Worker, seed: int, stack: bool, aggregation: Aggregation) -> None:
        host = self.cluster.ray.remote(**self.cluster.workers(self._device)[1])(Host)
        worker.actor, worker.holds = host.remote(worker.rows, self._make_stages, seed, stack, aggregation), {}

    def close(self) -> None:
        for worker in self.workers:
            if worker.actor is not None:
                self.cluster.ray.kill(worker.actor)


class RayEngine(LocalEngine):
    def __init__(
        self,
        crew: WorkerPool,
        samples: Mapping[str, Samples],
        stages: Sequence[Stage],
        seed: int,
        folder: Path,
        stack: bool,
        aggregation: Aggregation,
    ) -> None:
        super().__init__(samples, stages, seed, folder, stack)
        self._crew, self._seed, self._aggregation = crew, seed, aggregation
        crew.deal(samples)

    def _answers(self, requests: Sequence[Request]) -> Iterator[Response]:
        for start in range(0, len(requests), size := _WAVE * len(self._crew.workers)):
            outcomes = self._work(wave := requests[start : start + size])
            for request in wave:
                site, outcome = self._sites[request.site], outcomes.pop(request.site)
                site.checkout(request)
                yield Response(seal(outcome["reply"]), site.remember(request, outcome["memory"]))

    def _work(self, requests: Sequence[Request]) -> Record:
        crew, outcomes = self._crew, dict[str, Record]()
        for _ in range(ATTEMPTS):
            shares: dict[int, list[Request]] = {}
            for request in (request for request in requests if request.site not in outcomes):
                shares.setdefault(crew.place[request.site], []).append(request)
            sent = [(crew.workers[place], self._send(crew.workers[place], own)) for place, own in shares.items()]
            for worker, reference in sent:
                try:
                    answer = decode(crew.cluster.get(reference))
                except crew.cluster.losses:
                    worker.actor = None
                    continue
                outcomes |= answer["outcomes"]
                worker.holds |= answer["holds"]
            if len(outcomes) == len(requests):
                return outcomes
            crew.deal(self._samples)
        raise worn_out(f"the sites of stage '{requests[0].stage}'")

    def _send(self, worker: _Worker, requests: Sequence[Request]) -> Any:
        if worker.actor is None:
            self._crew.hire(worker, self._seed, self._stack, self._aggregation)
        first = requests[0].message
        common = {name: own for name, own in first.items() if all(other.message.get(name) is own for other in requests)}
        sites = {}
        for request in requests:
            is_current = worker.holds.get(request.site, {}) == request.versions
            own = replace(request, message={name: own for name, own in request.message.items() if name not in common})
            sites[request.site] = vars(own) | {"records": {} if is_current else self.memory(own.site, own.versions)}
        return worker.actor.answer.remote(encode({"message": common, "sites": sites}), installed_version())


def _balanced(sizes: Mapping[str, int], count: int) -> list[list[str]]:
    """The largest first, each to the worker with the fewest rows so far."""
    shares: list[list[str]] = [[] for _ in range(min(count, len(sizes)))]
    loads = [0] * len(shares)
    for site in sorted(sizes, key=lambda site: -sizes[site]):
        lightest = loads.index(min(loads))
        shares[lightest].append(site)
        loads[lightest] += sizes[site]
    return shares


def _arrays(samples: Samples) -> Record:
    """Ray shares NumPy's arrays without copying them."""
    return {name: own.numpy() if torch.is_tensor(own) else own for name, own in vars(samples).items()}


def _tensor(value: Any) -> Any:
    return torch.tensor(value) if hasattr(value, "shape") else value
