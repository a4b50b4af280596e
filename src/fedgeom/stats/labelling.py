"""How one site labels, and how likely its labels are: the mathematics of fedjoint.

Arrays are class-major, (..., class, row), since sums over a few classes are then quick.
`counts` is J[given label, true class], and `emission` is E[y, c] = P(this site, label y | class c).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from fedgeom.lazy import torch

INVERSE_TEMPERATURES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6, 8, 11, 16)
CLASS_PRIOR = 5
"""Imagined rows at each site, spread over the classes, so that no class is impossible anywhere."""

_TRANSITION_PRIOR = 10
_POOLED_ROWS = 30
"""How many rows' worth of say the other sites have in a site's temperature."""


def initial_counts(y: torch.Tensor, classes: int) -> torch.Tensor:
    """J if each row were of its label's class with belief 0.7, and otherwise like the site's other rows."""
    given = y.bincount(minlength=classes).float()
    return 0.7 * given.diag() + 0.3 * given.outer(given / len(y))


def class_mass(counts: torch.Tensor) -> torch.Tensor:
    return counts.sum(-2) + CLASS_PRIOR / counts.shape[-1]


def keep_rate(counts: torch.Tensor) -> torch.Tensor:
    return (counts.diagonal(dim1=-2, dim2=-1).sum(-1) / counts.sum((-2, -1))).clamp(0.05, 0.99)


def transition(counts: torch.Tensor) -> torch.Tensor:
    """T[y, c] = P(label y | class c) at this site, shrunk toward symmetric noise at the site's own rate."""
    classes = counts.shape[-1]
    keep = keep_rate(counts)[..., None, None]
    prior = torch.where(torch.eye(classes, dtype=torch.bool), keep, (1 - keep) / (classes - 1))
    return (counts + _TRANSITION_PRIOR * prior) / (counts.sum(-2, keepdim=True) + _TRANSITION_PRIOR)


def softmax(logits: torch.Tensor) -> torch.Tensor:
    # The floor keeps out subnormal numbers, on which a CPU is many times slower.
    weights = (logits - logits.amax(-2, keepdim=True)).clamp_(min=-50).exp_()
    return weights.div_(weights.sum(-2, keepdim=True))


@dataclass(frozen=True)
class Likelihood:
    """Of one site's labels, under one candidate."""

    counts: torch.Tensor
    share: torch.Tensor
    """s[c] = P(this site | class c)."""
    conditional: bool
    """Whether to disregard which site holds a row, as evidence of its class."""
    possible: torch.Tensor | None = None
    """1 for each class that a row can be. A review leaves only one."""

    @property
    def emission(self) -> torch.Tensor:
        return transition(self.counts) * self.share

    def of_rows(self, p: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """ℓ for each row, given its class probabilities."""
        joint = (p * self._emitted(y)).sum(-2).log()
        return joint - (self.share @ p).log() if self.conditional else joint

    def belief(self, p: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """Q: the posterior of each row's true class."""
        return _normalised(p * self._emitted(y))

    def logit_gradient(self, p: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """The gradient of −ℓ in the logits whose softmax is `p`."""
        expected = _normalised(p * self.share[:, None]) if self.conditional else p
        return expected - self.belief(p, y)

    def _emitted(self, y: torch.Tensor) -> torch.Tensor:
        emitted = self.emission.T.index_select(1, y)
        return emitted if self.possible is None else emitted * self.possible


@dataclass(frozen=True)
class Refit:
    likelihood: Likelihood
    belief: torch.Tensor
    tempered: torch.Tensor
    """The class probabilities at every temperature."""
    chosen: int


def refit(likelihood: Likelihood, logits: torch.Tensor, y: torch.Tensor, pooled: torch.Tensor) -> Refit:
    """Twice over: choose the site's temperature, and count its labels against the beliefs that follow.

    `logits` must come from heads that never saw these rows. `pooled` is ℓ per row over all sites.
    """
    tempered = softmax(torch.tensor(INVERSE_TEMPERATURES)[:, None, None] * logits)
    for _ in range(2):
        chosen = int((likelihood.of_rows(tempered, y).sum(-1) + _POOLED_ROWS * pooled).argmax())
        belief = likelihood.belief(tempered[chosen], y)
        counts = torch.zeros_like(likelihood.counts).index_add_(0, y, belief.T)
        likelihood = replace(likelihood, counts=counts)
    return Refit(likelihood, belief, tempered, chosen)


def _normalised(weights: torch.Tensor) -> torch.Tensor:
    return weights.div_(weights.sum(-2, keepdim=True))
