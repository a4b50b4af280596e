"""FedRG's Stage I: federated SimCLR. It never looks at a label, so any method may start from it."""

from __future__ import annotations

from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Exchange, Findings, State, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.methods.stages.scaling import Scaling
from fedgeom.models.network import CLASSIFIER, linear_layer, through
from fedgeom.train import views
from fedgeom.train.learner import Local
from fedgeom.train.losses import nt_xent
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import torch

_WIDEST = 512
"""The projector is 8 and then 4 times as wide as the features, as in the paper, up to this many of them."""


class Pretraining(Rounds):
    """Rounds of SimCLR on the backbone and a projector, which is dropped after the last round."""

    name = "pretrain"
    keeps_on_device = True

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.length, self.rounds_before = task.pretraining_rounds, 0
        self.views = {"x": views.weak, "strong": views.strong}
        if not task.train.restart:
            raise InputError("Stage I trains one shared network. Set pixels.pretrain = 0, or train.restart = true.")

    def reusable_as(self) -> Record | None:
        if any(role.policy == "local" and name not in CLASSIFIER for name, role in self.task.network.roles.items()):
            return None  # Part of its result is then at the sites.
        is_constant = self.task.train.learning_rate_schedule == "constant"
        idle = {"learning_rate_schedule", "learning_rate_floor"} if is_constant else set()
        return {
            "rounds": self.length,
            "model": self.task.model.model_dump(exclude={"image_size"}),
            "train": self.task.train.model_dump(exclude={"rounds", "stack", *idle}),
            "pixels": self.task.pixels.model_dump(include={"flip", "shift", "cutout", "temperature"}),
        }

    def start(self, state: State, key: Key) -> Record:
        width = self.task.network.width
        hidden, outputs = (factor * min(width, _WIDEST) for factor in (8, 4))
        projector = {
            **linear_layer("projector.first", width, hidden, key),
            "projector.norm.weight": torch.ones(hidden),
            "projector.norm.bias": torch.zeros(hidden),
            **linear_layer("projector.second", hidden, outputs, key),
        }
        return {"weights": _backbone(super().start(state, key)["weights"]) | projector}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        exchange = super().plan(state, number, key)
        return exchange and replace(exchange, scored=False)

    def apply(self, state: State, number: int, replies: Record) -> Record:
        record = super().apply(state, number, replies)
        return {"weights": _backbone(record["weights"])} if number + 1 == self.length else record

    def model(self, state: State) -> Tensors:
        return _backbone(super().model(state))

    def findings(self, state: State) -> Findings:
        untrained = state[Scaling.name]["weights"]
        return Findings(representations={"untrained": untrained, "pretrained": untrained | self.model(state)})

    def begin(self, visit: Visit) -> Local:
        weights = {name: weight for name, weight in self.received(visit).items() if name not in CLASSIFIER}
        return Local(weights, rows={"x": visit.samples.x})

    def _progress(self, visit: Visit) -> float:
        return visit.number / self.length

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        """Send both views through as one batch, as the official code does, so that BatchNorm treats them alike."""
        both = torch.cat([batch[view] for view in self.views])
        first, second = _projected(weights, self.task.network.features(weights, both)).chunk(2)
        return nt_xent(first, second, self.task.pixels.temperature).mean(), carry


def _projected(weights: Tensors, features: torch.Tensor) -> torch.Tensor:
    """Apply the projector. It is only ever trained, so its BatchNorm needs no running statistics."""
    hidden = through("projector.first", weights, features)
    scale, shift = weights["projector.norm.weight"], weights["projector.norm.bias"]
    normalised = torch.nn.functional.batch_norm(hidden, None, None, scale, shift, training=True)
    return through("projector.second", weights, normalised.relu())


def _backbone(weights: Tensors) -> Tensors:
    return {name: weight for name, weight in weights.items() if name.startswith("backbone.")}
