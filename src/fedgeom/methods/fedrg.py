"""FedRG, Stage II: geometry picks out suspect labels, and a matrix at each site absorbs their errors.

On frozen embeddings there is no Stage I, as the encoder was itself trained without these labels.
"""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit, suggest
from fedgeom.core.settings import Count, NonNegative, Positive, Share
from fedgeom.core.stage import Findings, Judge, Outcome, Stage, State, Upload, Visit
from fedgeom.lazy import torch
from fedgeom.methods.base import Task
from fedgeom.methods.scaling import Scaling
from fedgeom.methods.sce import SCE, SCERounds
from fedgeom.stats import vmf
from fedgeom.stats.gmm import low_posterior
from fedgeom.train.learner import Local
from fedgeom.train.losses import forward_corrected, masked_mean


class FedRG(SCE):
    name = "fedrg"
    summary = "Finds suspect labels by the features' geometry, and learns each site's confusions."
    paper = "Wen et al., CVPR 2026"

    clusters: Count = Field(10, description="G. The paper takes 50 for CIFAR-100.")
    concentration: Positive = Field(5.0, description="Each cluster's κ at the start.")
    threshold: Share = Field(0.5, description="τ: the least posterior at which a label counts as clean.")
    sce_weight: NonNegative = Field(0.4, description="Weight of SCE, over all rows.")
    noise_weight: NonNegative = Field(1.0, description="Weight of the loss through T, over suspect rows.")
    schedule: Literal["batch", "visit"] = Field(
        "batch",
        description="Judge labels and update the mixture at each batch, as the official code does, "
        "or once a visit, as the paper's algorithm does.",
    )
    shared_transition: bool = Field(False, description="Average T over the sites: the paper's ablation.")

    def stages(self, task: Task) -> list[Stage]:
        return [Scaling(task), GeometryRounds(task, self)]


class GeometryRounds(SCERounds, Judge):
    settings: FedRG
    undecayed = frozenset({"transition"})

    def __init__(self, task: Task, settings: FedRG) -> None:
        super().__init__(task, settings)
        if settings.shared_transition:
            self.uploads = {**self.uploads, "transition": Upload("sum", "T, times the site's share")}

    def start(self, state: State, key: Key) -> Record:
        shared = {"transition": self._identity()} if self.settings.shared_transition else {}
        return super().start(state, key) | shared

    def findings(self, state: State) -> Findings:
        caution = "On frozen embeddings FedRG's flags are little better than chance. Audit with fedjoint."
        return Findings(warnings=[caution])

    def begin(self, visit: Visit) -> Local:
        start, mixture, rows = super().begin(visit), self._mixture(visit), self._rows(visit)
        source = visit.message if self.settings.shared_transition else self.memory(visit)
        weights = start.weights | {"transition": source.get("transition", self._identity())}
        if self.settings.schedule == "batch":
            return Local(weights, start.rows | rows, mixture)
        p_clean, mixture = self.examine(mixture, rows)
        return Local(weights, start.rows | {"p_clean": p_clean}, mixture)

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        p_clean, carry = (batch["p_clean"], carry) if "p_clean" in batch else self.examine(carry, batch)
        noisy = (p_clean < self.settings.threshold) * batch["mask"]
        logits, y = self.task.head.logits(weights, batch["x"]), batch["y"]
        robust = masked_mean(self.row_losses(logits, y), batch["mask"])
        absorbed = masked_mean(forward_corrected(logits, y, weights["transition"]), noisy)
        return self.settings.sce_weight * robust + self.settings.noise_weight * absorbed, carry

    def examine(self, mixture: Tensors, rows: Tensors) -> tuple[torch.Tensor, Tensors]:
        """Each row's posterior of being clean, and the mixture after learning from these rows."""
        z, y = rows["z"], rows["y"]
        mask = rows["mask"] if "mask" in rows else z.new_ones(len(z))
        r, median = torch.ones_like(mask), mixture["median"]
        if "second_z" in rows:
            r, median = vmf.reliability(z, rows["second_z"], mask, median)
        gamma = vmf.responsibilities(mixture, z, r) * mask[:, None]
        p_clean = low_posterior(1 - vmf.label_agreement(mixture, gamma, y), mask)
        clean = (p_clean >= self.settings.threshold) * mask
        return p_clean, vmf.updated(mixture, z, gamma, y, clean) | {"median": median}

    def project(self, weights: Tensors) -> Tensors:
        transition = weights["transition"].clamp(min=1e-6)
        return weights | {"transition": transition / transition.sum(-1, keepdim=True)}

    def end(self, visit: Visit, trained: Local) -> Outcome:
        head = dict(trained.weights)
        transition = head.pop("transition")
        reply, memory = super().end(visit, Local(head, trained.rows))
        if self.settings.shared_transition:
            reply["transition"] = transition * self.share(visit)
        return Outcome(reply, {**(memory or {}), "mixture": trained.carry, "transition": transition})

    def audit(self, visit: Visit) -> Audit:
        x, y = visit.samples.x, visit.samples.y
        p_clean = torch.ones(len(y))  # A site that was never chosen has no geometry to judge by.
        if self.memory(visit):
            p_clean, _ = self.examine(self._mixture(visit), self._rows(visit))
        flagged = p_clean < self.settings.threshold
        logits = self.task.head.logits(visit.message["model"], x)
        return Audit(1 - p_clean, flagged, suggest(logits, y, flagged), calibrated=False)

    def _rows(self, visit: Visit) -> Tensors:
        samples, centre = visit.samples, visit.handouts[Scaling.name]["centre"]
        rows = {"y": samples.y, "z": vmf.unit(samples.x - centre)}
        if samples.second_view is not None:
            rows["second_z"] = vmf.unit(samples.second_view - centre)
        return rows

    def _mixture(self, visit: Visit) -> Tensors:
        if kept := self.memory(visit):
            return kept["mixture"]
        directions = visit.key.child("directions").normal(self.settings.clusters, self.task.width)
        return vmf.initial_mixture(directions, len(self.task.classes), self.settings.concentration)

    def _identity(self) -> torch.Tensor:
        return torch.eye(len(self.task.classes))
