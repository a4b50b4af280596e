"""The stage: the unit from which every method is built.

A stage is a run of exchanges. In each, the coordinator's half plans a message, the site's half
answers it, and the coordinator's half applies the combined replies. A stage holds settings only:
all that changes is in the records that it is handed, so any process can rebuild it and carry on.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit, Samples
from fedgeom.utils.lazy import torch

State: TypeAlias = Mapping[str, Record]
"""The coordinator's records, by stage name. A stage reads any and writes only its own."""


class Upload(NamedTuple):
    """A field of a site's reply, and how the coordinator combines it before the stage sees it."""

    combine: Literal["sum", "max", "each"]
    content: str
    ragged: bool = False
    """Whether sites may leave it out, or differ in its first dimension. A real federation checks all else."""


@dataclass(frozen=True)
class Exchange:
    cohort: Sequence[str]
    message: Record = field(default_factory=dict)
    private: Mapping[str, Record] = field(default_factory=dict)
    """Additions to the message for single sites."""
    round: int | None = None
    """If set, the model is evaluated after this exchange, under this label."""


@dataclass(frozen=True)
class Visit:
    """All that a site step is given."""

    samples: Samples
    message: Record
    memory: Mapping[str, Record]
    """What each stage last kept at this site. A stage that kept nothing is absent."""
    handouts: Mapping[str, Record]
    """What each finished stage left with this site."""
    key: Key


class Outcome(NamedTuple):
    reply: Record
    memory: Record | None = None
    """The stage's new memory at this site. None leaves it as it was."""


@dataclass(frozen=True)
class Findings:
    """What a stage has to say in the run's summary."""

    details: Record = field(default_factory=dict)
    warnings: Sequence[str] = ()
    representations: Mapping[str, Tensors] = field(default_factory=dict)
    """Models whose features the evaluator is to score, by nearest neighbours."""
    judges_sites: bool = False
    """Whether they tell how noisy single sites are, which real ones may keep to themselves."""


class Suspicion(NamedTuple):
    """One detector's view of a site's labels, for the evaluator of a simulation. It never leaves the site."""

    score: torch.Tensor
    flagged: torch.Tensor


class Stage(ABC):
    name: str
    uploads: Mapping[str, Upload]
    length: int = 1
    """The exchanges expected, for progress bars. Only `plan` ends a stage."""
    tolerates_absence: bool = False
    """Whether an exchange can be applied without some of its cohort, as a real federation may need."""

    # At the coordinator.

    def start(self, state: State, key: Key) -> Record:
        return {}

    @abstractmethod
    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        """The stage's exchange `number`, counted from 0, or None to finish."""

    @abstractmethod
    def apply(self, state: State, number: int, replies: Record) -> Record:
        """The stage's new record, given the replies combined as `uploads` declares."""

    def model(self, state: State) -> Tensors:
        """This stage's part of the model to evaluate and save. A later stage's tensors prevail."""
        return {}

    def handout(self, state: State, site: str) -> Record | None:
        """What the finished stage leaves with a site. It travels once, with the site's next message."""
        return None

    def findings(self, state: State) -> Findings:
        return Findings()

    def reusable_as(self) -> Record | None:
        """If its result follows from the seed and the sites' inputs alone, never their labels: its settings."""
        return None

    # At a site.

    @abstractmethod
    def site_step(self, visit: Visit) -> Outcome: ...

    def stacked_steps(self, visits: Iterable[Visit]) -> Iterator[Outcome]:
        """`site_step` for many sites that share a process: the same to rounding, and perhaps faster."""
        return map(self.site_step, visits)

    def fewest_rows(self, visit: Visit) -> int:
        """The fewest real rows behind any number in the reply, which a site's policy bounds. By default, a class's."""
        counts = visit.samples.y[: visit.samples.real].bincount()
        return int(counts[counts > 0].min())

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        """The site's samples as later stages see them. It is recomputed at need, and never stored."""
        return samples

    def suspicions(self, memory: Mapping[str, Record]) -> Mapping[str, Suspicion]:
        """What each of the stage's detectors made of the labels at the site's latest visit."""
        return {}


class Judge(Stage):
    """A stage that can tell, when the run closes, which labels look wrong."""

    def brief(self, state: State) -> Record:
        """What the sites need for `audit`, besides the model."""
        return {}

    @abstractmethod
    def audit(self, visit: Visit) -> Audit: ...


def model_of(stages: Iterable[Stage], state: State) -> Tensors:
    begun = (stage for stage in stages if stage.name in state)
    return {name: tensor for stage in begun for name, tensor in stage.model(state).items()}


def own_tensors(memory: Mapping[str, Record]) -> Tensors:
    """A site's own part of the model, which stages keep under `own`. It prevails over the coordinator's."""
    return {name: tensor for record in memory.values() for name, tensor in record.get("own", {}).items()}
