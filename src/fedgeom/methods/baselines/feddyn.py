"""FedDyn (Acar et al., "Federated Learning Based on Dynamic Regularization", ICLR 2021).

Each site adds a penalty to its loss that depends on the sum of its past updates. The penalty moves every site's optimum
toward the joint one, and the coordinator corrects the average in the same way.
"""

from __future__ import annotations

from dataclasses import replace

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, State, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.census import Census
from fedgeom.methods.stages.rounds import Rounds, size_of
from fedgeom.train.learner import Local
from fedgeom.train.vectors import clipped, minus, plus, scaled, zeros_like
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Positive


class FedDyn(Method):
    """The settings of FedDyn, and its stages."""

    name = "feddyn"
    summary = "A penalty that adapts to each site's past updates."
    paper = "Acar et al., ICLR 2021"
    basis = "official code"

    alpha: Positive = Field(
        0.01,
        description="The weight α of the regulariser at a site of average size. Larger sites get a smaller weight.",
    )
    clip: Positive = Field(10.0, description="The norm to which gradients are clipped.")

    def stages(self, task: Task) -> list[Stage]:
        return [Census(task), DynamicRounds(task, self)]


class DynamicRounds(Rounds):
    """Rounds with the dynamic penalty. Sizes enter through α, so every site counts the same in the means."""

    def __init__(self, task: Task, settings: FedDyn) -> None:
        super().__init__(task)
        self.settings = settings

    def start(self, state: State, key: Key) -> Record:
        weights = super().start(state, key)["weights"]
        server = {"history": zeros_like(self.parameters(weights)), "mean": weights}
        return {"weights": weights, "mean_size": state[Census.name]["total"] / len(self.task.sites), "server": server}

    def update(self, record: Record, number: int, means: Record) -> Record:
        step = minus(self.parameters(means["weights"]), record["weights"])
        history = plus(record["server"]["history"], step, times=means["share"] / len(self.task.sites))
        return {"weights": plus(means["weights"], history), "server": {"history": history, "mean": means["weights"]}}

    def model(self, state: State) -> Tensors:
        return state[self.name]["server"]["mean"]

    def begin(self, visit: Visit) -> Local:
        start = super().begin(visit)
        anchor = plus(self.parameters(start.weights), self.memory(visit).get("history", {}), times=-1)
        alpha = self.settings.alpha * visit.message["mean_size"] / size_of(visit, self.task)
        return replace(start, carry={"anchor": anchor, "alpha": torch.tensor(alpha)})

    def correct(self, gradients: Tensors, weights: Tensors, carry: Record) -> tuple[Tensors, Record]:
        pull = scaled(minus(carry["anchor"], weights), -carry["alpha"])
        return clipped(plus(gradients, pull), self.settings.clip), carry

    def keep(self, visit: Visit, trained: Local) -> Record:
        return {"history": minus(self.parameters(trained.weights), trained.carry["anchor"])}

    def share(self, visit: Visit, trained: Local) -> float:
        return 1
