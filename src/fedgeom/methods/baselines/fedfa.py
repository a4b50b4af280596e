"""FedFA: each stage's channel statistics are jittered, most in the channels where the sites disagree."""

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
    name = "fedfa"
    summary = "Perturbs each channel's mean and deviation, guided by how they vary between sites."
    paper = "Zhou and Konukoglu, ICLR 2023"
    basis = "official code"
    needs = "convolutional stages, or embeddings"

    chance: Share = Field(0.5, description="That a stage is perturbed in a batch.")
    memory: Share = Field(0.99, description="Share of the old running statistics in the new.")

    def check(self, task: Task) -> None:
        if not task.network.stage_widths:
            raise InputError(f"fedfa needs {self.needs}, and '{task.model.name}' has none. Choose another model.")

    def stages(self, task: Task) -> list[Stage]:
        return [JitteringRounds(task, self)]


class JitteringRounds(Rounds):
    """Statistics are shaped (2, channel): the means, then the deviations."""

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
        """The sites are counted, as some of the cohort may have been absent."""
        sites, totals = round(means["sites"] * means["share"]), scaled(means["statistics"], means["share"])
        running = {stage: (total[0] / sites).float() for stage, total in totals.items()}
        spreads = {stage: (own[1] - own[0].square() / sites) / max(1, sites - 1) for stage, own in totals.items()}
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
        powers = map_leaves(lambda own: torch.stack([own.double(), own.double().square()]), trained.carry["running"])
        return Outcome(reply | {"statistics": powers, "sites": 1}, memory)


def jitter(x: torch.Tensor, noise: torch.Tensor, gamma: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The perturbed maps, and the batch's mean statistics. An embedding is a map of one pixel."""
    maps = x.reshape(*x.shape[:2], -1)
    has_extent = maps.shape[2] > 1
    deviation = (maps.var(2) + _VARIANCE_FLOOR).sqrt() if has_extent else torch.ones_like(maps[..., 0])
    own, real = torch.stack([maps.mean(2), deviation], dim=1), mask[:, None, None]
    usual = (own * real).sum(0) / mask.sum()
    spread = ((own - usual).square() * real).sum(0) / (mask.sum() - 1).clamp(min=1) + _VARIANCE_FLOOR
    drawn = (own + noise * ((1 + gamma) * spread).sqrt())[..., None]
    changed = drawn[:, 1] * (maps - own[:, 0, :, None]) / own[:, 1, :, None] + drawn[:, 0]
    return changed.reshape(x.shape), usual


def emphasis(spread: torch.Tensor) -> torch.Tensor:
    """γ, whose mean over the channels is 1, from their variances between sites."""
    weights = torch.where(spread > 1e-12, spread / (1 + spread), 0)
    mean = weights.mean(-1, keepdim=True)
    return torch.where(mean > 0, weights / mean, 1).float()
