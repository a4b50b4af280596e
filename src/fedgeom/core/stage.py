"""The stage, which is the unit from which every method is built, and the values that it takes and returns.

A stage is a sequence of exchanges. In each, the coordinator plans a message, every site of the cohort answers it, and
the coordinator applies the combined replies. A stage object holds only settings. Everything that changes is in the
records that it is handed, so any process can rebuild the stage and carry on. The runner calls the coordinator's
functions, and `Site` calls the site's.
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
"""The coordinator's state: each stage's record, by the stage's name. A stage may read all, and writes its own."""


class Upload(NamedTuple):
    """The declaration of one field of a site's reply, such as `Upload("sum", "number of rows with each label")`."""

    combine: Literal["sum", "max", "each"]
    """Whether the stage receives the sum over the sites, their maximum, or each site's value under its name."""
    content: str
    """What the field holds, in words. `fedgeom methods` prints it."""
    ragged: bool = False
    """Whether sites may leave the field out or differ in its first dimension. Real sites must agree on all else."""


@dataclass(frozen=True)
class Exchange:
    """The plan for one exchange: who takes part, and what they are sent."""

    cohort: Sequence[str]
    """The names of the sites that take part."""
    message: Record = field(default_factory=dict)
    """What every site of the cohort receives."""
    private: Mapping[str, Record] = field(default_factory=dict)
    """Additions to the message for single sites, by site name."""
    round: int | None = None
    """If set, the model is evaluated after this exchange, and the scores are recorded under this number."""
    scored: bool = True
    """If false, the round is recorded without an evaluation, because there is no classifier yet."""


@dataclass(frozen=True)
class Visit:
    """Everything that a site is given for one exchange. It is the argument of `Stage.site_step`."""

    samples: Samples
    """The site's data, as transformed by the `view` of each earlier stage."""
    message: Record
    """The exchange's message, with any private additions for this site."""
    memory: Mapping[str, Record]
    """What each stage last kept at this site, by stage name. A stage that kept nothing is absent."""
    handouts: Mapping[str, Record]
    """What each finished stage left with this site, by stage name."""
    key: Key
    """The source of randomness for this stage, exchange and site."""
    number: int = 0
    """The exchange's place in its stage, counted from 0."""
    log: Record = field(default_factory=dict)
    """Where the step may note its mean training `loss` and its number of `batches`. No real site sends them."""


class Outcome(NamedTuple):
    """What `Stage.site_step` returns: the site's reply, and what the site is to remember."""

    reply: Record
    """What goes to the coordinator. Every field must be declared in the stage's `uploads`."""
    memory: Record | None = None
    """The stage's new memory at this site. None leaves it as it was."""


@dataclass(frozen=True)
class Findings:
    """What a stage adds to the run's summary."""

    details: Record = field(default_factory=dict)
    """Entries for `details` in summary.json."""
    warnings: Sequence[str] = ()
    """Sentences for the user, which are printed and added to `warnings` in summary.json."""
    representations: Mapping[str, Tensors] = field(default_factory=dict)
    """Named sets of weights whose features the evaluator is to score, by nearest neighbours."""
    judges_sites: bool = False
    """Whether the findings tell how noisy single sites are. A deployment shows them only if every site consents."""


class Suspicion(NamedTuple):
    """One detector's scores for a site's labels, as `Stage.suspicions` returns them. They never leave the site."""

    score: torch.Tensor
    """A number for each row that is higher where the label is more likely wrong."""
    flagged: torch.Tensor
    """A boolean for each row that is true where the detector takes the label to be wrong."""


