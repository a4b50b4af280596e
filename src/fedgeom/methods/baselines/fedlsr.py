"""FedLSR (Jiang et al., "Towards Federated Learning against Noisy Labels via Local Self-Regularization", CIKM 2022).

The model predicts on two views of each row, and a sharpened mixture of the two predictions is fitted to the label. Two
more terms make the views agree and keep the predictions confident, which slows the memorising of wrong labels.
"""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, State, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.learner import Local
from fedgeom.train.losses import at_label, cross_entropy, divergence, entropy, masked_mean
from fedgeom.train.views import OfFirst, jittered, rotated, weak
from fedgeom.utils.lazy import np, torch
from fedgeom.utils.settings import NonNegative, Share

_DROPPED = 0.1
_JITTER = 0.1


class FedLSR(Method):
    """The settings of FedLSR, its stages and its loss."""

    name = "fedlsr"
    summary = "Self-regularisation over two views, with a bounded loss. It learns slowly at the usual rate."
    paper = "Jiang et al., CIKM 2022"
    basis = "official code"

    consistency_weight: NonNegative = Field(
        0.4, description="The final weight γ of the consistency loss between the two views."
    )
    entropy_weight: NonNegative = Field(0.6, description="The weight λ of the predictions' entropy.")
    ramp: Share = Field(0.2, description="The fraction of the rounds over which γ rises from 0 to its final value.")
    consistency: Literal["l1", "js"] = Field("l1", description="The distance between the views' predictions.")
    double_softmax: bool = Field(
        True, description="Apply softmax twice in two of the loss terms, as the official code does."
    )
    view: Literal["colour", "rotation"] = Field(
        "colour",
        description="The augmentation of the second view when training from pixels. Use `rotation` for digits.",
    )

    def passes(self, task: Task) -> float:
        return 2.2 * super().passes(task)

    def stages(self, task: Task) -> list[Stage]:
        return [SelfRegularisedRounds(task, self)]

    def losses(
        self, first: torch.Tensor, second: torch.Tensor, y: torch.Tensor, mix: torch.Tensor, ramp: torch.Tensor
    ) -> torch.Tensor:
        """Return each row's loss, from the logits of its two views. `mix` is the first view's share of the mixture."""
        squares = (mix * first.softmax(-1) + (1 - mix) * second.softmax(-1)).square()
        sharpened = squares / squares.sum(-1, keepdim=True)
        p, q = ((3 * logits).softmax(-1).clamp(min=1e-6) for logits in (first, second))
        if not self.double_softmax:
            fit, uncertainty = -at_label(sharpened, y).clamp(min=1e-30).log(), (entropy(first) + entropy(second)) / 2
        else:
            fit, uncertainty = cross_entropy(sharpened, y), entropy(p)
        if self.consistency == "l1":
            distance = (p - q).abs().mean(-1)
        else:
            middle = ((p + q) / 2).log()
            distance = (divergence(p.log(), middle) + divergence(q.log(), middle)) / (
                2 * p.shape[-1] if self.double_softmax else 2
            )
        return fit + self.consistency_weight * ramp * distance + self.entropy_weight * uncertainty


class SelfRegularisedRounds(Rounds):
    """Rounds on two views of each row."""

    def __init__(self, task: Task, settings: FedLSR) -> None:
        super().__init__(task)
        self.settings = settings
        self.views = {"x": weak, "second": OfFirst(jittered if settings.view == "colour" else rotated)}

    def broadcast(self, state: State, number: int) -> Record:
        span = self.settings.ramp * self.length
        return super().broadcast(state, number) | {"ramp": torch.tensor(min(1.0, number / span) if span else 1.0)}

    def begin(self, visit: Visit) -> Local:
        start, second = super().begin(visit), visit.samples.second_view
        rows = start.rows if second is None else start.rows | {"second": second}
        return Local(start.weights, rows, {"ramp": visit.message["ramp"]})

    def batches(self, visit: Visit, start: Local) -> Tensors:
        batches, key = super().batches(visit, start), visit.key.child("views")
        batches["mix"] = key.child("mix").uniform(0.5, len(batches["numbers"]), 1) + 0.5
        if not self.task.from_pixels and "second" not in start.rows:  # Dropout and noise make a second view.
            x = start.rows["x"][batches["numbers"]]
            kept = torch.from_numpy(key.child("dropped").rng().random(x.shape, np.float32) >= _DROPPED)
            noise = _JITTER * start.rows["x"].std(0, correction=0) * key.child("noise").normal(*x.shape)
            batches["second"] = x * kept / (1 - _DROPPED) + noise
        return batches

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        first, second = (self.task.network.logits(weights, batch[view]) for view in ("x", "second"))
        losses = self.settings.losses(first, second, batch["y"], batch["mix"], carry["ramp"])
        return masked_mean(losses, batch["mask"]), carry
