"""The engine that runs every site in this process. `fit` and `run` use it."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fedgeom.core.aggregation import PLAIN, Aggregation
from fedgeom.core.engine import Request, Response
from fedgeom.core.record import Record, size_in_bytes
from fedgeom.core.samples import Samples
from fedgeom.core.site import Site
from fedgeom.core.stage import Stage, Visit
from fedgeom.core.store import Deduplicator, Store, Versions
from fedgeom.utils import resources, scratch

_MEMORY_SHARE = 0.25


class LocalEngine:
    """Runs the sites' steps in turn, or with `stack` as one computation where the stage can.

    `samples` has each site's data by name. The sites' memories are saved under `folder`, if there is one.
    """

    def __init__(
        self,
        samples: Mapping[str, Samples],
        stages: Sequence[Stage],
        seed: int,
        folder: Path | None,
        stack: bool,
        aggregation: Aggregation = PLAIN,
    ) -> None:
        self._stages = {stage.name: stage for stage in stages}
        self._stack = stack
        self._samples = samples
        self.seconds: Mapping[str, float] = {}
        self.training_loss: float | None = None
        deduplicator, mapped = Deduplicator(), scratch.is_large(sum(rows.x.nbytes for rows in samples.values()))
        stores = [Store(folder and folder / f"site-{number}", deduplicator) for number in range(len(samples))]
        self._sites = {
            name: Site(name, rows, stages, seed, store, aggregation, mapped)
            for store, (name, rows) in zip(stores, samples.items(), strict=True)
        }
        self._free_bytes, self._held_bytes = _MEMORY_SHARE * resources.memory(), dict[str, int]()

    def exchange(self, requests: Sequence[Request]) -> Iterator[Response]:
        seconds, began = {}, time.monotonic()
        for request, response in zip(requests, self._answers(requests), strict=True):
            self.memory(request.site, response.versions)  # Lets go of the versions that it started from.
            seconds[request.site] = time.monotonic() - began
            yield response
            began = time.monotonic()
        if self._stack:  # Sites that train as one computation share its time by their rows.
            per_row = sum(seconds.values()) / sum(len(self._samples[site]) for site in seconds)
            seconds = {site: per_row * len(self._samples[site]) for site in seconds}
        self.seconds = seconds
        self.training_loss = _mean_loss([self._sites[site].log for site in seconds])

    def _answers(self, requests: Sequence[Request]) -> Iterator[Response]:
        if not self._stack or len(requests) < 2:
            return (self._sites[request.site].answer(request) for request in requests)
        visits = (self._sites[request.site].receive(request) for request in requests)
        outcomes = self._stages[requests[0].stage].stacked_steps(visits)
        return (
            self._sites[request.site].finish(request, outcome)
            for request, outcome in zip(requests, outcomes, strict=True)
        )

    def save(self, versions: Mapping[str, Versions]) -> None:
        for site, held in versions.items():
            self._sites[site].store.save(held)

    def prune(self, versions: Mapping[str, Versions]) -> None:
        for site, held in versions.items():
            self._sites[site].store.prune(held)

    def memory(self, site: str, versions: Versions) -> dict[str, Record]:
        """Return the site's records at these versions. Only a simulation has this access, and never a coordinator.

        Afterwards the site is idle, so its records go to disk if the other sites' leave them no room.
        """
        store = self._sites[site].store
        records = store.checkout(versions)
        self._free_bytes += self._held_bytes.pop(site, 0)
        if (size := size_in_bytes(records)) <= self._free_bytes:
            self._free_bytes, self._held_bytes[site] = self._free_bytes - size, size
        else:
            store.release(versions)
        return records

    def visit(self, site: str, stage: str, versions: Versions) -> Visit:
        """Return what the stage would be given at the site, with no message. A simulation's figures use it."""
        return self._sites[site].receive(Request(site, stage, 0, versions, message={}, handouts={}))


def _mean_loss(logs: Sequence[Record]) -> float | None:
    """Return the mean loss over the batches of these visits, or None if there were none or it is not finite."""
    batches = sum(log.get("batches", 0) for log in logs)
    total = sum(log["loss"] * log["batches"] for log in logs if log.get("batches"))
    return total / batches if batches and math.isfinite(total) else None
