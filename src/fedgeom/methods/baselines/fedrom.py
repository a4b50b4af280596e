"""FedROM (Jiang et al., "Representation Optimal Matching for Federated Learning with Noisy Labels in Remote Sensing",
IEEE TMC 2025).

The sites train with symmetric cross-entropy. After a warm-up, a row that has a high loss or is far from every class
counts as unreliable, and its features are drawn toward the nearest class centre.
"""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit, suggest
from fedgeom.core.stage import Judge, Stage, State, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.baselines.sce import SCE, SCERounds
from fedgeom.stats.gmm import low_posterior
from fedgeom.stats.vmf import unit
from fedgeom.train.batches import opens_epoch
from fedgeom.train.learner import Local
from fedgeom.train.losses import cross_entropy, masked_mean, one_hot
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import NonNegative, Share


class FedROM(SCE):
    """The settings of FedROM, which include those of SCE, and its stages."""

    name = "fedrom"
    summary = "Symmetric cross-entropy, plus a loss that draws unreliable rows toward the nearest class centre."
    paper = "Jiang et al., IEEE TMC 2025"
    needs = "a hidden layer, or pixels"

    warm_up: Share = Field(0.1, description="The fraction of the rounds that use only symmetric cross-entropy.")
    weight: NonNegative = Field(
        0.5, description="The weight λ of the loss that draws unreliable rows toward the nearest centre."
    )

    def cautions(self, task: Task) -> list[str]:
        return super().cautions(task) + task.idle_features("it trains as sce does")

    def passes(self, task: Task) -> float:
        return (1.1 if task.from_pixels else 5) * super().passes(task)

    def stages(self, task: Task) -> list[Stage]:
        return [MatchingRounds(task, self)]


class MatchingRounds(SCERounds, Judge):
    """Rounds of SCE that also pull the unreliable rows' features to the class centres."""

    settings: FedROM

    def broadcast(self, state: State, number: int) -> Record:
        warm = number >= self.task.divide_rounds(self.settings.warm_up)[0]
        return super().broadcast(state, number) | {"pull": torch.tensor(self.settings.weight * warm)}

    def begin(self, visit: Visit) -> Local:
        start, carry = super().begin(visit), {"sums": self._no_sums(), "pull": visit.message["pull"]}
        return Local(start.weights, start.rows | {"certain": visit.samples.certain}, carry)

    def batches(self, visit: Visit, start: Local) -> Tensors:
        batches = super().batches(visit, start)
        return batches | {"goes_on": ~opens_epoch(batches, self.task.train)}

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        network, y, mask = self.task.network, batch["y"], batch["mask"]
        features = network.features(weights, batch["x"])
        logits = network.classify(weights, features)
        p_reliable, sums = reliability(features.detach(), logits.detach(), y, mask, carry["sums"] * batch["goes_on"])
        unreliable = ((p_reliable <= 0.5) & ~batch["certain"]) * mask * sums.any()
        pull = masked_mean(nearest_gap(features, sums), unreliable)
        return masked_mean(self.row_losses(logits, y), mask) + carry["pull"] * pull, carry | {"sums": sums}

    def audit(self, visit: Visit) -> Audit:
        network, model, y = self.task.network, visit.message["model"], visit.samples.y
        features = network.scan(model, visit.samples.x)
        logits = network.classify(model, features)
        p_reliable, _ = reliability(features, logits, y, torch.ones(len(y)), self._no_sums())
        return Audit(1 - p_reliable, p_reliable <= 0.5, suggest(logits, y, p_reliable <= 0.5), calibrated=False)

    def _no_sums(self) -> torch.Tensor:
        return torch.zeros(len(self.task.classes), self.task.network.width)


def reliability(
    features: torch.Tensor, logits: torch.Tensor, y: torch.Tensor, mask: torch.Tensor, sums: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's probability of being reliable, and the classes' sums of features with these rows added.

    That probability is the lesser of two posteriors: that the loss is low, and that a centre is near. `sums` is shaped
    (class, width), and only rows with a low loss are added to it.
    """
    p_fits = low_posterior(cross_entropy(logits, y), mask)
    sums = sums + (one_hot(y, len(sums)).T * (p_fits > 0.5) * mask) @ features
    p_near = low_posterior((2 * nearest_gap(features, sums)).clamp(min=0).sqrt(), mask)
    return torch.minimum(p_fits, p_near), sums


def nearest_gap(features: torch.Tensor, sums: torch.Tensor) -> torch.Tensor:
    """Return one minus each row's cosine to the nearest class centre, which points the way of that class's sum."""
    cosines = unit(features) @ unit(sums).T
    return 1 - torch.where(sums.any(-1), cosines, -1).amax(-1)
