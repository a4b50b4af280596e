"""FedProto (Tan et al., "FedProto: Federated Prototype Learning across Heterogeneous Clients", AAAI 2022).

The sites pool the mean features of each class, which are called prototypes. A penalty draws each row's features toward
the prototype of its label.
"""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Outcome, Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.alone import Alone
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.stats import moments
from fedgeom.train.learner import Local
from fedgeom.train.losses import cross_entropy, masked_mean
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import NonNegative, Share


class FedProto(Method):
    """The settings of FedProto, and its stages."""

    name = "fedproto"
    summary = "Shares each class's mean features, and draws features toward them."
    paper = "Tan et al., AAAI 2022"
    basis = "official code"
    needs = "a hidden layer, or pixels"

    weight: NonNegative = Field(
        1.0, description="The weight λ of the mean squared distance between a feature and its class's prototype."
    )
    memory: Share = Field(
        0.9, description="The weight of the old prototype in the moving average. The original method uses 0."
    )
    by_count: bool = Field(
        True,
        description="Weight each site's class mean by its number of rows in the class. The original method does not.",
    )
    share_weights: bool = Field(
        True, description="Average the models' weights too. In the original method, each site keeps its own."
    )

    def cautions(self, task: Task) -> list[str]:
        return super().cautions(task) + task.idle_features("its penalty does nothing")

    def stages(self, task: Task) -> list[Stage]:
        return [(PrototypeRounds if self.share_weights else PrototypesAlone)(task, self)]


class PrototypeRounds(Rounds):
    """Rounds that pool the prototypes as well as the weights."""

    rewritten = ("features", "seen")

    def __init__(self, task: Task, settings: FedProto) -> None:
        super().__init__(task)
        self.settings = settings
        self.uploads = {**self.uploads, "classes": Upload("sum", "count and sum of each class's features")}

    def start(self, state: State, key: Key) -> Record:
        classes, width = len(self.task.classes), self.task.network.width
        return super().start(state, key) | {"prototypes": torch.zeros(classes, width), "known": torch.zeros(classes)}

    def update(self, record: Record, number: int, means: Record) -> Record:
        counts, sums = means["classes"]["counts"], means["classes"]["sums"]
        sent, kept = counts > 0, (self.settings.memory * record["known"])[:, None]
        moved = kept * record["prototypes"] + (1 - kept) * (sums / counts[:, None]).float()
        prototypes = torch.where(sent[:, None], moved, record["prototypes"])
        return super().update(record, number, means) | {
            "prototypes": prototypes,
            "known": record["known"].maximum(sent),
        }

    def begin(self, visit: Visit) -> Local:
        start, rows = super().begin(visit), len(visit.samples)
        unseen = {"features": torch.zeros(rows, self.task.network.width), "seen": torch.zeros(rows)}
        return Local(
            start.weights, start.rows | unseen, {name: visit.message[name] for name in ("prototypes", "known")}
        )

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        z, y = self.task.network.features(weights, batch["x"]), batch["y"]
        distances = (z - carry["prototypes"][y]).square().mean(-1) * carry["known"][y]
        losses = cross_entropy(self.task.network.classify(weights, z), y) + self.settings.weight * distances
        return masked_mean(losses, batch["mask"]), carry | {"features": z, "seen": batch["mask"]}

    def end(self, visit: Visit, trained: Local) -> Outcome:
        """Add the sums of the features from the last epoch. They are not weighted by the site's share."""
        seen = trained.rows["seen"] > 0
        totals = moments.class_sums(trained.rows["features"][seen], trained.rows["y"][seen], len(self.task.classes))
        if not self.settings.by_count:
            totals = {"counts": totals["counts"].clamp(max=1), "sums": moments.class_means(**totals)}
        reply, memory = super().end(visit, trained)
        return Outcome(reply | {"classes": totals}, memory)


class PrototypesAlone(PrototypeRounds, Alone):
    """The original form, in which the sites share prototypes and keep their weights to themselves."""
