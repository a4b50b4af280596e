"""The interface between the runner and the sites: a request, a response, and the engine that carries them.

The package `engines` has the implementations. Methods never see any of this.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from fedgeom.core.record import Record
from fedgeom.core.store import Versions


@dataclass(frozen=True)
class Request:
    """What the coordinator asks of one site in one exchange. The field names are transmitted, so they are fixed."""

    site: str
    stage: str
    number: int
    """The exchange's place in its stage, which is also the version of any memory that it leaves."""
    versions: Versions
    """The memory to start from. Because the request names it, a request that is sent twice is applied once."""
    message: Record
    handouts: Record
    """The handouts of finished stages that this site has not received yet, by stage name."""
    aggregation: Record = field(default_factory=dict)
    """The result of `Aggregation.setup`."""

    def as_record(self) -> Record:
        """Return the fields for transmission, such that `Request(**record)` restores them."""
        return {name: value for name, value in vars(self).items() if name != "aggregation" or value}


class Response(NamedTuple):
    """A site's encoded reply, and the versions of the memory that it holds afterwards."""

    reply: Record
    versions: Versions


class Engine(Protocol):
    """Carries requests to the sites, wherever they are."""

    seconds: Mapping[str, float]
    """How long each site of the latest exchange worked."""
    training_loss: float | None
    """The mean loss over all batches of the latest exchange. It is None without training, and for real sites."""

    def exchange(self, requests: Sequence[Request]) -> Iterator[Response | None]:
        """Run one stage's site step on a whole cohort, and yield the responses in the order of the requests.

        None stands for a site that did not answer, which is allowed only if the stage tolerates absence.
        """

    def save(self, versions: Mapping[str, Versions]) -> None:
        """Make sure that these versions of each site's memory would survive a crash."""

    def prune(self, versions: Mapping[str, Versions]) -> None:
        """Let each site discard all versions of its memory other than these."""
