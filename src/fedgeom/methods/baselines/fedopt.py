"""FedOpt (Reddi et al., "Adaptive Federated Optimization", ICLR 2021).

The coordinator treats the mean of the sites' updates as a gradient, and follows it with Adam, Yogi or Adagrad. With
plain momentum it is FedAvgM (Hsu et al., 2019).
"""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from fedgeom.core.record import Record
from fedgeom.core.stage import Stage
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.vectors import minus
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Positive


class FedOpt(Method):
    """The settings of FedOpt, its stages, and the coordinator's optimizer."""

    name = "fedopt"
    summary = "Adam, Yogi, Adagrad or momentum at the coordinator."
    paper = "Reddi et al., ICLR 2021; Hsu et al., 2019"
    basis = "description"

    server: Literal["adam", "yogi", "adagrad", "momentum"] = Field(
        "adam", description="The coordinator's optimizer. It uses no bias correction."
    )
    server_rate: Positive | None = Field(
        None,
        description="The coordinator's learning rate. The default is 0.1, or 1 for `momentum`. It usually needs "
        "tuning.",
    )
    beta1: Annotated[float, Field(ge=0, lt=1)] = Field(0.9, description="The decay rate of the first moment estimate.")
    beta2: Annotated[float, Field(ge=0, lt=1)] = Field(
        0.99, description="The decay rate of the second moment estimate, for Adam and Yogi."
    )
    damping: Positive = Field(1e-3, description="The constant ε added to the square root of the second moment.")

    def stages(self, task: Task) -> list[Stage]:
        return [AdaptiveRounds(task, self)]

    def step(self, update: torch.Tensor, first: torch.Tensor, second: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return how far one tensor moves, and its two new moments, given its mean update and its old moments."""
        if self.server == "momentum":
            first = self.beta1 * first + update
            return (self.server_rate or 1) * first, first, second
        first, square = self.beta1 * first + (1 - self.beta1) * update, update.square()
        second = {
            "adagrad": second + square,
            "adam": self.beta2 * second + (1 - self.beta2) * square,
            "yogi": second - (1 - self.beta2) * square * (second - square).sign(),
        }[self.server]
        return (self.server_rate or 0.1) * first / (second.sqrt() + self.damping), first, second


class AdaptiveRounds(Rounds):
    """Rounds in which the coordinator's optimizer applies the mean update."""

    def __init__(self, task: Task, settings: FedOpt) -> None:
        super().__init__(task)
        self.settings = settings

    def update(self, record: Record, number: int, means: Record) -> Record:
        updates = minus(self.parameters(means["weights"]), record["weights"])
        weights, server = dict(means["weights"]), {}
        for name, update in updates.items():
            before = record.get("server", {}).get(name) or dict.fromkeys(("first", "second"), torch.zeros_like(update))
            move, first, second = self.settings.step(update, **before)
            weights[name], server[name] = record["weights"][name] + move, {"first": first, "second": second}
        return {"weights": weights, "server": server}
