"""SCAFFOLD (Karimireddy et al., "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning", ICML 2020).

Each site and the coordinator keep a control variate, which estimates their usual gradient. A site adds the difference
between the two to every gradient, which cancels its drift from the joint objective.
"""

from __future__ import annotations

from dataclasses import replace

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.census import Census
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.learner import Local
from fedgeom.train.vectors import minus, plus, scaled, zeros_like
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Positive


class Scaffold(Method):
    """The settings of SCAFFOLD, and its stages."""

    name = "scaffold"
    summary = "Corrects each site's drift with control variates. Twice FedAvg's traffic."
    paper = "Karimireddy et al., ICML 2020"
    basis = "description"

    server_rate: Positive = Field(1.0, description="The server's learning rate, which multiplies the mean update.")

    def stages(self, task: Task) -> list[Stage]:
        return [Census(task), ControlledRounds(task, self)]


class ControlledRounds(Rounds):
    """Rounds with control variates. A site's is the mean of the gradients of its last visit.

    For plain SGD that equals the paper's formula, and unlike that formula it also holds with momentum and with Adam.
    """

    def __init__(self, task: Task, settings: Scaffold) -> None:
        super().__init__(task)
        self.settings = settings
        self.uploads = {**self.uploads, "change": Upload("sum", "change of its control variate, times its share")}

    def start(self, state: State, key: Key) -> Record:
        record = super().start(state, key)
        return record | {"control": zeros_like(self.parameters(record["weights"])), "server": state[Census.name]}

    def update(self, record: Record, number: int, means: Record) -> Record:
        step = minus(self.parameters(means["weights"]), record["weights"])
        return {
            "weights": plus(means["weights"], step, times=self.settings.server_rate - 1),
            "control": plus(record["control"], means["change"], times=means["share"] / record["server"]["total"]),
        }

    def begin(self, visit: Visit) -> Local:
        local = self._control(visit)
        carry = {"drift": minus(visit.message["control"], local), "sum": zeros_like(local), "steps": torch.zeros(())}
        return replace(super().begin(visit), carry=carry)

    def correct(self, gradients: Tensors, weights: Tensors, carry: Record) -> tuple[Tensors, Record]:
        seen = {"sum": plus(carry["sum"], self.parameters(gradients)), "steps": carry["steps"] + 1}
        return plus(gradients, carry["drift"]), carry | seen

    def keep(self, visit: Visit, trained: Local) -> Record:
        return {"control": scaled(trained.carry["sum"], 1 / trained.carry["steps"].clamp(min=1))}

    def report(self, visit: Visit, trained: Local) -> Record:
        return {"change": minus(self.keep(visit, trained)["control"], self._control(visit))}

    def _control(self, visit: Visit) -> Tensors:
        return self.memory(visit).get("control") or zeros_like(visit.message["control"])
