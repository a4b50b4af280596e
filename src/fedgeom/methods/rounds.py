"""Rounds of local training and averaging: the stage that most methods refine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.core.stage import Exchange, Outcome, Stage, State, Upload, Visit
from fedgeom.lazy import torch
from fedgeom.methods.base import Task
from fedgeom.train.batches import shuffled_batches
from fedgeom.train.learner import Learner, Local
from fedgeom.train.loop import train, train_stacked
from fedgeom.train.losses import cross_entropy, masked_mean

_STACK_BYTES = 2**29
"""Stacking copies the sites' rows and weights, so a large cohort is trained in several stacks."""


class Rounds(Stage, Learner):
    """FedAvg on cross-entropy. A subclass overrides the slots in which its method differs."""

    name = "train"

    def __init__(self, task: Task) -> None:
        self.task = task
        self.length = task.train.rounds
        self.uploads = {
            "weights": Upload("sum", "trained weights, times the site's share"),
            "share": Upload("sum", "the site's weight in the average, by default its number of rows"),
        }

    # At the coordinator.

    def start(self, state: State, key: Key) -> Record:
        return {"weights": self._initial_weights(key)}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number == self.length:
            return None
        sites = self.task.sites
        count = max(1, int(self.task.train.fraction * len(sites) + 1e-9))
        chosen = key.child("cohort").rng().choice(len(sites), count, replace=False)
        return Exchange([sites[place] for place in sorted(chosen)], self.broadcast(state), round=number + 1)

    def broadcast(self, state: State) -> Record:
        record = state[self.name]
        return {name: value for name, value in record.items() if name != "weights" or self.task.train.restart}

    def apply(self, state: State, number: int, replies: Record) -> Record:
        """Every field but the share is a weighted sum, and becomes a weighted mean."""
        sums = {name: total for name, total in replies.items() if name != "share"}
        return map_leaves(lambda total: total / replies["share"], sums)

    def model(self, state: State) -> Tensors:
        return state[self.name]["weights"]

    # At a site.

    def begin(self, visit: Visit) -> Local:
        if self.task.train.restart:
            weights = visit.message["weights"]
        else:
            weights = self.memory(visit).get("weights") or self._initial_weights(visit.key.child("weights"))
        return Local(weights, rows={"x": visit.samples.x, "y": visit.samples.y})

    def batches(self, visit: Visit) -> Tensors:
        return shuffled_batches(len(visit.samples), self.task.train, visit.key.child("batches"))

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        logits = self.task.head.logits(weights, batch["x"])
        return masked_mean(self.row_losses(logits, batch["y"]), batch["mask"]), carry

    def row_losses(self, logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return cross_entropy(logits, y)

    def end(self, visit: Visit, trained: Local) -> Outcome:
        share = self.share(visit)
        reply = {"weights": map_leaves(lambda weight: weight * share, trained.weights), "share": share}
        return Outcome(reply, None if self.task.train.restart else {"weights": trained.weights})

    def share(self, visit: Visit) -> int:
        return {"samples": len(visit.samples), "real": visit.samples.real, "uniform": 1}[self.task.train.weighting]

    def memory(self, visit: Visit) -> Record:
        return visit.memory.get(self.name, {})

    # The slots above, put through the loop.

    def site_step(self, visit: Visit) -> Outcome:
        return self.end(visit, train(self, self.task.train, self.begin(visit), self.batches(visit)))

    def stacked_steps(self, visits: Iterable[Visit]) -> Iterator[Outcome]:
        if not self.stackable:
            yield from super().stacked_steps(visits)
            return
        for stack in _stacks((visit, self.begin(visit)) for visit in visits):
            own_visits, starts = zip(*stack, strict=True)
            trained = train_stacked(self, self.task.train, starts, [*map(self.batches, own_visits)])
            yield from map(self.end, own_visits, trained)

    def _initial_weights(self, key: Key) -> Tensors:
        return self.task.head.initial_weights(self.task.width, len(self.task.classes), key)


def _stacks(sites: Iterable[tuple[Visit, Local]]) -> Iterator[list[tuple[Visit, Local]]]:
    """Runs of sites that have the same columns, and together fit in `_STACK_BYTES`."""
    stack: list[tuple[Visit, Local]] = []
    used = 0
    for visit, start in sites:
        size = sum(tensor.nbytes for tensor in (*start.rows.values(), *start.weights.values()))
        if stack and (used + size > _STACK_BYTES or start.rows.keys() != stack[0][1].rows.keys()):
            yield stack
            stack, used = [], 0
        stack.append((visit, start))
        used += size
    if stack:
        yield stack
