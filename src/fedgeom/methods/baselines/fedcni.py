"""FedCNI (Wu et al., "Learning Cautiously in Federated Learning with Noisy and Heterogeneous Clients", ICME 2023).

A label counts as wrong if the row's features are far from that label's prototype at the site. Such a row takes the
class of the nearest prototype once the posterior passes a threshold, which is lower for classes that are learnt slowly.
Mixup pairs rows only with clean ones.

Neither the paper's body nor any code was available, so every formula here is our reconstruction.
"""

from __future__ import annotations

from typing import NamedTuple

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit, suggest
from fedgeom.core.stage import Judge, Stage, State, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds, size_of
from fedgeom.stats.gmm import low_posterior
from fedgeom.stats.vmf import unit
from fedgeom.train.learner import Local
from fedgeom.train.losses import cosine, masked_mean, one_hot
from fedgeom.train.mixup import mixed, mixed_losses, mixup_draws
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import NonNegative, Share

_LEAST_CLASS_ROWS = 5
_TEMPERATURE = 0.1


class FedCNI(Method):
    """The settings of FedCNI, and its stages."""

    name = "fedcni"
    summary = "Detects wrong labels by class prototypes, relabels the easy ones, and mixes them with clean rows."
    paper = "Wu et al., ICME 2023"
    basis = "reconstruction"
    needs = "a hidden layer, or pixels"

    similarity_weight: NonNegative = Field(
        0.7, description="The weight of the loss that draws a feature toward its label's prototype."
    )
    threshold: Share = Field(0.5, description="A label counts as clean if its posterior of being clean is above this.")
    confidence: Share = Field(
        0.5,
        description="The confidence needed to relabel a row into the best-learnt class (τ). Other classes need less.",
    )
    mixup: NonNegative = Field(1.0, description="The α of Mixup.")
    warm_up: Share = Field(
        0.15, description="After this fraction of the rounds, sites are weighted by their numbers of clean rows."
    )

    def cautions(self, task: Task) -> list[str]:
        return super().cautions(task) + task.idle_features("its pull to prototypes does nothing")

    def passes(self, task: Task) -> float:
        return (2.3 if task.from_pixels else 6) * super().passes(task)

    def stages(self, task: Task) -> list[Stage]:
        return [CautiousRounds(task, self)]


class Detection(NamedTuple):
    """What the prototypes say about a site's labels."""

    p_clean: torch.Tensor
    """For each row, the probability that its label is right."""
    prototypes: torch.Tensor
    """Unit vectors shaped (class, width), with zeros for a class that has no clean row."""
    posterior: torch.Tensor
    """Shaped (row, class), over the classes that have a prototype at this site."""


class CautiousRounds(Rounds, Judge):
    """Rounds in which a site trains on its clean rows and on those that it can confidently relabel."""

    def __init__(self, task: Task, settings: FedCNI) -> None:
        super().__init__(task)
        self.settings = settings

    def broadcast(self, state: State, number: int) -> Record:
        return super().broadcast(state, number) | {
            "by_clean_rows": number >= round(self.settings.warm_up * self.length)
        }

    def detect(self, features: torch.Tensor, y: torch.Tensor) -> Detection:
        """Fit two Gaussians to each label's similarities to its mean, and make prototypes of the clean rows."""
        members = one_hot(y, len(self.task.classes)).T
        similarity = cosine(features, (members @ features)[y])
        members_fitted = members[members.sum(1) >= _LEAST_CLASS_ROWS]
        posteriors = low_posterior(-similarity.expand_as(members_fitted), members_fitted)
        p_clean = 1 - ((1 - posteriors) * members_fitted).sum(0)
        prototypes = unit((members * (p_clean > self.settings.threshold)) @ features)
        logits = torch.where(prototypes.any(1), unit(features) @ prototypes.T / _TEMPERATURE, -1e9)
        return Detection(p_clean, prototypes, logits.softmax(-1))

    def thresholds(self, posterior: torch.Tensor, y: torch.Tensor, before: torch.Tensor) -> torch.Tensor:
        """Return each class's threshold, which is lower the fewer of its rows were confidently predicted as it."""
        members, (confidence, guess) = one_hot(y, len(before)).T, posterior.max(1)
        learnt = members @ ((guess == y) & (confidence > before[y])).float() / members.sum(1).clamp(min=1)
        return self.settings.confidence * (learnt / learnt.max() if learnt.any() else torch.ones_like(learnt))

    def begin(self, visit: Visit) -> Local:
        weights, x, y = self.received(visit), visit.samples.x, visit.samples.y
        detection = self.detect(self.task.network.scan(weights, x), y)
        before = self.memory(visit).get("bars", torch.full((len(self.task.classes),), self.settings.confidence))
        thresholds, (confidence, guess) = self.thresholds(detection.posterior, y, before), detection.posterior.max(1)
        clean = (detection.p_clean > self.settings.threshold) | visit.samples.certain
        used = clean | (confidence > thresholds[guess])
        rows = {"x": x[used], "y": torch.where(clean, y, guess)[used], "clean": clean[used]}
        return Local(weights, rows, {"prototypes": detection.prototypes, "bars": thresholds})

    def batches(self, visit: Visit, start: Local) -> Tensors:
        batches = super().batches(visit, start)
        return batches | mixup_draws(batches, self.settings.mixup, visit.key.child("mixup"))

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        network, partners = self.task.network, clean_partners(batch)
        losses = mixed_losses(network.logits(weights, mixed(batch, partners)), batch, partners)
        distances = 1 - cosine(network.features(weights, batch["x"]), carry["prototypes"][batch["y"]])
        return masked_mean(losses + self.settings.similarity_weight * distances, batch["mask"]), carry

    def share(self, visit: Visit, trained: Local) -> float:
        clean = int(trained.rows["clean"].sum()) / len(visit.samples)
        return size_of(visit, self.task) * (clean if visit.message["by_clean_rows"] else 1)

    def fewest_rows(self, visit: Visit) -> int:
        return min(super().fewest_rows(visit), len(self.begin(visit).rows["y"]) or len(visit.samples))

    def keep(self, visit: Visit, trained: Local) -> Record:
        return {"bars": trained.carry["bars"]}

    def audit(self, visit: Visit) -> Audit:
        network, model, y = self.task.network, visit.message["model"], visit.samples.y
        features = network.scan(model, visit.samples.x)
        p_clean = self.detect(features, y).p_clean
        flagged = p_clean <= self.settings.threshold
        return Audit(1 - p_clean, flagged, suggest(network.classify(model, features), y, flagged), calibrated=False)


def clean_partners(batch: Tensors) -> torch.Tensor:
    """Return each row's partner for Mixup: the next clean row in the random order of `lots`.

    A relabelled row's partner must have the same class. A row with no possible partner is paired with itself.
    """
    clean, y, lots = batch["clean"], batch["y"], batch["lots"]
    allowed = (clean & (batch["mask"] > 0)) & (clean[:, None] | (y[:, None] == y))
    itself = torch.eye(len(y), dtype=torch.bool, device=y.device)
    return torch.where(itself, 3, torch.where(allowed, (lots - lots[:, None]) % 2, 4)).argmin(1)
