"""FedInit (Sun et al., "Understanding How Consistency Works in Federated Learning via Stage-wise Relaxed
Initialization", NeurIPS 2023).

A site does not start its training at the global model. It starts a little beyond it, on the side away from the weights
with which the site last ended.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.core.stage import Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.learner import Local
from fedgeom.train.vectors import minus, plus
from fedgeom.utils.settings import NonNegative


class FedInit(Method):
    """The settings of FedInit, and its stages."""

    name = "fedinit"
    summary = "Starts each round from the global model, shifted away from the site's previous model."
    paper = "Sun, Shen and Tao, NeurIPS 2023"
    basis = "official code"

    beta: NonNegative = Field(
        0.1,
        description="A site starts from w + β(w − v), where w is the global model and v is the site's previous one.",
    )

    def stages(self, task: Task) -> list[Stage]:
        return [RelaxedRounds(task, self)]


class RelaxedRounds(Rounds):
    """Rounds in which a site starts from w + β(w − its last weights)."""

    def __init__(self, task: Task, settings: FedInit) -> None:
        super().__init__(task)
        self.settings = settings
        self.uploads = {**self.uploads, "visited": Upload("each", "that it took part")}

    def start(self, state: State, key: Key) -> Record:
        record = super().start(state, key)
        return record | {"server": {"first": self.parameters(record["weights"]), "visited": {}}}

    def private(self, state: State, cohort: Sequence[str]) -> Mapping[str, Record]:
        """Send the initial model to each site that has not trained yet, to serve as its last weights."""
        server = state[self.name]["server"]
        return {site: {"last": server["first"]} for site in cohort if site not in server["visited"]}

    def update(self, record: Record, number: int, means: Record) -> Record:
        server = record["server"] | {"visited": record["server"]["visited"] | means["visited"]}
        return {"weights": means["weights"], "server": server}

    def begin(self, visit: Visit) -> Local:
        start, last = super().begin(visit), (self.memory(visit) or visit.message)["last"]
        return replace(start, weights=plus(start.weights, minus(last, start.weights), times=-self.settings.beta))

    def report(self, visit: Visit, trained: Local) -> Record:
        return {"visited": True}

    def keep(self, visit: Visit, trained: Local) -> Record:
        return {"last": self.parameters(trained.weights)}
