"""FedCLIP (Lu et al., "FedCLIP: Fast Generalization and Personalization for CLIP in Federated Learning", IEEE Data
Engineering Bulletin 2023).

CLIP's image and text encoders stay frozen. The sites train and average a small network that gates the coordinates of
the image embedding, with CLIP's contrastive loss.
"""

from __future__ import annotations

from typing import ClassVar

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.stages.class_texts import ClassTexts, ClipMethod, Prompts
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.models.clip_heads import Gated
from fedgeom.models.heads import Head
from fedgeom.train.learner import Local
from fedgeom.train.losses import masked_mean
from fedgeom.utils.lazy import torch


class FedCLIP(ClipMethod):
    """The settings of FedCLIP, and its stages."""

    name = "fedclip"
    summary = "Trains a small gate between CLIP's frozen image and text embeddings."
    paper = "Lu et al., IEEE Data Engineering Bulletin 2023"
    basis = "official code"
    train_defaults: ClassVar[Record] = {
        "optimizer": "adam",
        "learning_rate": 5e-5,
        "betas": [0.9, 0.98],
        "epsilon": 1e-6,
        "weight_decay": 0.2,
        "batch_size": 32,
        "weighting": "uniform",
    }

    prompts: Prompts = Field(
        ["a picture of a {}"],
        description="The text prompts, in which `{}` stands for the class name. The embeddings of several are "
        "averaged.",
    )

    def head(self, asked: Head) -> Head:
        return Gated()

    def stages(self, task: Task) -> list[Stage]:
        return [ClassTexts(task, self.prompts), GateRounds(task)]


class GateRounds(Rounds):
    """Rounds that train the gate with the contrastive loss."""

    def batches(self, visit: Visit, start: Local) -> Tensors:
        """Skip any batch of one row, because it has no negative pairs."""
        numbers = super().batches(visit, start)["numbers"]
        return {"numbers": numbers[(numbers >= 0).sum(1) > 1]}

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        """Each image must pick its own row's text from the batch's, and each text its image."""
        pairs, mask = self.task.network.logits(weights, batch["x"])[:, batch["y"]], batch["mask"]
        padding = (mask - 1) * 1e9
        losses = [-(logits + padding).log_softmax(-1).diagonal() for logits in (pairs, pairs.T)]
        return masked_mean(losses[0] + losses[1], mask) / 2, carry
