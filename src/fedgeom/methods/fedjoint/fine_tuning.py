"""fedjoint's last stage from pixels: training the whole network on the corrected labels."""

from __future__ import annotations

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import State, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.fedjoint.fit import JointFit
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.stats.constants import FEDJOINT
from fedgeom.train.learner import Local
from fedgeom.train.vectors import clipped
from fedgeom.utils.lazy import torch


class FineTuning(Rounds):
    """FedAvg from the fitted head, on each row's posterior over its true class.

    Skewed sites would undo the fit in their first round. So the running statistics stay as they are, the
    logits are shifted from the pooled class shares to the site's, and long gradients are clipped.
    """

    keeps_on_device = True

    def __init__(self, task: Task, fit: JointFit) -> None:
        super().__init__(task)
        self._fit = fit

    def start(self, state: State, key: Key) -> Record:
        fitted = self._fit.model(state)
        weights = super().start(state, key)["weights"]
        return {
            "weights": {name: fitted.get(name, tensor) for name, tensor in weights.items()},
            "brief": self._fit.brief(state),
        }

    def begin(self, visit: Visit) -> Local:
        fit = self._fit.final_fit(visit, visit.message["brief"])
        posteriors = fit.posterior.T
        here, pooled = posteriors.sum(0) + 1, fit.noise.class_mass
        skew = (here / here.sum()).log() - (pooled / pooled.sum()).log()
        return Local(self.received(visit), {"x": visit.samples.inputs, "posteriors": posteriors}, {"skew": skew})

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        logits = self.task.network.logits(weights, batch["x"], training=False) + carry["skew"]
        return torch.nn.functional.cross_entropy(logits, batch["posteriors"]), carry

    def correct(self, gradients: Tensors, weights: Tensors, carry: Record) -> tuple[Tensors, Record]:
        return clipped(gradients, FEDJOINT.gradient_clip), carry