class Stage(ABC):
    """One phase of a method, with both the coordinator's code and the sites' code.

    A stage is a sequence of exchanges. In each, the coordinator calls `plan`, every chosen site runs `site_step`, and
    the coordinator passes the combined replies to `apply`. A subclass sets `name` and `uploads`, and defines those
    three functions. They must be pure: whatever changes belongs in the records that they return, and not on `self`,
    so that another process can rebuild the stage and resume it.
    """

    name: str
    """The stage's name, which must be unique within a run. It names the stage's records and seeds its random draws."""
    uploads: Mapping[str, Upload]
    """The fields that a reply may have, by name."""
    length: int = 1
    """The number of exchanges expected, for progress bars. Only `plan` ends a stage."""
    tolerates_absence: bool = False
    """Whether an exchange can be applied without some of its cohort, as a real federation may need."""
    fields_shaped_as_sent: Sequence[str] = ()
    """Fields of a reply that must have the shapes of the message's field of that name. Real sites are held to it."""
    keeps_on_device: bool = False
    """Whether the stage's replies and record may hold tensors on a device, which saves two copies at every visit.

    Such a stage must also take tensors on the CPU, as they come from a network or a checkpoint, and its memory at a
    site must be on the CPU. The runner moves its last record to the CPU, so that no other stage meets a device.
    """

    # At the coordinator.

    def start(self, state: State, key: Key) -> Record:
        """Return the stage's first record. `state` holds the final records of the earlier stages."""
        return {}

    @abstractmethod
    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        """Return the stage's exchange `number`, counted from 0, or None to finish the stage."""

    @abstractmethod
    def apply(self, state: State, number: int, replies: Record) -> Record:
        """Return the stage's new record, given the replies to exchange `number`, combined as `uploads` declares."""

    def model(self, state: State) -> Tensors:
        """Return this stage's part of the model to evaluate and save. A later stage's tensors take precedence."""
        return {}

    def handout(self, state: State, site: str) -> Record | None:
        """Return a record to send to a site once the stage has finished, or None for nothing.

        The site gets it with its next message, and keeps it. It is passed to `view`, and is in `Visit.handouts`.
        """
        return None

    def findings(self, state: State) -> Findings:
        """Return what the stage adds to the summary once the run has ended."""
        return Findings()

    def reusable_as(self) -> Record | None:
        """Return the settings that shape the stage's result if it may be cached for other runs, and otherwise None.

        It may be cached only if it follows from those settings, the seed and the sites' inputs, and ignores the labels.
        """
        return None

    # At a site.

    @abstractmethod
    def site_step(self, visit: Visit) -> Outcome:
        """Do the site's work for one exchange, and return its reply and its new memory."""

    def stacked_steps(self, visits: Iterable[Visit]) -> Iterator[Outcome]:
        """Yield `site_step` of each visit, for sites that share a process. An override may compute them together."""
        return map(self.site_step, visits)

    def fewest_rows(self, visit: Visit) -> int:
        """Return the smallest number of real rows from which any number in the reply is computed.

        A real site refuses to reply if this is below the minimum in its policy. The default is the size of the site's
        smallest class.
        """
        counts = visit.samples.y[: visit.samples.real].bincount()
        return int(counts[counts > 0].min())

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        """Return the site's samples as later stages see them. The result is recomputed at need, and never stored."""
        return samples

    def suspicions(self, memory: Mapping[str, Record]) -> Mapping[str, Suspicion]:
        """Return each label-noise detector's latest scores at this site, by the detector's name.

        A simulation compares them with the true labels as training goes on, and reports how well each detector does.
        """
        return {}

    # The framework never looks into a stage's records by key, so a method may use any. It asks these functions.

    def weights_passed_on(self, state: State) -> Tensors:
        """Return the weights that later rounds start from: by default, those of `model` that it took from `weights`."""
        held = state[self.name].get("weights")
        return {n: t for n, t in self.model(state).items() if held.get(n) is t} if isinstance(held, dict) else {}

    def label_counts_in(self, record: Record) -> torch.Tensor | None:
        """Return the number of real rows with each label over all sites, if the stage's record has it."""
        return None

    def fixed_weights_in(self, handout: Record) -> Tensors:
        """Return the tensors of the model that the stage's handout delivers once, because no round carries them."""
        return {}

    def local_weights_in(self, memory: Record) -> Tensors:
        """Return the site's personal tensors in the stage's memory. They take precedence over the shared model's."""
        return {}


class Judge(Stage):
    """A stage that audits the labels at the end of the run. If a run has several, the last one is used."""

    def brief(self, state: State) -> Record:
        """Return what the sites need for `audit` besides the final model, which arrives as the entry `model`."""
        return {}

    @abstractmethod
    def audit(self, visit: Visit) -> Audit:
        """Judge each of the site's labels. The message holds `model` and the entries of `brief`."""


class StageRecords(dict[str, Record]):
    """Records by stage name, in the order of the run, together with the stages that can interpret them.

    The coordinator's state, and a visit's memory and handouts, are of this type. Stages with no record are left out.
    """

    def __init__(self, stages: Iterable[Stage], records: Mapping[str, Record | None]) -> None:
        found = [(stage, record) for stage in stages if (record := records.get(stage.name)) is not None]
        super().__init__((stage.name, record) for stage, record in found)
        self.stages = [stage for stage, _ in found]


def with_stages(records: Mapping[str, Record]) -> list[tuple[Stage, Record]]:
    """Return each record with the stage that wrote it. A plain mapping names no stages, and so gives nothing."""
    return [(stage, records[stage.name]) for stage in records.stages] if isinstance(records, StageRecords) else []


def merge(parts: Iterable[Tensors]) -> Tensors:
    """Return all the tensors in one dictionary. Where names repeat, the later part takes precedence."""
    return {name: tensor for part in parts for name, tensor in part.items()}


def model_of(stages: Iterable[Stage], state: State) -> Tensors:
    """Return the model to evaluate and save, from the parts of those stages that have begun."""
    return merge(stage.model(state) for stage in stages if stage.name in state)


def local_weights(memory: Mapping[str, Record]) -> Tensors:
    """Return a site's personal part of the model, from the memory of all its stages."""
    return merge(stage.local_weights_in(record) for stage, record in with_stages(memory))
