"""FedMix (Yoon et al., "FedMix: Approximation of Mixup under Mean Augmented Federated Learning", ICLR 2021).

Every site shares the mean input and mean label of groups of its rows. Each site then trains on a first-order
approximation of Mixup between its own rows and those means.
"""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.core.stage import Outcome, Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.methods.stages.survey import Survey
from fedgeom.train.learner import Local
from fedgeom.train.losses import cross_entropy, masked_mean, one_hot
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Count


class FedMix(Method):
    """The settings of FedMix, and its stages."""

    name = "fedmix"
    summary = "Approximates Mixup with the mean inputs and labels of every site."
    paper = "Yoon et al., ICLR 2021"
    basis = "description"

    mix: Annotated[float, Field(ge=0, lt=1)] = Field(
        0.05, description="The mixing ratio λ. For CIFAR-100 it is usually 0.1."
    )
    group_rows: Count | None = Field(
        None, description="The number of rows averaged into each shared mean (M). The default is all of a site's rows."
    )
    min_rows: Count = Field(
        10, description="A site with fewer rows than this shares no mean, because the mean would nearly reveal them."
    )
    naive: bool = Field(
        False,
        description="Mix the means into the inputs directly (NaiveMix), instead of using the first-order "
        "approximation.",
    )

    def cautions(self, task: Task) -> list[str]:
        return super().cautions(task) + ["with group_rows = 1 every site gets all rows."] * (self.group_rows == 1)

    def passes(self, task: Task) -> float:
        return (1 if self.naive else 3) * super().passes(task)

    def stages(self, task: Task) -> list[Stage]:
        return [MeanPool(task, self), MixingRounds(task, self)]


class MeanPool(Survey):
    """Collects the means of every site's groups, and hands all of them to each site."""

    name = "pool"

    def __init__(self, task: Task, settings: FedMix) -> None:
        super().__init__(task)
        self.settings = settings
        self.uploads = {
            "means": Upload("each", "mean input and mean label of each group, which all sites receive", ragged=True)
        }

    def site_step(self, visit: Visit) -> Outcome:
        if len(visit.samples) < self.settings.min_rows:
            return Outcome({})
        x, labels = visit.samples.x, one_hot(visit.samples.y, len(self.task.classes))
        order = torch.from_numpy(visit.key.rng().permutation(len(x)))
        groups = order.tensor_split(max(1, len(x) // (self.settings.group_rows or len(x))))
        inputs = torch.stack([x[rows].mean(0, dtype=torch.float32) for rows in groups]).cpu()
        return Outcome({"means": {"x": inputs, "y": torch.stack([labels[rows].mean(0) for rows in groups])}})

    def fewest_rows(self, visit: Visit) -> int:
        return min(super().fewest_rows(visit), self.settings.group_rows or len(visit.samples))

    def apply(self, state: State, number: int, replies: Record) -> Record:
        if not replies:
            raise InputError(
                f"No site has {self.settings.min_rows} rows to share a mean of. Lower method.fedmix.min_rows."
            )
        return replies

    def handout(self, state: State, site: str) -> Record:
        return map_leaves(lambda *by_site: torch.cat(by_site), *state[self.name]["means"].values())


class MixingRounds(Rounds):
    """Rounds in which each batch is mixed with one of the shared means."""

    def __init__(self, task: Task, settings: FedMix) -> None:
        super().__init__(task)
        self.settings = settings

    def batches(self, visit: Visit, start: Local) -> Tensors:
        batches, pool = super().batches(visit, start), visit.handouts[MeanPool.name]
        drawn = visit.key.child("means").rng().integers(len(pool["y"]), size=(len(batches["numbers"]), 1))
        return batches | {"mean_x": pool["x"][drawn], "mean_y": pool["y"][drawn]}

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        mix, mask = self.settings.mix, batch["mask"]
        # Inputs shrink toward the mean colour. Embeddings are centred already.
        centre = weights["input.shift"] if self.task.from_pixels else 0
        x, toward = centre + (1 - mix) * (batch["x"] - centre), batch["mean_x"] - centre

        def local_loss(inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            logits = self.task.network.logits(weights, inputs)
            return (cross_entropy(logits, batch["y"]) * mask).sum(), logits

        if self.settings.naive:
            (local, logits), correction = local_loss(x + mix * toward), x.new_zeros(())
        elif self.task.from_pixels:  # `torch.func` forbids BatchNorm's updates, and a stack forbids this form.
            local, logits = local_loss(x.requires_grad_())
            correction = (torch.autograd.grad(local, x, create_graph=True)[0] * toward).sum()
        else:
            slopes, (local, logits) = torch.func.grad_and_value(local_loss, has_aux=True)(x)
            correction = (slopes * toward).sum()
        others = masked_mean(-(batch["mean_y"] * logits.log_softmax(-1)).sum(-1), mask)
        return (1 - mix) * (local + mix * correction) / mask.sum() + mix * others, carry
