"""fedjoint's last stage from pixels: training the whole network on the corrected labels."""

from __future__ import annotations

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import State, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.fedjoint.fit import JointFit
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.learner import Local
from fedgeom.train.vectors import clipped
from fedgeom.utils.lazy import torch

_LONGEST_GRADIENT = 1.0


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

    def begin(self, visit: Visit) -> Local:
        fit = self._fit.final_fit(visit, visit.message["brief"])
        beliefs = fit.refit.belief.T
        own, everyones = beliefs.sum(0) + 1, fit.class_mass
        skew = (own / own.sum()).log() - (everyones / everyones.sum()).log()
        return Local(self.received(visit), {"x": visit.samples.inputs, "beliefs": beliefs}, {"skew": skew})

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        logits = self.task.network.logits(weights, batch["x"], training=False) + carry["skew"]
        return torch.nn.functional.cross_entropy(logits, batch["beliefs"]), carry

    def correct(self, gradients: Tensors, weights: Tensors, carry: Record) -> tuple[Tensors, Record]:
        return clipped(gradients, _LONGEST_GRADIENT), carry
