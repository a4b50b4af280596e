"""FedClean (Jiang and Zhang, "FedClean: A General Robust Label Noise Correction for Federated Learning", ICML 2025).

Each site first trains a private, noise-robust model, and federated training starts on only the rows whose labels that
model confirms. The other rows are admitted in two corrections, which may change their labels.
"""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Exchange, Outcome, Stage, State, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.edited_labels import (
    EditedRounds,
    LabelEditor,
    Relabelling,
    in_high_component,
    kept_labels,
    largest,
)
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.batches import epoch_of_steps
from fedgeom.train.learner import Local
from fedgeom.train.losses import at_label, entropy, masked_mean, one_hot
from fedgeom.train.settings import TrainSettings
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Count, NonNegative, Share

_REMEMBERED = 15
_PRIOR_WEIGHT = 1.2
_ENTROPY_WEIGHT = 0.8


class FedClean(Method):
    """The settings of FedClean, its stages, and its rules for correcting labels."""

    name = "fedclean"
    summary = "Starts from the rows that each site's own robust model confirms, and corrects the rest in two steps."
    paper = "Jiang and Zhang, ICML 2025"
    basis = "description"

    first_rounds: Share = Field(0.2, description="The fraction of the rounds before the first label correction.")
    second_rounds: Share = Field(0.4, description="The fraction of the rounds between the two label corrections.")
    private_epochs: Count = Field(
        30,
        description="The epochs for which each site trains its private model, of which a third are warm-up. The "
        "default is our guess.",
    )
    first_relabelled: Share = Field(
        0.5,
        description="The fraction of the candidate rows relabelled in the first correction (σ₁). The default is "
        "our guess.",
    )
    second_relabelled: Share = Field(
        0.5,
        description="The fraction of the candidate rows relabelled in the second correction (σ₂). The default is "
        "our guess.",
    )
    confidence: Share = Field(
        0.5, description="The minimum predicted probability for the second correction (ε). The default is our guess."
    )
    mixup: NonNegative = Field(1.0, description="The α of Mixup.")
    supplement: bool = Field(
        False, description="Use the simpler version in FedRG's supplement, which selects the confident rows twice."
    )

    def passes(self, task: Task) -> float:
        return super().passes(task) + self.private_epochs * (not self.supplement)

    def stages(self, task: Task) -> list[Stage]:
        lengths, mixup = task.divide_rounds(self.first_rounds, self.second_rounds), self.mixup * (not self.supplement)
        first = EditedRounds(task, mixup).lasting(lengths[0])
        second = EditedRounds(task, mixup).lasting(lengths[1], after=first, name="second")
        third = EditedRounds(task, mixup).lasting(lengths[2], after=second, name="third")
        early, late = (self.filter, self.filter) if self.supplement else (self.first_correction, self.second_correction)
        stages = [
            first,
            Relabelling(task, "first correction", early),
            second,
            Relabelling(task, "second correction", late),
            third,
        ]
        return stages if self.supplement else [PrivateLearning(task, self.private_epochs), *stages]

    def first_correction(self, visit: Visit, log_p: torch.Tensor) -> Tensors:
        """Relabel and admit some of the rows for which the global and the private model name the same other class."""
        kept, inferred = kept_labels(visit), visit.memory[PrivateLearning.name]["inferred"]
        gain = gain_of(log_p, inferred, kept["y"])
        candidates = in_high_component(gain, ~kept["active"] & (log_p.argmax(1) == inferred))
        edited = largest(gain, candidates, self.first_relabelled)
        return {"y": torch.where(edited, inferred, kept["y"]), "active": kept["active"] | edited}

    def second_correction(self, visit: Visit, log_p: torch.Tensor) -> Tensors:
        """Admit the remaining rows that have a low loss, and relabel the confident ones among the highest losses."""
        kept, predicted = kept_labels(visit), log_p.argmax(1)
        losses, waiting = -at_label(log_p, kept["y"]), ~kept["active"]
        high = in_high_component(losses, waiting)
        admitted = waiting & (~high if high.any() else predicted == kept["y"])
        edited = largest(losses, high, self.second_relabelled) & (log_p.exp().amax(1) >= self.confidence)
        return {"y": torch.where(edited, predicted, kept["y"]), "active": kept["active"] | admitted | edited}

    def filter(self, visit: Visit, log_p: torch.Tensor) -> Tensors:
        """Keep the rows whose label the model predicts with confidence, as FedRG's supplement describes it."""
        y = visit.samples.y
        return {"active": (log_p.argmax(1) == y) & (at_label(log_p, y).exp() >= self.confidence)}


def gain_of(log_p: torch.Tensor, inferred: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Return how much lower each row's loss is with the inferred label than with the given one."""
    return at_label(log_p, inferred) - at_label(log_p, y)


class PrivateLearning(Rounds, LabelEditor):
    """Each site trains a model of its own by Joint Optimization (Tanaka et al., 2018), and sends nothing.

    After a warm-up, a row's target is the mean of its recent predictions.
    """

    name = "private"
    tolerates_absence = False
    rewritten = ("recent",)

    def __init__(self, task: Task, epochs: int) -> None:
        super().__init__(task)
        self.length, self.uploads = 1, {}
        self._settings = task.train.model_copy(update={"epochs": epochs})

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        return Exchange(self.task.sites, state[self.name]) if number == 0 else None

    def apply(self, state: State, number: int, replies: Record) -> Record:
        return state[self.name]

    def optimizer(self, visit: Visit) -> TrainSettings:
        return self._settings

    def begin(self, visit: Visit) -> Local:
        start, classes = super().begin(visit), len(self.task.classes)
        recent = torch.zeros(len(visit.samples), _REMEMBERED, classes)
        return Local(
            start.weights, start.rows | {"recent": recent}, {"prior": one_hot(visit.samples.y, classes).mean(0)}
        )

    def batches(self, visit: Visit, start: Local) -> Tensors:
        batches = super().batches(visit, start)
        return batches | {"warm": epoch_of_steps(batches, self._settings) >= max(1, self._settings.epochs // 3)}

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        logits, mask, recent = self.task.network.logits(weights, batch["x"]), batch["mask"], batch["recent"]
        p, remembered = logits.softmax(-1), torch.nn.functional.normalize(recent.sum(1), p=1, dim=-1)
        targets = torch.where(batch["warm"], remembered, one_hot(batch["y"], p.shape[-1]))
        fit = masked_mean(_ENTROPY_WEIGHT * entropy(logits) - (targets * logits.log_softmax(-1)).sum(-1), mask)
        balance = -(carry["prior"] * (mask @ p / mask.sum()).clamp(min=1e-12).log()).sum()
        return fit + _PRIOR_WEIGHT * balance, carry | {"recent": torch.cat([recent[:, 1:], p[:, None]], dim=1)}

    def end(self, visit: Visit, trained: Local) -> Outcome:
        inferred = self.task.network.scores(trained.weights, visit.samples.x).argmax(1)
        return Outcome({}, {"inferred": inferred, "labels": {"active": inferred == visit.samples.y}})
