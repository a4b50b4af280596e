"""Symmetric cross-entropy: FedAvg with a loss that gives little weight to labels the model doubts."""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.stage import Stage
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.losses import symmetric_cross_entropy
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import NonNegative


class SCE(Method):
    """The settings of FedAvg on symmetric cross-entropy."""

    name = "sce"
    summary = "FedAvg on symmetric cross-entropy, which tolerates wrong labels."
    paper = "Wang et al., ICCV 2019"
    basis = "official code"

    alpha: NonNegative = Field(0.1, description="Weight of cross-entropy.")
    beta: NonNegative = Field(1.0, description="Weight of reverse cross-entropy.")

    def stages(self, task: Task) -> list[Stage]:
        return [SCERounds(task, self)]


class SCERounds(Rounds):
    """Rounds whose loss is α·CE + β·RCE."""

    keeps_on_device = True

    def __init__(self, task: Task, settings: SCE) -> None:
        super().__init__(task)
        self.settings = settings

    def row_losses(self, logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return symmetric_cross_entropy(logits, y, self.settings.alpha, self.settings.beta)
