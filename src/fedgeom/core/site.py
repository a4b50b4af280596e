"""A site's side of an exchange. Every engine answers requests with this class, in a simulation or at a real site."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from fedgeom.core.aggregation import PLAIN, Aggregation
from fedgeom.core.engine import Request, Response
from fedgeom.core.random import Key
from fedgeom.core.record import Record, seal
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Outcome, Stage, StageRecords, Visit
from fedgeom.core.store import Store, Versions
from fedgeom.utils import scratch


def handout_name(stage: str) -> str:
    """Return the name under which a site stores the handout of this stage."""
    return f"{stage}.handout"


class Site:
    """One site's samples and memory, and the steps from a request to its response.

    Args:
        name: The site's name, which also seeds its random draws.
        samples: The site's data before any stage has transformed it.
        stages: All the stages of the run, in order.
        seed: The run's seed.
        store: Where the stages' memories and handouts are kept.
        aggregation: Encodes each reply before it leaves.
        memory_mapped: Whether transformed samples go to a scratch file because they would not fit in memory.
    """

    def __init__(
        self,
        name: str,
        samples: Samples,
        stages: Sequence[Stage],
        seed: int,
        store: Store,
        aggregation: Aggregation = PLAIN,
        memory_mapped: bool = False,
    ) -> None:
        self.name, self.store = name, store
        self._samples, self._aggregation, self._memory_mapped = samples, aggregation, memory_mapped
        self._stages = {stage.name: stage for stage in stages}
        self._key = Key(seed)
        self.log: Record = {}
        """The `log` of the latest visit."""
        self._latest_view: tuple[list[str], Samples] = ([], samples)

    def answer(self, request: Request) -> Response:
        """Run the requested site step. An engine that trains sites together calls `receive` and `finish` instead."""
        return self.finish(request, self._stages[request.stage].site_step(self.receive(request)))

    def receive(self, request: Request) -> Visit:
        """Return everything that the requested site step is given."""
        stored = self.checkout(request)
        earlier = takewhile(lambda stage: stage.name != request.stage, self._stages.values())
        handouts = StageRecords(earlier, {name: stored.get(handout_name(name)) for name in self._stages})
        key = self._key.child(request.stage, request.number, self.name)
        memory, self.log = StageRecords(self._stages.values(), stored), {}
        return Visit(self._view(handouts), request.message, memory, handouts, key, request.number, self.log)

    def finish(self, request: Request, outcome: Outcome) -> Response:
        """Keep the step's memory, and return its encoded reply."""
        reply = self._aggregation.encode(self._stages[request.stage], request, seal(outcome.reply))
        return Response(reply, self.remember(request, outcome.memory))

    def checkout(self, request: Request) -> dict[str, Record]:
        """Store the request's handouts, and return all the records that it starts from, by their stored names."""
        for stage, handout in request.handouts.items():
            self.store.put(handout_name(stage), 0, handout)
        return self.store.checkout(_versions_with_handouts(request))

    def remember(self, request: Request, memory: Record | None) -> Versions:
        """Store the stage's new memory, if it has one, and return the versions that the site holds now."""
        versions = _versions_with_handouts(request)
        if memory is not None:
            self.store.put(request.stage, request.number, memory)
            versions[request.stage] = request.number
        return versions

    def _view(self, handouts: Mapping[str, Record]) -> Samples:
        """Return the samples as transformed by the stages that left these handouts. The latest result is cached."""
        if self._latest_view[0] != list(handouts):
            samples = self._samples
            for name, handout in handouts.items():
                samples = self._stages[name].view(samples, handout, self._key.child(name, "view", self.name))
            if self._memory_mapped:
                samples = samples.with_inputs(scratch.mapped, unless_in=self._samples)
            self._latest_view = (list(handouts), samples)
        return self._latest_view[1]


def _versions_with_handouts(request: Request) -> Versions:
    """Return the versions that the request starts from. A handout never changes, so its version is always 0."""
    return request.versions | {handout_name(stage): 0 for stage in request.handouts}
