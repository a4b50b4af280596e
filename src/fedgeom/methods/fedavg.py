"""FedAvg: each site trains from the global model, and the coordinator averages the results."""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.stage import Stage
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.losses import cross_entropy
from fedgeom.utils.lazy import torch


class FedAvg(Method):
    """The settings of FedAvg."""

    name = "fedavg"
    summary = "Local training on cross-entropy, then a weighted average."
    paper = "McMahan et al., AISTATS 2017"
    basis = "description"

    double_softmax: bool = Field(
        False,
        description="Apply softmax before the cross-entropy loss, which applies it again, as GGEUR's official "
        "code does.",
    )

    def cautions(self, task: Task) -> list[str]:
        return []  # Without restarts it is GGEUR's official baseline.

    def stages(self, task: Task) -> list[Stage]:
        return [DoubleSoftmaxRounds(task) if self.double_softmax else Rounds(task)]


class DoubleSoftmaxRounds(Rounds):
    """FedAvg with a softmax before the cross-entropy's own, as in GGEUR's official code."""

    keeps_on_device = True

    def row_losses(self, logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return cross_entropy(logits.softmax(-1), y)
