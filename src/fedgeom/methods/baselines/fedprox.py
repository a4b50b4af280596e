"""FedProx (Li et al., "Federated Optimization in Heterogeneous Networks", MLSys 2020).

Each site adds the penalty (μ/2)‖θ − w‖² to its loss, where w is the model that it received. That limits how far sites
with different data drift apart within a round.
"""

from __future__ import annotations

from dataclasses import replace

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Findings, Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.learner import Local
from fedgeom.train.vectors import minus, plus
from fedgeom.utils.settings import NonNegative


class FedProx(Method):
    """The settings of FedProx, and its stages."""

    name = "fedprox"
    summary = "FedAvg with a penalty on the distance from the global model."
    paper = "Li et al., MLSys 2020"
    basis = "description"

    mu: NonNegative = Field(
        0.125, description="The weight μ of the proximal term (μ/2)‖θ − w‖², where w is the global model."
    )

    def stages(self, task: Task) -> list[Stage]:
        return [ProximalRounds(task, self)]


class ProximalRounds(Rounds):
    """Rounds that add the penalty's gradient to each step."""

    def __init__(self, task: Task, settings: FedProx) -> None:
        super().__init__(task)
        self.settings = settings
        self.uploads = {**self.uploads, "pulled": Upload("max", "whether it took a second step")}

    def update(self, record: Record, number: int, means: Record) -> Record:
        return {"weights": means["weights"], "server": record.get("server") or means["pulled"]}

    def findings(self, state: State) -> Findings:
        idle = "fedprox: no visit had more than one step, so it was FedAvg. Raise train.epochs."
        return Findings(warnings=[idle] * (not state[self.name]["server"]))

    def report(self, visit: Visit, trained: Local) -> Record:
        return {"pulled": self.task.train.epochs > 1 or len(visit.samples) > self.task.train.batch_size}

    def begin(self, visit: Visit) -> Local:
        start = super().begin(visit)
        return replace(start, carry={"anchor": self.parameters(start.weights)})

    def correct(self, gradients: Tensors, weights: Tensors, carry: Record) -> tuple[Tensors, Record]:
        return plus(gradients, minus(carry["anchor"], weights), times=-self.settings.mu), carry
