"""The engine that runs every site in this process."""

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
    def __init__(
        self,
        samples: Mapping[str, Samples],
        stages: Sequence[Stage],
        seed: int,
        folder: Path,
        stack: bool,
        aggregation: Aggregation = PLAIN,
    ) -> None:
        self._stages = {stage.name: stage for stage in stages}
        self._stack = stack
        self._samples = samples
        self.seconds: Mapping[str, float] = {}
        deduplicator, mapped = Deduplicator(), scratch.is_large(sum(own.x.nbytes for own in samples.values()))
        self._sites = {
            name: Site(name, own, stages, seed, Store(folder / f"site-{number}", deduplicator), aggregation, mapped)
            for number, (name, own) in enumerate(samples.items())
        }
        self._room, self._held = _MEMORY_SHARE * resources.memory(), dict[str, int]()

    def exchange(self, requests: Sequence[Request]) -> Iterator[Response]:
        waits, began = {}, time.monotonic()
        for request, response in zip(requests, self._answers(requests), strict=True):
            self.memory(request.site, response.versions)  # Lets go of the versions that it started from.
            waits[request.site] = time.monotonic() - began
            yield response
            began = time.monotonic()
        if self._stack:  # Sites that train as one computation share its time by their rows.
            per_row = sum(waits.values()) / sum(len(self._samples[site]) for site in waits)
            waits = {site: per_row * len(self._samples[site]) for site in waits}
        self.seconds = waits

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
        for site, own in versions.items():
            self._sites[site].store.save(own)

    def prune(self, versions: Mapping[str, Versions]) -> None:
        for site, own in versions.items():
            self._sites[site].store.prune(own)

    def memory(self, site: str, versions: Versions) -> dict[str, Record]:
        """What a site's own operator can read there. The coordinator has no such access.

        Afterwards the site is idle, so its records go to disk if the other sites' leave them no room.
        """
        store = self._sites[site].store
        records = store.checkout(versions)
        self._room += self._held.pop(site, 0)
        if (size := size_in_bytes(records)) <= self._room:
            self._room, self._held[site] = self._room - size, size
        else:
            store.release(versions)
        return records

    def visit(self, site: str, stage: str, versions: Versions) -> Visit:
        """What that stage would be given there, with no message. For a simulation's figures."""
        return self._sites[site].receive(Request(site, stage, 0, versions, message={}, handouts={}))
