"""What FedCorr and FedClean share: labels that a site changes for the rest of the run, and rows that it leaves out."""

from __future__ import annotations

from collections.abc import Callable

from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit, audit_of_edits
from fedgeom.core.stage import Judge, Outcome, Visit, with_stages
from fedgeom.methods.base import Task
from fedgeom.methods.stages.rounds import Rounds, size_of
from fedgeom.methods.stages.scoring import Scoring
from fedgeom.stats.gmm import low_posterior
from fedgeom.train.batches import shuffled_places
from fedgeom.train.learner import Local
from fedgeom.train.losses import masked_mean
from fedgeom.train.mixup import mixed, mixed_losses, mixup_draws
from fedgeom.utils.lazy import torch


class LabelEditor:
    """Marks a stage whose memory at a site may hold the entry `labels`, with new values for `kept_labels`."""


def kept_labels(visit: Visit) -> Tensors:
    """Return each row's label `y` and whether it is `active`, as the latest stage to edit them left them.

    A row whose label a reviewer has confirmed keeps that label, and is always active.
    """
    kept = {"y": visit.samples.y, "active": torch.ones(len(visit.samples), dtype=torch.bool)}
    for stage, memory in with_stages(visit.memory):
        kept |= memory.get("labels", {}) if isinstance(stage, LabelEditor) else {}
    certain = visit.samples.certain
    return {"y": torch.where(certain, visit.samples.y, kept["y"]), "active": kept["active"] | certain}


class EditedRounds(Rounds, Judge, LabelEditor):
    """Rounds of FedAvg on the active rows and their edited labels, with Mixup if its α is above 0."""

    def __init__(self, task: Task, mixup: float) -> None:
        super().__init__(task)
        self._mixup = mixup

    def begin(self, visit: Visit) -> Local:
        kept = kept_labels(visit)
        return Local(self.received(visit), {"x": visit.samples.x[kept["active"]], "y": kept["y"][kept["active"]]})

    def batches(self, visit: Visit, start: Local) -> Tensors:
        batches = super().batches(visit, start)
        return batches | mixup_draws(batches, self._mixup, visit.key.child("mixup"))

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        partners = shuffled_places(batch["lots"], batch["mask"])
        logits = self.task.network.logits(weights, mixed(batch, partners))
        return masked_mean(mixed_losses(logits, batch, partners), batch["mask"]), carry

    def share(self, visit: Visit, trained: Local) -> float:
        return size_of(visit, self.task) * len(trained.rows["y"]) / len(visit.samples)

    def fewest_rows(self, visit: Visit) -> int:
        """Count only the active rows. With none, the reply has a weight of 0 and reveals nothing."""
        return min(super().fewest_rows(visit), int(kept_labels(visit)["active"].sum()) or len(visit.samples))

    def audit(self, visit: Visit) -> Audit:
        y, kept = visit.samples.y, kept_labels(visit)
        posterior = self.task.network.scores(visit.message["model"], visit.samples.x).softmax(-1)
        return audit_of_edits(y, kept["y"], (kept["y"] != y) | ~kept["active"], posterior)


class Relabelling(Scoring, LabelEditor):
    """One exchange that sends the model, with which each site edits its labels. The sites reply with nothing."""

    def __init__(self, task: Task, name: str, edit: Callable[[Visit, torch.Tensor], Tensors]) -> None:
        """`edit` takes the visit and the rows' log-probabilities, and returns entries of `kept_labels`."""
        super().__init__(task)
        self.name, self._edit, self.uploads = name, edit, {}

    def site_step(self, visit: Visit) -> Outcome:
        return Outcome({}, {"labels": self._edit(visit, self.scores(visit).log_softmax(-1))})


def largest(values: torch.Tensor, among: torch.Tensor, share: float) -> torch.Tensor:
    """Return a mask of the rows with the largest values among the mask `among`: `share` of them, rounded down."""
    ranks = torch.where(among, values, -torch.inf).argsort(descending=True, stable=True).argsort()
    return ranks < int(share * int(among.sum()) + 1e-9)


def in_high_component(values: torch.Tensor, among: torch.Tensor) -> torch.Tensor:
    """Fit two Gaussians to the values in the mask `among`, and return a mask of the rows in the higher one.

    If there are fewer than two distinct values, no row is in it.
    """
    return among & (low_posterior(values, among.float()) < 0.5) if among.any() else among
