"""MOON (Li et al., "Model-Contrastive Federated Learning", CVPR 2021).

A contrastive loss draws each row's features toward those that the global model gives it. The same loss pushes them away
from those of the site's previous model.
"""

from __future__ import annotations

from dataclasses import replace

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.learner import Local
from fedgeom.train.losses import cosine, cross_entropy, masked_mean
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import NonNegative, Positive


class MOON(Method):
    """The settings of MOON, and its stages."""

    name = "moon"
    summary = "Contrasts a site's features with the global model's and its own previous ones."
    paper = "Li, He and Song, CVPR 2021"
    basis = "official code"

    mu: NonNegative = Field(1.0, description="Weight of the contrastive loss.")
    temperature: Positive = Field(0.5, description="The temperature of the contrastive loss.")

    def passes(self, task: Task) -> float:
        return 1.7 * super().passes(task)

    def stages(self, task: Task) -> list[Stage]:
        return [ContrastiveRounds(task, self)]


class ContrastiveRounds(Rounds):
    """Rounds in which each site remembers its last model, and adds the contrastive loss."""

    def __init__(self, task: Task, settings: MOON) -> None:
        super().__init__(task)
        self.settings = settings

    def begin(self, visit: Visit) -> Local:
        start = super().begin(visit)
        previous = start.weights | self.memory(visit).get("previous", {})
        return replace(start, carry={"global": start.weights, "previous": previous})

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        network = self.task.network
        features = network.features(weights, batch["x"])
        logits = network.classify(weights, features)
        # Where the features cannot change, as under a linear head, the logits are compared.
        z, represent = (features, network.features) if network.learns_features else (logits, network.logits)
        near, far = (cosine(z, represent(carry[name], batch["x"], training=False)) for name in ("global", "previous"))
        losses = cross_entropy(logits, batch["y"]) + self.settings.mu * contrast(near, far, self.settings.temperature)
        return masked_mean(losses, batch["mask"]), carry

    def keep(self, visit: Visit, trained: Local) -> Record:
        frozen = self.task.network.having("frozen", trained.weights)
        return {"previous": {name: tensor for name, tensor in trained.weights.items() if name not in frozen}}


def contrast(near: torch.Tensor, far: torch.Tensor, temperature: float) -> torch.Tensor:
    """Return each row's contrastive loss, from its cosines to the global (`near`) and previous (`far`) features."""
    return torch.nn.functional.softplus((far - near) / temperature)
