"""A site's side of an exchange, the same under every engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple, Protocol

from fedgeom.core.random import Key
from fedgeom.core.record import Record, seal
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Outcome, Stage, Visit
from fedgeom.core.store import Store, Versions
from fedgeom.utils import scratch


@dataclass(frozen=True)
class Request:
    site: str
    stage: str
    number: int
    """The exchange's place in its stage, which is also the version of any memory that it leaves."""
    versions: Versions
    """The memory to start from. A request that is sent twice is therefore applied once."""
    message: Record
    handouts: Record


class Response(NamedTuple):
    reply: Record
    versions: Versions


class Engine(Protocol):
    """Carries requests to sites. Methods never see one."""

    seconds: Mapping[str, float]
    """How long each site of the latest exchange worked."""

    def exchange(self, requests: Sequence[Request]) -> Iterator[Response | None]:
        """Run one stage's site step on a whole cohort, and yield the responses in the same order.

        None stands for a site that is missing, if the stage tolerates that.
        """

    def save(self, versions: Mapping[str, Versions]) -> None:
        """Make sure that these versions of the sites' memories would survive a crash."""

    def prune(self, versions: Mapping[str, Versions]) -> None:
        """Let the sites discard every other version."""


def handout_name(stage: str) -> str:
    return f"{stage}.handout"


class Site:
    def __init__(
        self, name: str, samples: Samples, stages: Sequence[Stage], seed: int, store: Store, mapped: bool = False
    ) -> None:
        """`mapped` says that there is no room in memory for the stages' views of the samples."""
        self.name, self._mapped = name, mapped
        self.store = store
        self._samples = samples
        self._stages = {stage.name: stage for stage in stages}
        self._key = Key(seed)
        self._latest_view: tuple[list[str], Samples] = ([], samples)

    def answer(self, request: Request) -> Response:
        return self.finish(request, self._stages[request.stage].site_step(self.receive(request)))

    def take_in(self, request: Request) -> dict[str, Record]:
        """Keep its handouts, and return all the records that it starts from."""
        for stage, handout in request.handouts.items():
            self.store.put(handout_name(stage), 0, handout)
        return self.store.checkout(_versions_with_handouts(request))

    def receive(self, request: Request) -> Visit:
        kept = self.take_in(request)
        memory = {name: kept[name] for name in self._stages if name in kept}
        earlier = takewhile(lambda name: name != request.stage, self._stages)
        handouts = {name: kept[handout_name(name)] for name in earlier if handout_name(name) in kept}
        key = self._key.child(request.stage, request.number, self.name)
        return Visit(self._view(handouts), request.message, memory, handouts, key)

    def finish(self, request: Request, outcome: Outcome) -> Response:
        versions = _versions_with_handouts(request)
        if outcome.memory is not None:
            self.store.put(request.stage, request.number, outcome.memory)
            versions[request.stage] = request.number
        return Response(seal(outcome.reply), versions)

    def _view(self, handouts: Mapping[str, Record]) -> Samples:
        if self._latest_view[0] != list(handouts):
            samples = self._samples
            for name, handout in handouts.items():
                samples = self._stages[name].view(samples, handout, self._key.child(name, "view", self.name))
            if self._mapped:
                samples = samples.with_inputs(scratch.mapped, unless_in=self._samples)
            self._latest_view = (list(handouts), samples)
        return self._latest_view[1]


def _versions_with_handouts(request: Request) -> Versions:
    return request.versions | {handout_name(stage): 0 for stage in request.handouts}
