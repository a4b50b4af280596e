"""FedNTD (Lee et al., "Preservation of the Global Knowledge by Not-True Distillation in Federated Learning", NeurIPS
2022).

A site adds a distillation loss from the global model, over only the classes that a row is not labelled with. That keeps
it from forgetting the classes of which it has few rows.
"""

from __future__ import annotations

from dataclasses import replace

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.learner import Local
from fedgeom.train.losses import cross_entropy, divergence, masked_mean
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import NonNegative, Positive


class FedNTD(Method):
    """The settings of FedNTD, and its stages."""

    name = "fedntd"
    summary = "Distils the global model's predictions over the other classes."
    paper = "Lee et al., NeurIPS 2022"
    basis = "official code"
    needs = "three classes or more"

    beta: NonNegative = Field(1.0, description="The weight of the distillation loss.")
    temperature: Positive = Field(1.0, description="The temperature of the distillation.")

    def cautions(self, task: Task) -> list[str]:
        return super().cautions(task) + ["with two classes it is FedAvg."] * (len(task.classes) == 2)

    def stages(self, task: Task) -> list[Stage]:
        return [DistillingRounds(task, self)]


class DistillingRounds(Rounds):
    """Rounds with the received model as the teacher."""

    def __init__(self, task: Task, settings: FedNTD) -> None:
        super().__init__(task)
        self.settings = settings

    def begin(self, visit: Visit) -> Local:
        start = super().begin(visit)
        return replace(start, carry={"teacher": start.weights})

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        network, y = self.task.network, batch["y"]
        logits, taught = network.logits(weights, batch["x"]), network.logits(carry["teacher"], batch["x"], False)
        distilled = not_true_divergence(logits, taught, y, self.settings.temperature)
        return masked_mean(cross_entropy(logits, y) + self.settings.beta * distilled, batch["mask"]), carry


def not_true_divergence(
    logits: torch.Tensor, taught: torch.Tensor, y: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Return each row's KL divergence from the teacher's logits `taught`, over all classes but its label `y`."""
    places = torch.arange(logits.shape[-1] - 1, device=y.device)
    others = places + (places >= y[:, None])
    student, teacher = ((scores.gather(-1, others) / temperature).log_softmax(-1) for scores in (logits, taught))
    return temperature**2 * divergence(teacher, student)
