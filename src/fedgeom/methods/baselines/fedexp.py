"""FedExP (Jhunjhunwala et al., "FedExP: Speeding Up Federated Averaging via Extrapolation", ICLR 2023).

The coordinator steps beyond the mean of the sites' updates, and steps further the more those updates cancel each other.
The model that is evaluated is the mean of the last two.
"""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.learner import Local
from fedgeom.train.vectors import minus, plus, scaled, squared_length
from fedgeom.utils.settings import NonNegative


class FedExP(Method):
    """The settings of FedExP, and its stages."""

    name = "fedexp"
    summary = "Extrapolates the mean update, and evaluates the mean of the last two models."
    paper = "Jhunjhunwala et al., ICLR 2023"
    basis = "official code"

    damping: NonNegative = Field(
        1e-3,
        description="The constant ε in the denominator of the server's step size. It limits the step when the "
        "mean update is small.",
    )

    def cautions(self, task: Task) -> list[str]:
        return super().cautions(task) + ["with one site in a round it never extrapolates."] * (task.cohort_size == 1)

    def stages(self, task: Task) -> list[Stage]:
        return [ExtrapolatingRounds(task, self)]


class ExtrapolatingRounds(Rounds):
    """Rounds whose server rate follows from the lengths of the sites' updates."""

    def __init__(self, task: Task, settings: FedExP) -> None:
        super().__init__(task)
        self.settings = settings
        self.uploads = {**self.uploads, "moved": Upload("sum", "squared length of its update, times its share")}

    def update(self, record: Record, number: int, means: Record) -> Record:
        step = minus(self.parameters(means["weights"]), record["weights"])
        together = squared_length(step) + self.task.cohort_size * self.settings.damping
        rate = max(1, float(means["moved"] / (2 * together))) if together else 1
        return {"weights": plus(means["weights"], step, times=rate - 1), "server": record["weights"]}

    def model(self, state: State) -> Tensors:
        last = super().model(state)
        return scaled(plus(last, state[self.name].get("server", last)), 0.5)

    def report(self, visit: Visit, trained: Local) -> Record:
        return {"moved": squared_length(minus(self.parameters(trained.weights), self.received(visit)))}
