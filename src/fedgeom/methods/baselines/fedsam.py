"""FedSAM (Qu et al., "Generalized Federated Learning via Sharpness Aware Minimization", ICML 2022).

Each local step follows the gradient at the worst weights nearby, which leads toward flat minima. As in Caldarola et al.
(ECCV 2022), the coordinator also keeps a mean of the last rounds' models, known as stochastic weight averaging (SWA).
"""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, State, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.settings import TrainSettings
from fedgeom.train.vectors import minus, plus, scaled, squared_length
from fedgeom.utils.settings import Count, NonNegative, Positive, Share


class FedSAM(Method):
    """The settings of FedSAM, and its stages."""

    name = "fedsam"
    summary = "Sharpness-aware steps at the sites, and a mean of the last quarter's models."
    paper = "Qu et al., ICML 2022; Caldarola et al., ECCV 2022"
    basis = "official code"

    rho: NonNegative = Field(
        0.1, description="The radius of the weight perturbation (ρ). Use about 0.7 with `adaptive`."
    )
    adaptive: bool = Field(False, description="Scale the perturbation by the size of each weight (ASAM).")
    eta: NonNegative = Field(
        0.0, description="With `adaptive`, a constant added to each weight's size (η). Use about 0.2."
    )
    swa: bool = Field(
        True, description="Use stochastic weight averaging: evaluate and save the mean of the models after `swa_start`."
    )
    swa_start: Share = Field(0.75, description="The fraction of the rounds after which weight averaging starts.")
    swa_cycle: Count = Field(
        1,
        description="The number of rounds between averaged models. Above 1, the learning rate decays within each "
        "cycle.",
    )
    swa_rate: Positive = Field(1e-4, description="The learning rate at the end of each such cycle.")

    def passes(self, task: Task) -> float:
        return 2 * super().passes(task)

    def stages(self, task: Task) -> list[Stage]:
        return [SharpnessRounds(task, self)]


class SharpnessRounds(Rounds):
    """Rounds with sharpness-aware steps at the sites, and SWA at the coordinator."""

    def __init__(self, task: Task, settings: FedSAM) -> None:
        super().__init__(task)
        self.settings = settings
        self._swa_from = int(settings.swa_start * self.length) if settings.swa else self.length

    def broadcast(self, state: State, number: int) -> Record:
        message, cycle = super().broadcast(state, number), self.settings.swa_cycle
        if cycle > 1 and number >= self._swa_from:
            along = (number % cycle + 1) / cycle
            message["rate"] = (1 - along) * self.task.train.learning_rate + along * self.settings.swa_rate
        return message

    def update(self, record: Record, number: int, means: Record) -> Record:
        changes, weights = super().update(record, number, means), means["weights"]
        count, remainder = divmod(number - self._swa_from, self.settings.swa_cycle)
        if count > 0 and not remainder:
            mean = record.get("server") or weights
            changes["server"] = plus(mean, minus(weights, mean), times=1 / count)
        return changes

    def model(self, state: State) -> Tensors:
        return state[self.name].get("server") or super().model(state)

    def optimizer(self, visit: Visit) -> TrainSettings:
        settings = super().optimizer(visit)
        return settings.model_copy(update={"learning_rate": visit.message.get("rate", settings.learning_rate)})

    def probe(self, gradients: Tensors, weights: Tensors) -> Tensors:
        def stretched(tensors: Tensors) -> Tensors:
            sized = [name for name in tensors if self.settings.adaptive and not name.endswith("bias")]
            return tensors | {name: tensors[name] * (weights[name].abs() + self.settings.eta) for name in sized}

        uphill = stretched(gradients)
        return plus(weights, scaled(stretched(uphill), self.settings.rho / (squared_length(uphill).sqrt() + 1e-16)))
