"""The stages around fedjoint from pixels: frozen features before it, and training on its labels after it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from fedgeom.core.errors import InputError
from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Exchange, Outcome, Stage, State, Visit
from fedgeom.lazy import torch
from fedgeom.methods.base import Task
from fedgeom.methods.rounds import Rounds, starting_weights
from fedgeom.train.learner import Local
from fedgeom.train.vectors import clipped

if TYPE_CHECKING:
    from fedgeom.methods.fedjoint import JointFit

_LONGEST_GRADIENT = 1.0


class FrozenFeatures(Stage):
    """It makes no exchange: the network travels with each site's next message."""

    name = "features"
    length = 0

    def __init__(self, task: Task) -> None:
        self.task = task
        self.uploads = {}
        if any(role.policy == "local" for role in task.network.roles.values()):
            raise InputError("This method needs the same features at every site. Remove model.local.")

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        return None

    def apply(self, state: State, number: int, replies: Record) -> Record:
        raise NotImplementedError

    def site_step(self, visit: Visit) -> Outcome:
        raise NotImplementedError

    def handout(self, state: State, site: str) -> Record:
        return {"weights": starting_weights(state)}

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        return replace(samples, x=self.task.network.scan(handout["weights"], samples.x), images=samples.x)


class FineTuning(Rounds):
    """FedAvg from the fitted head, on each row's beliefs about its true class.

    Skewed sites would undo the fit in their first round. So the running statistics stay as they are, the
    logits are shifted from everyone's class shares to the site's, and long gradients are cut short.
    """

    def __init__(self, task: Task, fit: JointFit) -> None:
        super().__init__(task)
        self._fit = fit

    def start(self, state: State, key: Key) -> Record:
        fitted = self._fit.model(state)
        weights = super().start(state, key)["weights"]
        return {
            "weights": {name: fitted.get(name, own) for name, own in weights.items()},
            "brief": self._fit.brief(state),
        }

    def apply(self, state: State, number: int, replies: Record) -> Record:
        return state[self.name] | super().apply(state, number, replies)

    def begin(self, visit: Visit) -> Local:
        assert visit.samples.images is not None
        beliefs = self._fit.beliefs(visit, visit.message["brief"])
        own, everyones = beliefs.sum(0) + 1, visit.message["brief"]["class_mass"]
        skew = (own / own.sum()).log() - (everyones / everyones.sum()).log()
        rows = {"x": visit.samples.images, "beliefs": beliefs}
        return Local(self.received(visit), rows, {"skew": skew})

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        logits = self.task.network.logits(weights, batch["x"], training=False) + carry["skew"]
        return torch.nn.functional.cross_entropy(logits, batch["beliefs"]), carry

    def correct(self, gradients: Tensors, weights: Tensors, carry: Record) -> tuple[Tensors, Record]:
        return clipped(gradients, _LONGEST_GRADIENT), carry
