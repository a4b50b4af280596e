"""Rounds of local training and averaging: the stage that most methods refine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.core.stage import Exchange, Outcome, Stage, State, Upload, Visit, own_tensors
from fedgeom.lazy import torch
from fedgeom.methods.base import Task
from fedgeom.methods.scaling import Scaling
from fedgeom.train.batches import each_step, shuffled_batches
from fedgeom.train.from_pixels import train_on_images
from fedgeom.train.learner import Learner, Local
from fedgeom.train.loop import PlainStepper, train, train_stacked
from fedgeom.train.losses import cross_entropy, masked_mean
from fedgeom.train.views import View, weak

PRETRAINING = "pretrain"
_STACK_BYTES = 2**29
"""Stacking copies the sites' rows and weights, so a large cohort is trained in several stacks."""


class Rounds(Stage, Learner):
    """FedAvg on cross-entropy. A subclass overrides the slots in which its method differs."""

    name = "train"

    def __init__(self, task: Task) -> None:
        self.task = task
        self.length = task.rounds
        self.views: Mapping[str, View] = {"x": weak}
        """From pixels: the columns of a batch that are random views of its images."""
        self.uploads = {
            "weights": Upload("sum", "trained weights, times the site's share"),
            "share": Upload("sum", "the site's weight in the average, by default its number of rows"),
        }

    # At the coordinator.

    def start(self, state: State, key: Key) -> Record:
        network = self.task.network
        if not self.task.from_pixels:
            return {"weights": network.initial_weights(key)}
        return {"weights": network.having("averaged", starting_weights(state))}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number == self.length:
            return None
        sites = self.task.sites
        count = max(1, int(self.task.train.fraction * len(sites) + 1e-9))
        chosen = key.child("cohort").rng().choice(len(sites), count, replace=False)
        label = self.task.pretraining_rounds + number + 1
        return Exchange([sites[place] for place in sorted(chosen)], self.broadcast(state), round=label)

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

    def received(self, visit: Visit) -> Tensors:
        """The whole model that the visit starts from, with its frozen tensors and the site's own."""
        network = self.task.network
        if self.task.train.restart:
            shared = visit.message["weights"]
        else:
            own_start = network.initial_weights(visit.key.child("weights"))
            shared = self.memory(visit).get("weights") or network.having("averaged", own_start)
        return visit.handouts.get(Scaling.name, {}).get("unshared", {}) | shared | own_tensors(visit.memory)

    def begin(self, visit: Visit) -> Local:
        return Local(self.received(visit), rows={"x": visit.samples.x, "y": visit.samples.y})

    def batches(self, visit: Visit) -> Tensors:
        return shuffled_batches(len(visit.samples), self.task.train, visit.key.child("batches"))

    def trained(self, weights: Tensors) -> Tensors:
        return self.task.network.trained(weights)

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        logits = self.task.network.logits(weights, batch["x"])
        return masked_mean(self.row_losses(logits, batch["y"]), batch["mask"]), carry

    def row_losses(self, logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return cross_entropy(logits, y)

    def end(self, visit: Visit, trained: Local) -> Outcome:
        network, share = self.task.network, self.share(visit)
        shared = network.having("averaged", trained.weights)
        memory = {} if self.task.train.restart else {"weights": shared}
        if own := network.having("local", trained.weights):
            memory["own"] = own
        return Outcome({"weights": map_leaves(lambda weight: weight * share, shared), "share": share}, memory or None)

    def share(self, visit: Visit) -> int:
        return {"samples": len(visit.samples), "real": visit.samples.real, "uniform": 1}[self.task.train.weighting]

    def memory(self, visit: Visit) -> Record:
        return visit.memory.get(self.name, {})

    # The slots above, put through the loop.

    def site_step(self, visit: Visit) -> Outcome:
        task, start, batches = self.task, self.begin(visit), self.batches(visit)
        if task.from_pixels:
            trained = train_on_images(
                self, task.train, start, batches, self.views, task.pixels, task.hardware, visit.key
            )
        else:
            stepper = PlainStepper(self, task.train, start.weights, start.carry)
            trained = train(self, stepper, start.rows, each_step(batches))
        return self.end(visit, trained)

    def stacked_steps(self, visits: Iterable[Visit]) -> Iterator[Outcome]:
        if self.task.from_pixels or not self.fixed_shapes:
            yield from super().stacked_steps(visits)
            return
        for stack in _stacks((visit, self.begin(visit)) for visit in visits):
            own_visits, starts = zip(*stack, strict=True)
            trained = train_stacked(self, self.task.train, starts, [*map(self.batches, own_visits)])
            yield from map(self.end, own_visits, trained)


def starting_weights(state: State) -> Tensors:
    """From pixels: the network as the preparation left it."""
    return state[Scaling.name]["weights"] | state.get(PRETRAINING, {}).get("weights", {})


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
