"""FedNoRo (Wu et al., "FedNoRo: Towards Noise-Robust Federated Learning by Addressing Class Imbalance and Label Noise
Heterogeneity", IJCAI 2023).

After a warm-up, the sites are divided into clean and noisy ones by their mean loss on each label. A noisy site then
learns mostly from the global model's predictions, and counts for less in the average the further its model is from a
clean site's.
"""

from __future__ import annotations

import math

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, State, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.site_detection import (
    AdjustedRounds,
    DistanceAwareRounds,
    SiteDetection,
    adjusted_log_probabilities,
)
from fedgeom.train.learner import Local
from fedgeom.train.losses import at_label, divergence, masked_mean
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Share

_TEACHER_TEMPERATURE = 0.8


class FedNoRo(Method):
    """The settings of FedNoRo, and its stages."""

    name = "fednoro"
    summary = "Finds the noisy sites, distils the global model there, and trusts their updates less."
    paper = "Wu et al., IJCAI 2023"
    basis = "official code"
    needs = "some sites that are clean"

    warm_up: Share = Field(
        0.02, description="The fraction of the rounds before the sites are classified as clean or noisy."
    )
    distillation: Share = Field(
        0.8, description="The final weight of the distillation from the global model in a noisy site's loss."
    )
    ramp: Share = Field(
        0.078, description="The fraction of the rounds over which that weight rises. The default is 39 rounds in 500."
    )

    def stages(self, task: Task) -> list[Stage]:
        first, rest = task.divide_rounds(self.warm_up)
        warm_up = AdjustedRounds(task).lasting(first)
        return [warm_up, SiteDetection(task), TaughtRounds(task, self).lasting(rest, after=warm_up)]


class TaughtRounds(DistanceAwareRounds):
    """Rounds in which the noisy sites distil the global model, with a weight that rises over the first rounds."""

    def __init__(self, task: Task, settings: FedNoRo) -> None:
        super().__init__(task)
        self.settings = settings

    def broadcast(self, state: State, number: int) -> Record:
        span = self.settings.ramp * self.task.rounds
        left = 1 - min(1, number / span) if span else 0
        return super().broadcast(state, number) | {"taught": self.settings.distillation * math.exp(-5 * left**2)}

    def begin(self, visit: Visit) -> Local:
        start, taught = super().begin(visit), visit.message["taught"] * visit.message["noisy"] * ~visit.samples.certain
        return Local(start.weights, start.rows | {"taught": taught}, start.carry | {"teacher": start.weights})

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        network, x = self.task.network, batch["x"]
        adjusted = adjusted_log_probabilities(network.logits(weights, x), carry["shares"])
        teacher = (network.logits(carry["teacher"], x, training=False) / _TEACHER_TEMPERATURE).log_softmax(-1)
        taught = batch["taught"]
        losses = taught * divergence(teacher, adjusted) - (1 - taught) * at_label(adjusted, batch["y"])
        return masked_mean(losses, batch["mask"]), carry
