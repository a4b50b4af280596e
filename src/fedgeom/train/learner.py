"""What a method declares about its local training. `loop` runs it, so a method never writes a loop itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.utils.lazy import torch

Loss: TypeAlias = "Callable[[Tensors, Record, Tensors], tuple[torch.Tensor, Record]]"
Differentiate: TypeAlias = "Callable[[Tensors, Record, Tensors], tuple[Tensors, Record, torch.Tensor]]"
"""From the weights, the carry and a batch to the gradients of the trained weights, the new carry and the loss."""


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
    """Whether the per-batch hooks keep their shapes fixed. If not, sites train one at a time, with no CUDA graph."""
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

    def for_stack(self, slot: Callable[..., Any]) -> Callable[..., Any]:
        """Return a slot as a function of many sites, whose tensors are stacked along a new first axis."""
        vectorised = torch.vmap(slot)

        def for_many_sites(*arguments: Any) -> Any:
            try:
                return vectorised(*arguments)
            except RuntimeError as error:
                if "vmap" in str(error):
                    error.add_note(f"To train without torch.vmap, set `fixed_shapes = False` in {type(self).__name__}.")
                raise

        return for_many_sites

    def stacked_gradients(self) -> Differentiate:
        """Return the function that differentiates `loss` for such a stack."""
        return partial(by_autograd, self, self.for_stack(self.loss))

    def probe(self, gradients: Tensors, weights: Tensors) -> Tensors:
        """Return perturbed weights at which to compute the batch's gradients again, as SAM does.

        The optimizer then follows those gradients instead of the first. By default there is no second pass.
        """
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


def by_autograd(
    learner: Learner, loss: Loss, weights: Tensors, carry: Record, batch: Tensors
) -> tuple[Tensors, Record, torch.Tensor]:
    """Return the gradients of `loss` for the weights that the learner trains, the new carry, and the loss."""
    tracked = {name: weight.detach().requires_grad_() for name, weight in learner.trained(weights).items()}
    with torch.enable_grad():
        if torch.is_tensor(returned := loss(weights | tracked, carry, batch)):
            raise TypeError(f"{type(learner).__name__}.loss must return a pair: the batch's loss, and the carry.")
        value, after = returned
        # Sites share no weights, so the gradient of the sum is each site's own.
        derivatives = torch.autograd.grad(value.sum(), list(tracked.values()), materialize_grads=True)
    return dict(zip(tracked, derivatives, strict=True)), map_leaves(torch.detach, after), value.detach()
