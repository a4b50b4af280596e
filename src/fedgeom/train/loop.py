"""The one local training loop, for one site or for a stack of them. `Rounds` calls it with its own slots."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple, Protocol

from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.train.batches import cut_batch
from fedgeom.train.learner import Learner, Local, by_autograd
from fedgeom.train.optimizers import descend, initial_moments
from fedgeom.train.settings import TrainSettings
from fedgeom.train.stack import Stack
from fedgeom.utils.lazy import torch


class StepResult(NamedTuple):
    """What a step leaves besides the new weights and carry."""

    loss: torch.Tensor
    rewritten: Tensors
    """The batch's new values for the columns that the learner rewrites."""


class Stepper(Protocol):
    """Holds the weights, the carry and the optimizer's state while the loop runs."""

    weights: Tensors
    carry: Record

    def step(self, batch: Tensors) -> StepResult:
        """Train on one batch."""


class Loop:
    """One site's training on its `rows`, a step at a time, so that several sites can take turns."""

    def __init__(self, learner: Learner, stepper: Stepper, rows: Tensors) -> None:
        self._stepper, self._rows = stepper, rows
        # The spare last row, which the padding names, takes the padding's values.
        self._rewritten = {name: torch.cat([rows[name], rows[name][:1]]) for name in learner.rewritten}
        self._columns = rows | self._rewritten
        self._total_loss: torch.Tensor | float = 0.0
        self._steps = 0

    def step(self, step: Tensors) -> None:
        """Train on the rows that the step names."""
        loss, rewritten = self._stepper.step(cut_batch(self._columns, step))
        self._total_loss, self._steps = self._total_loss + loss, self._steps + 1
        for name, values in rewritten.items():
            self._rewritten[name][step["numbers"]] = values

    def result(self) -> Local:
        """Return the weights, rows and carry as they stand."""
        rows = self._rows | {name: column[:-1] for name, column in self._rewritten.items()}
        return Local(self._stepper.weights, rows, self._stepper.carry, _log(self._total_loss, self._steps))


def train(learner: Learner, stepper: Stepper, rows: Tensors, steps: Iterable[Tensors]) -> Local:
    """Make one site's `steps` on its `rows`, and return its trained weights, rewritten rows and carry."""
    loop = Loop(learner, stepper, rows)
    for step in steps:
        loop.step(step)
    return loop.result()


def train_stacked(
    learner: Learner, settings: TrainSettings, sites: Sequence[Local], batches: Sequence[Tensors]
) -> list[Local]:
    """Train many sites as one computation, and return their results in the order given.

    The stack is ordered longest first, so that a site which has made its last step drops off the end.
    """
    steps = [len(site["numbers"]) for site in batches]
    active = sorted(range(len(sites)), key=lambda site: -steps[site])
    stack = Stack([sites[site].rows for site in active], [batches[site] for site in active], learner.rewritten)
    starts = ({"weights": sites[site].weights, "carry": sites[site].carry} for site in active)
    stepper = PlainStepper(learner, settings, **map_leaves(lambda *parts: torch.stack(parts), *starts), stacked=True)

    trained, losses = list(sites), torch.zeros(len(sites))
    for number in range(max(steps) + 1):
        remaining = sum(steps[site] > number for site in active)
        for place, (weights, carry) in enumerate(stepper.release(len(active) - remaining), remaining):
            rows = sites[active[place]].rows | stack.rewritten_rows(place)
            trained[active[place]] = Local(weights, rows, carry, _log(losses[place], number))
        if active := active[:remaining]:
            result = stepper.step(stack.batch(number, remaining))
            losses[:remaining].add_(result.loss.flatten())
            stack.rewrite(number, result.rewritten)
    return trained


def _log(total_loss: torch.Tensor | float, steps: int) -> Record:
    return {"loss": float(total_loss) / steps, "batches": steps} if steps else {}


class PlainStepper:
    """A stepper that makes new tensors at each step. It is the reference for every faster path."""

    def __init__(
        self, learner: Learner, settings: TrainSettings, weights: Tensors, carry: Record, stacked: bool = False
    ) -> None:
        """With `stacked`, the first axis of every tensor runs over sites."""
        self._learner, self._settings, self._stacked = learner, settings, stacked
        trained = learner.trained(weights)
        # Running statistics are updated in place, and those that came in belong to a message.
        self.weights = {name: weight if name in trained else weight.clone() for name, weight in weights.items()}
        self.carry = carry
        self._moments = map_leaves(partial(initial_moments, settings), trained)
        self._count = 0

    def step(self, batch: Tensors) -> StepResult:
        learner, settings, weights = self._learner, self._settings, dict(self.weights)
        gradients, self.carry, result = batch_gradients(learner, weights, self.carry, batch, self._stacked)
        self._count += 1
        for name, gradient in gradients.items():  # Elementwise, and so the same for a stack.
            weight, moments = weights[name], self._moments[name]
            if settings.weight_decay and name not in learner.undecayed:
                gradient = gradient.add(weight, alpha=settings.weight_decay)
            weights[name], self._moments[name] = descend(settings, weight, gradient, moments, self._count)
        if learner.overrides("project"):
            weights = (learner.for_stack(learner.project) if self._stacked else learner.project)(weights)
        self.weights = weights
        return result

    def release(self, count: int) -> list[tuple[Tensors, Record]]:
        """Remove the last sites of a stack, and return the weights and carry of each."""
        if not count:
            return []
        pickers = map(itemgetter, range(-count, 0))
        released = [(map_leaves(pick, self.weights), map_leaves(pick, self.carry)) for pick in pickers]
        held = (self.weights, self.carry, self._moments)
        self.weights, self.carry, self._moments = (map_leaves(itemgetter(slice(-count)), part) for part in held)
        return released


def batch_gradients(
    learner: Learner, weights: Tensors, carry: Record, batch: Tensors, stacked: bool = False
) -> tuple[Tensors, Record, StepResult]:
    """Return the gradients to follow on one batch, the new carry, and the batch's loss and rewritten columns."""
    differentiate = learner.stacked_gradients() if stacked else partial(by_autograd, learner, learner.loss)
    lift = learner.for_stack if stacked else lambda slot: slot
    gradients, carry_after, loss = differentiate(weights, carry, batch)
    if learner.overrides("probe"):  # On copies of the running statistics, so that a batch moves them once.
        copies = {name: weight.clone() for name, weight in weights.items() if name not in gradients}
        gradients, _, _ = differentiate(lift(learner.probe)(gradients, weights) | copies, carry, batch)
    carry = carry_after
    rewritten = {name: carry.pop(name) for name in learner.rewritten}
    if learner.overrides("correct"):
        gradients, carry = lift(learner.correct)(gradients, weights, carry)
    return gradients, carry, StepResult(loss, rewritten)
