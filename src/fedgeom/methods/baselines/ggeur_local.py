"""The local variant of GGEUR (Wen et al., "FedRG: Unleashing the Representation Geometry for Federated Learning with
Noisy Clients", CVPR 2026, supplement).

Each site finds the main directions along which each of its classes varies in feature space. It then trains on copies of
its features with noise along those directions, and shares no statistics.

Only the settings were published, so the procedure is our reconstruction.
"""

from __future__ import annotations

from dataclasses import replace

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.stats.moments import sampling_factor
from fedgeom.train.learner import Local
from fedgeom.train.losses import masked_mean
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Count, NonNegative


class LocalGGEUR(Method):
    """The settings of the local variant of GGEUR, and its stages."""

    name = "ggeur-local"
    summary = "Perturbs features along each class's main directions at the site."
    paper = "Wen et al., CVPR 2026, supplement"
    basis = "reconstruction"

    weight: NonNegative = Field(0.5, description="Weight of the loss on perturbed features.")
    copies: Count = Field(3, description="The number of perturbed copies of each feature.")
    directions: Count = Field(20, description="The number of eigenvectors kept for each class.")
    ridge: NonNegative = Field(1e-4, description="A constant added to every eigenvalue.")
    min_class_rows: Count = Field(20, description="A class with fewer rows at a site is not perturbed.")

    def check(self, task: Task) -> None:
        task.require_covariances(1, task.network.width, self.name)

    def stages(self, task: Task) -> list[Stage]:
        return [PerturbedRounds(task, self)]


class PerturbedRounds(Rounds):
    """Rounds that add a loss on the perturbed features."""

    def __init__(self, task: Task, settings: LocalGGEUR) -> None:
        super().__init__(task)
        self.settings = settings

    def begin(self, visit: Visit) -> Local:
        start, y = super().begin(visit), visit.samples.y
        features = self.task.network.scan(start.weights, visit.samples.x)
        eligible = y.bincount(minlength=len(self.task.classes)) >= self.settings.min_class_rows
        factors = torch.zeros(len(eligible), self.settings.directions, features.shape[1])
        for label in eligible.nonzero().flatten():
            covariance = torch.atleast_2d(features[y == label].double().T.cov(correction=0))
            strongest = sampling_factor(covariance, 0.5, self.settings.ridge)[: self.settings.directions]
            factors[label, : len(strongest)] = strongest
        return replace(start, rows=start.rows | {"eligible": eligible[y]}, carry={"factors": factors})

    def batches(self, visit: Visit, start: Local) -> Tensors:
        batches = super().batches(visit, start)
        shape = (*batches["numbers"].shape, self.settings.copies, self.settings.directions)
        return batches | {"noise": visit.key.child("noise").normal(*shape)}

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        network, y = self.task.network, batch["y"]
        features = network.features(weights, batch["x"])
        perturbed = features[:, None] + batch["noise"] @ carry["factors"][y]
        real = masked_mean(self.row_losses(network.classify(weights, features), y), batch["mask"])
        copies = self.row_losses(network.classify(weights, perturbed), y[:, None].expand(perturbed.shape[:2]))
        synthetic = masked_mean(copies.mean(1), batch["mask"] * batch["eligible"])
        return real + self.settings.weight * synthetic, carry
