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

_BATCH = 64
"""Sites for each worker at a time. Their replies wait in memory, to be added up in the sites' order."""


class WorkerEngine(LocalEngine):
    """The engine inside one worker. Its sites' memories never go to disk there."""

    def __init__(
        self, rows: Mapping[str, Record], make_stages: Any, seed: int, stack: bool, aggregation: Aggregation
    ) -> None:
        samples = {
            site: Samples(**{name: _tensor(value) for name, value in arrays.items()}) for site, arrays in rows.items()
        }
        super().__init__(samples, make_stages(), seed, Path(), stack, aggregation)

    def answer(self, message: bytes, driver: str) -> bytes:
        """Run encoded requests, and return the replies and new memories. `driver` is the sender's version."""
        ready_worker(driver)
        sent = decode(message)
        requests = []
        for site, fields in sent["sites"].items():
            for name, record in fields.pop("records").items():
                self._sites[site].store.put(name, fields["versions"][name], record)
            requests.append(Request(**fields | {"site": site, "message": sent["message"] | fields["message"]}))
        outcomes, holds = {}, {}
        for request, (reply, versions) in zip(requests, self._answers(requests), strict=True):
            is_new = versions.get(request.stage) == request.number
            memory = self._sites[request.site].store.checkout(versions)[request.stage] if is_new else None
            outcomes[request.site] = {"reply": reply, "memory": memory, "log": self._sites[request.site].log}
            holds[request.site] = versions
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

    def assign(self, samples: Mapping[str, Samples]) -> None:
        """Divide the sites among the workers: at the start, and again if the cluster has shrunk."""
        count, _ = self.cluster.workers(self._device)
        if not self.workers or count < len(self.workers):
            self.close()
            groups = _balanced({site: len(rows) for site, rows in samples.items()}, count)
            rows = ({site: _arrays(samples[site]) for site in group} for group in groups)
            self.workers = [_Worker(self.cluster.ray.put(arrays)) for arrays in rows]
            self.place = {site: place for place, group in enumerate(groups) for site in group}

    def start_actor(self, worker: _Worker, seed: int, stack: bool, aggregation: Aggregation) -> None:
        """Start the worker's process, which at first holds none of its sites' memories."""
        host = self.cluster.ray.remote(**self.cluster.workers(self._device)[1])(WorkerEngine)
        worker.actor, worker.holds = host.remote(worker.rows, self._make_stages, seed, stack, aggregation), {}

    def close(self) -> None:
        """End every worker's process."""
        for worker in self.workers:
            if worker.actor is not None:
                self.cluster.ray.kill(worker.actor)


class RayEngine(LocalEngine):
    """A `LocalEngine` whose site steps run on the workers of `pool`."""

    def __init__(
        self,
        pool: WorkerPool,
        samples: Mapping[str, Samples],
        stages: Sequence[Stage],
        seed: int,
        folder: Path,
        stack: bool,
        aggregation: Aggregation,
    ) -> None:
        super().__init__(samples, stages, seed, folder, stack)
        self._pool, self._seed, self._aggregation = pool, seed, aggregation
        pool.assign(samples)

    def _answers(self, requests: Sequence[Request]) -> Iterator[Response]:
        for start in range(0, len(requests), size := _BATCH * len(self._pool.workers)):
            outcomes = self._work(batch := requests[start : start + size])
            for request in batch:
                site, outcome = self._sites[request.site], outcomes.pop(request.site)
                site.checkout(request)
                site.log = outcome["log"]
                yield Response(seal(outcome["reply"]), site.remember(request, outcome["memory"]))

    def _work(self, requests: Sequence[Request]) -> Record:
        pool, outcomes = self._pool, dict[str, Record]()
        for _ in range(ATTEMPTS):
            groups: dict[int, list[Request]] = {}
            for request in (request for request in requests if request.site not in outcomes):
                groups.setdefault(pool.place[request.site], []).append(request)
            sent = [(pool.workers[place], self._send(pool.workers[place], group)) for place, group in groups.items()]
            for worker, reference in sent:
                try:
                    answer = decode(pool.cluster.get(reference))
                except pool.cluster.losses:
                    worker.actor = None
                    continue
                outcomes |= answer["outcomes"]
                worker.holds |= answer["holds"]
            if len(outcomes) == len(requests):
                return outcomes
            pool.assign(self._samples)
        raise worn_out(f"the sites of stage '{requests[0].stage}'")

    def _send(self, worker: _Worker, requests: Sequence[Request]) -> Any:
        if worker.actor is None:
            self._pool.start_actor(worker, self._seed, self._stack, self._aggregation)
        first = requests[0].message
        common = {
            name: value for name, value in first.items() if all(other.message.get(name) is value for other in requests)
        }
        sites = {}
        for request in requests:
            is_current = worker.holds.get(request.site, {}) == request.versions
            rest = replace(
                request, message={name: part for name, part in request.message.items() if name not in common}
            )
            sites[request.site] = vars(rest) | {"records": {} if is_current else self.memory(rest.site, rest.versions)}
        return worker.actor.answer.remote(encode({"message": common, "sites": sites}), installed_version())


def _balanced(sizes: Mapping[str, int], count: int) -> list[list[str]]:
    """Divide the sites into at most `count` groups: the largest first, each to the group with the fewest rows."""
    groups: list[list[str]] = [[] for _ in range(min(count, len(sizes)))]
    loads = [0] * len(groups)
    for site in sorted(sizes, key=lambda site: -sizes[site]):
        lightest = loads.index(min(loads))
        groups[lightest].append(site)
        loads[lightest] += sizes[site]
    return groups


def _arrays(samples: Samples) -> Record:
    """Return the samples as NumPy arrays, which Ray shares without copying."""
    return {name: value.numpy() if torch.is_tensor(value) else value for name, value in vars(samples).items()}


def _tensor(value: Any) -> Any:
    return torch.tensor(value) if hasattr(value, "shape") else value
