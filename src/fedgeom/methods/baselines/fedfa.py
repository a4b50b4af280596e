"""FedFA (Zhou and Konukoglu, "FedFA: Federated Feature Augmentation", ICLR 2023).

During training, noise is added to the mean and standard deviation of each channel of the network's feature maps. The
noise is strongest in the channels whose statistics differ most between the sites.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.core.stage import Outcome, Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.learner import Local
from fedgeom.train.losses import cross_entropy, masked_mean
from fedgeom.train.vectors import scaled
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Share

_VARIANCE_FLOOR = 1e-6


class FedFA(Method):
    """The settings of FedFA, and its stages."""

    name = "fedfa"
    summary = "Perturbs each channel's mean and deviation, guided by how they vary between sites."
    paper = "Zhou and Konukoglu, ICLR 2023"
    basis = "official code"
    needs = "convolutional stages, or embeddings"

    chance: Share = Field(
        0.5, description="The probability that the features of a network stage are perturbed in a batch."
    )
    memory: Share = Field(0.99, description="The weight of the old running statistics in their moving average.")

    def check(self, task: Task) -> None:
        if not task.network.stage_widths:
            raise InputError(f"fedfa needs {self.needs}, and '{task.model.name}' has none. Choose another model.")

    def stages(self, task: Task) -> list[Stage]:
        return [JitteringRounds(task, self)]


class JitteringRounds(Rounds):
    """Rounds with perturbed channel statistics, which are shaped (2, channel): the means, then the deviations."""

    def __init__(self, task: Task, settings: FedFA) -> None:
        super().__init__(task)
        self.settings = settings
        self.uploads = {
            **self.uploads,
            "statistics": Upload("sum", "running channel statistics, and their squares"),
            "sites": Upload("sum", "that it took part"),
        }

    @cached_property
    def _widths(self) -> dict[str, int]:
        return {str(place): width for place, width in enumerate(self.task.network.stage_widths)}

    def start(self, state: State, key: Key) -> Record:
        running = {stage: torch.tensor([[0.0], [1.0]]).repeat(1, width) for stage, width in self._widths.items()}
        return super().start(state, key) | {"running": running, "gamma": map_leaves(torch.ones_like, running)}

    def update(self, record: Record, number: int, means: Record) -> Record:
        """Pool the statistics. The replies count the sites, because some of the cohort may have been absent."""
        sites, totals = round(means["sites"] * means["share"]), scaled(means["statistics"], means["share"])
        running = {stage: (total[0] / sites).float() for stage, total in totals.items()}
        spreads = {stage: (sums[1] - sums[0].square() / sites) / max(1, sites - 1) for stage, sums in totals.items()}
        return {"weights": means["weights"], "running": running, "gamma": map_leaves(emphasis, spreads)}

    def begin(self, visit: Visit) -> Local:
        return replace(super().begin(visit), carry={name: visit.message[name] for name in ("running", "gamma")})

    def batches(self, visit: Visit, start: Local) -> Tensors:
        batches, key = super().batches(visit, start), visit.key.child("jitter")
        steps, rows = batches["numbers"].shape
        fires = torch.from_numpy(key.rng().random((steps, 1, len(self._widths))) < self.settings.chance)
        noise = {
            f"noise {stage}": key.child(stage).normal(steps, rows, 2, width) for stage, width in self._widths.items()
        }
        return batches | noise | {"fires": fires}

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        network, running = self.task.network, dict(carry["running"])

        def tap(place: int, x: torch.Tensor) -> torch.Tensor:
            stage, fires = str(place), batch["fires"][0, place]
            changed, seen = jitter(x.float(), batch[f"noise {stage}"], carry["gamma"][stage], batch["mask"])
            running[stage] = running[stage] + fires * (1 - self.settings.memory) * (seen - running[stage])
            return torch.where(fires, changed.to(x.dtype), x)

        logits = network.classify(weights, network.tapped_features(weights, batch["x"], tap))
        return masked_mean(cross_entropy(logits, batch["y"]), batch["mask"]), carry | {"running": running}

    def end(self, visit: Visit, trained: Local) -> Outcome:
        """Every site counts the same in the statistics."""
        reply, memory = super().end(visit, trained)
        powers = map_leaves(lambda x: torch.stack([x.double(), x.double().square()]), trained.carry["running"])
        return Outcome(reply | {"statistics": powers, "sites": 1}, memory)


def jitter(x: torch.Tensor, noise: torch.Tensor, gamma: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Return the perturbed feature maps, and the batch's mean statistics, shaped (2, channel).

    `x` is shaped (row, channel, ...), so an embedding counts as a map of one pixel. `noise` is standard normal.
    """
    maps = x.reshape(*x.shape[:2], -1)
    has_extent = maps.shape[2] > 1
    deviation = (maps.var(2) + _VARIANCE_FLOOR).sqrt() if has_extent else torch.ones_like(maps[..., 0])
    statistics, real = torch.stack([maps.mean(2), deviation], dim=1), mask[:, None, None]
    usual = (statistics * real).sum(0) / mask.sum()
    spread = ((statistics - usual).square() * real).sum(0) / (mask.sum() - 1).clamp(min=1) + _VARIANCE_FLOOR
    drawn = (statistics + noise * ((1 + gamma) * spread).sqrt())[..., None]
    changed = drawn[:, 1] * (maps - statistics[:, 0, :, None]) / statistics[:, 1, :, None] + drawn[:, 0]
    return changed.reshape(x.shape), usual


def emphasis(spread: torch.Tensor) -> torch.Tensor:
    """Return γ, the weight of each channel's noise, from its variance between sites. Its mean over channels is 1."""
    weights = torch.where(spread > 1e-12, spread / (1 + spread), 0)
    mean = weights.mean(-1, keepdim=True)
    return torch.where(mean > 0, weights / mean, 1).float()
