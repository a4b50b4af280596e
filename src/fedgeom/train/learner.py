"""What a method declares about its local training. `loop` runs it, so a method never writes a loop itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from fedgeom.core.record import Record, Tensors
from fedgeom.utils.lazy import torch


@dataclass(frozen=True)
class Local:
    """The state of one site's training, before or after the loop."""

    weights: Tensors
    """The whole model, and any other tensors that the optimizer is to train."""
    rows: Tensors
    """Columns with an entry for each sample, from which the batches are cut."""
    carry: Record = field(default_factory=dict)
    """Tensors that pass from batch to batch without a gradient."""
    log: Record = field(default_factory=dict)
    """After the loop, the mean `loss` of its batches and the number of `batches`."""


class Learner(ABC):
    """The slots of the loop, each a pure function written for one site.

    Many sites may be stacked by `torch.vmap`, and a step may be recorded as a CUDA graph. So shapes must
    be fixed: use masks, and neither `.item()`, boolean indexing nor a branch on a tensor. Whatever differs
    between visits must come in as a tensor. A learner that cannot comply sets `fixed_shapes` to False.
    """

    fixed_shapes = True
    """Whether the slots keep to the rules above. If not, sites train one at a time and no graph is recorded."""
    undecayed: frozenset[str] = frozenset()
    """The names of the weights that weight decay leaves alone."""
    rewritten: tuple[str, ...] = ()
    """Columns of the rows that training updates. `loss` returns the batch's new values in the carry, by name."""

    def trained(self, weights: Tensors) -> Tensors:
        """Return those of the weights that the optimizer moves."""
        return weights

    @abstractmethod
    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        """Return the batch's loss as a scalar, and the new carry. `batch["mask"]` is 0 for padding, and else 1."""

    def stacked_loss(self) -> Callable[[Tensors, Record, Tensors], tuple[torch.Tensor, Record]]:
        """Return `loss` as a function of many sites, whose tensors are stacked along a new first axis."""
        return torch.vmap(self.loss)

    def probe(self, gradients: Tensors, weights: Tensors) -> Tensors:
        """Return other weights at which to take the batch's gradients again, as SAM does. Those are then followed."""
        return weights

    def correct(self, gradients: Tensors, weights: Tensors, carry: Record) -> tuple[Tensors, Record]:
        """Return the gradients that the optimizer is to follow, and the new carry, as SCAFFOLD does."""
        return gradients, carry

    def project(self, weights: Tensors) -> Tensors:
        """Return the weights after a step, moved back into the set in which they are allowed to be."""
        return weights

    def overrides(self, slot: str) -> bool:
        """Return whether a subclass defines this slot. Running an idle one on a stack would cost as much as a step."""
        return getattr(type(self), slot) is not getattr(Learner, slot)
