"""The gradients of a stack of linear heads, written out. Autograd and `torch.vmap` would cost as much as the products.

Logits are shaped (site, class, row), in which layout the products and the softmax are quickest.
"""

from __future__ import annotations

from collections.abc import Callable

from fedgeom.core.record import Tensors
from fedgeom.models.network import CLASSIFIER
from fedgeom.utils.lazy import torch


def linear_gradients(
    weights: Tensors, batch: Tensors, row_losses: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None
) -> tuple[Tensors, torch.Tensor]:
    """Return each site's gradients of its batch's mean loss, and that loss. None stands for cross-entropy."""
    weight, bias = (weights[name] for name in CLASSIFIER)
    x, y, mask = batch["x"], batch["y"], batch["mask"]
    logits = torch.baddbmm(bias[..., None], weight, x.mT)
    shares = mask / mask.sum(1, keepdim=True).clamp(min=1)
    if row_losses is None:
        log_p, labels, shares = logits.log_softmax(1), y[:, None], shares[:, None]
        losses = -(log_p.gather(1, labels) * shares).sum((1, 2))
        slopes = log_p.exp_().mul_(shares).scatter_add_(1, labels, -shares)
    else:
        with torch.enable_grad():
            by_row = logits.requires_grad_().transpose(0, 1).flatten(1).T
            losses = row_losses(by_row, y.flatten())
            if losses.numel() != y.numel():
                raise TypeError("`row_losses` must return one loss for each row, without taking their mean or sum.")
            losses = (losses.view_as(shares) * shares).sum(1)
            slopes = torch.autograd.grad(losses.sum(), logits)[0].contiguous()
    return dict(zip(CLASSIFIER, (slopes @ x, slopes.sum(2)), strict=True)), losses.detach()
