"""What a method declares about local training. It never calls the loop itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from fedgeom.core.record import Record, Tensors
from fedgeom.utils.lazy import torch


@dataclass(frozen=True)
class Local:
    """One site's training, before or after the loop."""

    weights: Tensors
    rows: Tensors
    """Columns with an entry for each sample, from which the batches are cut."""
    carry: Record = field(default_factory=dict)
    """Tensors that pass from batch to batch without a gradient."""


class Learner(ABC):
    """The slots of the loop, each a pure function written for one site.

    Many sites may be stacked by `torch.vmap`, and a step may be recorded as a CUDA graph. So shapes must
    be fixed: use masks, and neither `.item()`, boolean indexing nor a branch on a tensor. Whatever differs
    between visits must come in as a tensor. A learner that cannot comply sets `fixed_shapes` to False.
    """

    fixed_shapes = True
    undecayed: frozenset[str] = frozenset()
    """The weights that weight decay leaves alone."""
    rewritten: tuple[str, ...] = ()
    """Columns of the rows. `loss` returns each one's new values for the batch among the carry."""

    def trained(self, weights: Tensors) -> Tensors:
        """Those of the weights that the optimizer moves."""
        return weights

    @abstractmethod
    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        """The batch's loss and the new carry. `batch["mask"]` is 0 for padding, and 1 otherwise."""

    def stacked_loss(self) -> Callable[[Tensors, Record, Tensors], tuple[torch.Tensor, Record]]:
        """`loss` for a stack of sites."""
        return torch.vmap(self.loss)

    def probe(self, gradients: Tensors, weights: Tensors) -> Tensors:
        """Other weights, at which the batch's gradients are taken again, to be followed in place of these."""
        return weights

    def correct(self, gradients: Tensors, weights: Tensors, carry: Record) -> tuple[Tensors, Record]:
        """The gradients that the optimizer is to follow, and the new carry."""
        return gradients, carry

    def project(self, weights: Tensors) -> Tensors:
        """Put the weights back where they are allowed to be, after a step."""
        return weights

    def fills(self, slot: str) -> bool:
        """Lifting a slot that does nothing over a stack would cost as much as a small head's whole step."""
        return getattr(type(self), slot) is not getattr(Learner, slot)
