"""FedELC (Jiang et al., "Tackling Noisy Clients in Federated Learning with End-to-end Label Correction", CIKM 2024).

After a warm-up, the sites are divided into clean and noisy ones as in FedNoRo. At a noisy site each label becomes a
distribution over the classes, which gradient descent corrects along with the model.
"""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit, audit_of_edits
from fedgeom.core.stage import Judge, Stage, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.site_detection import (
    AdjustedRounds,
    DistanceAwareRounds,
    SiteDetection,
    adjusted_log_probabilities,
)
from fedgeom.train.learner import Local
from fedgeom.train.losses import at_label, divergence, entropy, masked_mean, one_hot
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import NonNegative, Positive, Share


class FedELC(Method):
    """The settings of FedELC, and its stages."""

    name = "fedelc"
    summary = "Finds the noisy sites, where each label is a distribution that training corrects."
    paper = "Jiang et al., CIKM 2024"
    basis = "official code"
    needs = "some sites that are clean, and about 5 local epochs"

    warm_up: Share = Field(
        0.04, description="The fraction of the rounds before the sites are classified as clean or noisy."
    )
    label_logit: Positive = Field(
        10.0, description="The initial logit of the given label in a row's learnable soft label (K)."
    )
    label_rate: NonNegative = Field(1000.0, description="The learning rate of the soft labels (η).")
    alpha: NonNegative = Field(
        0.5, description="The weight of the loss that keeps a soft label close to the given one."
    )
    beta: NonNegative = Field(0.2, description="Weight of the predictions' entropy.")

    def cautions(self, task: Task) -> list[str]:
        stuck = "with one local epoch its labels hardly ever change. It was tuned for train.epochs = 5."
        return super().cautions(task) + [stuck] * (task.train.epochs == 1)

    def stages(self, task: Task) -> list[Stage]:
        first, rest = task.divide_rounds(self.warm_up)
        warm_up = AdjustedRounds(task).lasting(first)
        return [warm_up, SiteDetection(task), CorrectingRounds(task, self).lasting(rest, after=warm_up)]


class CorrectingRounds(DistanceAwareRounds, Judge):
    """Rounds in which the noisy sites learn their labels.

    A row is seen once in an epoch, so updating its label at once is the same as updating all at the epoch's end.
    """

    rewritten = ("label_logits",)

    def __init__(self, task: Task, settings: FedELC) -> None:
        super().__init__(task)
        self.settings = settings

    def begin(self, visit: Visit) -> Local:
        start, doubted = super().begin(visit), ~visit.samples.certain & visit.message["noisy"]
        rows = {"label_logits": self._label_logits(visit), "doubted": doubted}
        return Local(start.weights, start.rows | rows, start.carry)

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        settings, classes, y = self.settings, len(self.task.classes), batch["y"]
        logits, log_d = self.task.network.logits(weights, batch["x"]), batch["label_logits"].log_softmax(-1)
        soft = (divergence(logits.log_softmax(-1), log_d) + settings.beta * entropy(logits)) / classes
        hard = -at_label(adjusted_log_probabilities(logits, carry["shares"]), y)
        losses = torch.where(batch["doubted"], soft - settings.alpha * at_label(log_d, y), hard)
        slope = (log_d.exp() - logits.softmax(-1)) / classes + settings.alpha * (log_d.exp() - one_hot(y, classes))
        # By the nominal size, so that a short last batch takes no longer steps.
        stepped = batch["label_logits"] - settings.label_rate * slope / self.task.train.batch_size
        return masked_mean(losses, batch["mask"]), carry | {"label_logits": stepped}

    def keep(self, visit: Visit, trained: Local) -> Record:
        if not visit.message["noisy"]:
            return {}
        predicted = self.task.network.scores(trained.weights, visit.samples.x).softmax(-1)
        return {"label_logits": self.settings.label_logit * (trained.rows["label_logits"].softmax(-1) + predicted) / 2}

    def audit(self, visit: Visit) -> Audit:
        y, corrected = visit.samples.y, self._label_logits(visit).argmax(1)
        posterior = self.task.network.scores(visit.message["model"], visit.samples.x).softmax(-1)
        return audit_of_edits(y, corrected, corrected != y, posterior)

    def _label_logits(self, visit: Visit) -> torch.Tensor:
        given = self.settings.label_logit * one_hot(visit.samples.y, len(self.task.classes))
        return self.memory(visit).get("label_logits", given)
