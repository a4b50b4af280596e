"""Rounds of local training and averaging. Most methods, and most users' own, are a subclass of `Rounds`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, groupby, islice, starmap
from typing import Any, Self

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, leaves, map_leaves, on_cpu
from fedgeom.core.stage import Exchange, Outcome, Stage, State, Upload, Visit, local_weights, merge, with_stages
from fedgeom.methods.base import Task
from fedgeom.methods.stages.linear_stack import linear_gradients
from fedgeom.models.heads import Linear
from fedgeom.train.batches import each_step, shuffled_batches
from fedgeom.train.from_pixels import ImageTrainer, SiteJob
from fedgeom.train.learner import Differentiate, Learner, Local
from fedgeom.train.loop import PlainStepper, train, train_stacked
from fedgeom.train.losses import cross_entropy, masked_mean
from fedgeom.train.settings import TrainSettings
from fedgeom.train.views import View, weak
from fedgeom.utils.lazy import torch

_LOCAL, _LAST_TRAINED = "own", "weights"
"""The stored keys of a site's personal tensors, and of its shared ones if it does not restart from the average."""
_ESCAPE = "~"

_STACK_BYTES = 2**29
"""A stack holds its sites' rows and weights all at once, so a large cohort is trained in several stacks."""


class Rounds(Stage, Learner):
    """Rounds of local training and averaging. As it stands, this is FedAvg with the cross-entropy loss.

    A subclass overrides only the hooks in which its method differs. A round calls them in this order:

    1. At the coordinator: `candidates`, `broadcast` and `private`.
    2. At each site: `begin`, `optimizer` and `batches`. Then for each batch `loss`, `probe`, `correct` and `project`.
       Then `end`, which calls `share`, `keep` and `report`.
    3. At the coordinator: `means` and `update`.

    The stage's record holds the shared `weights` and whatever a subclass adds in `start`. It is broadcast, except for
    the entry `server`, which is for state that stays with the coordinator.

    The four hooks that run for each batch are written for one site, but may be run for many at once by `torch.vmap`,
    or recorded as a CUDA graph. They must therefore keep their shapes fixed: use masks, and do not call `.item()`,
    index with booleans or branch on a tensor. If they cannot, set `fixed_shapes` to False.

    Attributes:
        task (Task): The task that the stage was built with.
    """

    name = "train"
    tolerates_absence = True
    fields_shaped_as_sent = ("weights",)
    keeps_on_device = True
    """Whether the weights stay on the GPU between rounds. It is not inherited, since a hook may expect the CPU."""
    _local_policies: tuple[str, ...] = ("local",)
    """The policies of the tensors that a site keeps as its personal model."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.keeps_on_device = vars(cls).get("keeps_on_device", False)

    def __init__(self, task: Task) -> None:
        self.task = task
        self.length = task.rounds
        self.rounds_before = task.pretraining_rounds
        """How many of the run's rounds come before this stage's first."""
        self.views: Mapping[str, View] = {"x": weak}
        """When training from pixels, the augmentation for each column of a batch that holds images."""
        self.uploads = {
            "weights": Upload("sum", "trained weights, times the site's share"),
            "share": Upload("sum", "the site's weight in the average, by default its number of rows"),
        }

    def lasting(self, length: int, after: Rounds | None = None, name: str | None = None) -> Self:
        """Make this one of a method's several stages of rounds, and return it.

        Args:
            length: Its number of rounds.
            after: The stage whose round numbers it continues.
            name: Its name, which must differ from those of the other stages.
        """
        self.length, self.name = length, name or self.name
        self.rounds_before = self.rounds_before if after is None else after.rounds_before + after.length
        return self

    # At the coordinator.

    def start(self, state: State, key: Key) -> Record:
        """Start from the weights that earlier stages trained, or else from new ones."""
        network = self.task.network
        return {"weights": network.having("averaged", latest_weights(state) or network.initial_weights(key))}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        """Draw the round's cohort from `candidates`, and send it `broadcast` and `private`."""
        if number == self.length:
            return None
        sites = self.candidates(state)
        chosen = key.child("cohort").rng().choice(len(sites), min(self.task.cohort_size, len(sites)), replace=False)
        cohort = [sites[place] for place in sorted(chosen)]
        return Exchange(
            cohort, self.broadcast(state, number), self.private(state, cohort), self.rounds_before + number + 1
        )

    def candidates(self, state: State) -> Sequence[str]:
        """Return the sites from which this round's cohort is drawn. By default they are all the sites."""
        return self.task.sites

    def broadcast(self, state: State, number: int) -> Record:
        """Return the message for every site in round `number`, counted from 0. By default it is the record."""
        withheld = ("server",) if self.task.train.restart else ("server", "weights")
        return {name: value for name, value in state[self.name].items() if name not in withheld}

    def private(self, state: State, cohort: Sequence[str]) -> Mapping[str, Record]:
        """Return additions to the message for single sites of the cohort, by site name."""
        return {}

    def apply(self, state: State, number: int, replies: Record) -> Record:
        """Return the record with the entries that `update` makes of the replies' `means`."""
        if not replies["share"]:  # No site had anything to train on.
            return state[self.name]
        return state[self.name] | self.update(state[self.name], number, self.means(replies))

    def means(self, replies: Record) -> Record:
        """Return the replies with each summed field divided by the total share, which makes it a weighted mean."""
        summed = [name for name in replies if name != "share" and self.uploads[name].combine == "sum"]
        return replies | {name: map_leaves(lambda total: total / replies["share"], replies[name]) for name in summed}

    def update(self, record: Record, number: int, means: Record) -> Record:
        """Return the entries of the record that change in this round, which is the coordinator's step.

        By default, each entry is replaced by the entry of `means` that has the same name.
        """
        return {name: mean for name, mean in means.items() if name in record}

    def model(self, state: State) -> Tensors:
        return state[self.name]["weights"]

    def weights_passed_on(self, state: State) -> Tensors:
        return state[self.name].get("weights", {})

    # At a site.

    def received(self, visit: Visit) -> Tensors:
        """Return the whole model that the visit starts from: the shared, frozen and personal tensors."""
        network = self.task.network
        if "weights" in visit.message:
            shared = visit.message["weights"]
        else:
            shared = last_trained(visit) or network.having(
                "averaged", network.initial_weights(visit.key.child("weights"))
            )
        return whole_model(visit, shared)

    def begin(self, visit: Visit) -> Local:
        """Return the weights, rows and carry that local training starts from. Each column of the rows is batched."""
        return Local(self.received(visit), rows={"x": visit.samples.x, "y": visit.samples.y})

    def optimizer(self, visit: Visit) -> TrainSettings:
        """Return the settings of this visit's local training. By default they are `[train]`, at the scheduled rate."""
        return self.task.train.scheduled(self._progress(visit))

    def _progress(self, visit: Visit) -> float:
        """Return the share of the learning rate's schedule that has passed. A method's stages share one schedule."""
        return (self.rounds_before - self.task.pretraining_rounds + visit.number) / self.task.rounds

    def batches(self, visit: Visit, start: Local) -> Tensors:
        """Return the batches of this visit, as a dictionary whose entry `numbers` has each step's row numbers.

        That entry is shaped (steps, batch size). Any tensors that you add, such as random draws, are passed to `loss`
        in the batch, one step at a time.
        """
        return shuffled_batches(len(start.rows["x"]), self.optimizer(visit), visit.key.child("batches"))

    def trained(self, weights: Tensors) -> Tensors:
        """Return the weights that the optimizer moves, which are neither frozen nor running statistics."""
        return self.task.network.trained(weights)

    def parameters(self, weights: Tensors) -> Tensors:
        """Return the weights that are trained and then averaged. Penalties and server steps concern these alone."""
        return self.trained(self.task.network.having("averaged", weights))

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        """Return the batch's loss as a scalar, and the new carry. By default the loss is the mean of `row_losses`.

        `batch` has each column of the rows that `begin` returned, such as `x` and `y`, and a `mask` that is 0 for
        padding and otherwise 1. `carry` holds any tensors that one batch passes to the next.
        """
        logits = self.task.network.logits(weights, batch["x"])
        return masked_mean(self.row_losses(logits, batch["y"]), batch["mask"]), carry

    def stacked_gradients(self) -> Differentiate:
        """Use the written-out gradients if the model is a linear head and the loss is the mean of `row_losses`."""
        if type(self).loss is not Rounds.loss or type(self.task.network) is not Linear:
            return super().stacked_gradients()
        row_losses = None if type(self).row_losses is Rounds.row_losses else self.row_losses

        def differentiate(weights: Tensors, carry: Record, batch: Tensors) -> tuple[Tensors, Record, torch.Tensor]:
            found, loss = linear_gradients(weights, batch, row_losses)
            trained = self.trained(weights).items()  # A method may freeze the bias, or add weights of its own.
            return {name: found[name] if name in found else 0 * weight for name, weight in trained}, dict(carry), loss

        return differentiate

    def row_losses(self, logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """Return a loss for each row, given logits shaped (rows, classes) and labels. It is the simplest hook."""
        return cross_entropy(logits, y)

    def end(self, visit: Visit, trained: Local) -> Outcome:
        """Return the site's reply, with each summed field multiplied by its share, and its new memory."""
        network, share = self.task.network, self.share(visit, trained)
        shared = network.having("averaged", trained.weights)
        kept = self.keep(visit, trained)
        memory = {name + _ESCAPE * self._collides(name): value for name, value in kept.items()}
        if not self.task.train.restart:
            memory[_LAST_TRAINED] = shared
        if local := merge(network.having(policy, trained.weights) for policy in self._local_policies):
            memory[_LOCAL] = local
        reply = {"weights": shared, **self.report(visit, trained)}
        if "share" in reply:
            raise TypeError("`report` cannot return the field 'share'. To change the site's weight, override `share`.")
        for name, value in reply.items():
            if name not in self.uploads or self.uploads[name].combine == "sum":
                reply[name] = map_leaves(lambda leaf: leaf * share, value)
        return Outcome(reply | {"share": share}, memory or None)

    def report(self, visit: Visit, trained: Local) -> Record:
        """Return what the site sends beside its weights. Each field must be declared in `uploads`."""
        return {}

    def keep(self, visit: Visit, trained: Local) -> Record:
        """Return what the site is to remember. `memory` returns it at the next visit."""
        return {}

    def share(self, visit: Visit, trained: Local) -> float:
        """Return the site's weight in the average. By default it follows `train.weighting`."""
        return size_of(visit, self.task)

    def memory(self, visit: Visit) -> Record:
        """Return what `keep` returned at this site's previous visit, or an empty record at its first."""
        stored = visit.memory.get(self.name, {})
        kept = {name: value for name, value in stored.items() if name not in self._reserved_keys}
        return {name.removesuffix(_ESCAPE) if self._collides(name) else name: value for name, value in kept.items()}

    # A site's memory holds the method's keys beside the framework's. A key of the method that collides is escaped.

    def local_weights_in(self, memory: Record) -> Tensors:
        return memory.get(_LOCAL, {}) if _LOCAL in self._reserved_keys else {}

    @cached_property
    def _reserved_keys(self) -> set[str]:
        has_local = any(role.policy in self._local_policies for role in self.task.network.roles.values())
        in_use = {_LAST_TRAINED: not self.task.train.restart, _LOCAL: has_local}
        return {name for name, used in in_use.items() if used}

    def _collides(self, name: str) -> bool:
        return isinstance(name, str) and name.rstrip(_ESCAPE) in self._reserved_keys

    # The slots above, put through the loop.

    def site_step(self, visit: Visit) -> Outcome:
        """Put one site through `begin`, the training loop and `end`."""
        if self.task.from_pixels:
            return next(self._steps_on_images([visit], weights_to="cpu"))
        start, settings = self.begin(visit), self.optimizer(visit)
        stepper = PlainStepper(self, settings, start.weights, start.carry)
        return self._ended(visit, train(self, stepper, start.rows, each_step(self.batches(visit, start))))

    def stacked_steps(self, visits: Iterable[Visit]) -> Iterator[Outcome]:
        """Train sites that have the same optimizer settings together: heads as one computation, networks in streams."""
        if not self.fixed_shapes or (self.task.from_pixels and type(self).site_step is not Rounds.site_step):
            return super().stacked_steps(visits)
        together = self._side_by_side if self.task.from_pixels else self._as_stacks
        return chain.from_iterable(starmap(together, groupby(visits, self.optimizer)))

    def _ended(self, visit: Visit, trained: Local) -> Outcome:
        visit.log.update(trained.log)
        return self.end(visit, trained)

    def _as_stacks(self, settings: TrainSettings, visits: Iterator[Visit]) -> Iterator[Outcome]:
        for stack in _stacks((visit, self.begin(visit)) for visit in visits):
            stacked, starts = zip(*stack, strict=True)
            batches = [*map(self.batches, stacked, starts)]
            yield from map(self._ended, stacked, train_stacked(self, settings, starts, batches))

    def _side_by_side(self, settings: TrainSettings, visits: Iterator[Visit]) -> Iterator[Outcome]:
        hardware = self.task.hardware
        at_once = hardware.sites_at_once(settings.batch_size * math.prod(self.task.shape[:2]))
        while group := list(islice(visits, at_once)):
            yield from self._steps_on_images(group, hardware.device if self.keeps_on_device else "cpu")

    def _steps_on_images(self, visits: Sequence[Visit], weights_to: str) -> Iterator[Outcome]:
        task, starts = self.task, zip(visits, map(self.begin, visits), strict=True)
        jobs = [SiteJob(start, self.batches(visit, start), visit.key) for visit, start in starts]
        trainer = ImageTrainer(self, self.optimizer(visits[0]), self.views, task.pixels, task.hardware)
        for reply, memory in map(self._ended, visits, trainer.train(jobs, weights_to)):
            yield Outcome(reply, memory and on_cpu(memory))


def size_of(visit: Visit, task: Task) -> int:
    """Return the site's weight in an ordinary average, as `train.weighting` defines it."""
    return {"samples": len(visit.samples), "real": visit.samples.real, "uniform": 1}[task.train.weighting]


def latest_weights(state: State) -> Tensors:
    """Return the weights as the coordinator's stages have trained them so far, which may be none."""
    return merge(stage.weights_passed_on(state) for stage, _ in with_stages(state))


def last_trained(visit: Visit) -> Tensors:
    """Return the shared tensors as this site last trained them. They are kept only if `train.restart` is false."""
    rounds = [(stage, memory) for stage, memory in with_stages(visit.memory) if isinstance(stage, Rounds)]
    return merge(memory.get(_LAST_TRAINED, {}) for stage, memory in rounds if not stage.task.train.restart)


def whole_model(visit: Visit, shared: Tensors) -> Tensors:
    """Complete the shared tensors with those that were handed out once, and with the site's personal ones."""
    fixed = merge(stage.fixed_weights_in(handout) for stage, handout in with_stages(visit.handouts))
    return fixed | shared | local_weights(visit.memory)


def _stacks(sites: Iterable[tuple[Visit, Local]]) -> Iterator[list[tuple[Visit, Local]]]:
    """Yield groups of consecutive sites that have the same columns, and together fit in `_STACK_BYTES`."""
    stack: list[tuple[Visit, Local]] = []
    used = 0
    for visit, start in sites:
        size = sum(
            tensor.nbytes
            for tensor in (*start.rows.values(), *start.weights.values(), *dict(leaves(start.carry)).values())
        )
        if stack and (used + size > _STACK_BYTES or start.rows.keys() != stack[0][1].rows.keys()):
            yield stack
            stack, used = [], 0
        stack.append((visit, start))
        used += size
    if stack:
        yield stack
