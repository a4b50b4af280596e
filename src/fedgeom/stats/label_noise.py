"""How one site labels, and how likely its labels are: the mathematics of fedjoint.

Arrays are class-major, (..., class, row), since sums over a few classes are then quick.
`counts` is J[given label, true class], and a transition is T[y, c] = P(label y | class c).
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

from fedgeom.utils.lazy import torch

INVERSE_TEMPERATURES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6, 8, 11, 16)
CLASS_PRIOR = 5
"""Imagined rows at each site, spread over the classes, so that no class is impossible anywhere."""

_KEEP_RANGE = (0.05, 0.997)
_ROWS_FOR_RATE = 200
"""How many rows' worth of say the other sites have in a site's rate of scattered errors."""
_ROWS_FOR_TEMPERATURE = 30
_IMAGINED_ERRORS = 5
_SMALLEST_EXPONENT = -50
"""Keeps out subnormal numbers, on which a CPU is many times slower."""
_BLOCK = 2**14
"""Entries of a block of rows, so that its intermediate results stay in the processor's cache."""


def initial_counts(given: torch.Tensor) -> torch.Tensor:
    """J if each row were of its label's class with belief 0.7, and otherwise like the other rows."""
    given = given.float()
    return 0.7 * given.diag() + 0.3 * given.outer(given / given.sum())


def class_mass(counts: torch.Tensor, sites: int = 1) -> torch.Tensor:
    return counts.sum(0) + sites * CLASS_PRIOR / len(counts)


@dataclass(frozen=True)
class Scattered:
    """Errors that fall on all other classes alike."""

    pooled: torch.Tensor
    """The counts of all sites."""

    def transition(self, counts: torch.Tensor) -> torch.Tensor:
        kept = counts.trace() + _ROWS_FOR_RATE * self.pooled.trace() / self.pooled.sum()
        keep = (kept / (counts.sum() + _ROWS_FOR_RATE)).clamp(*_KEEP_RANGE)
        return _with_errors(keep, torch.full_like(counts, 1 / (len(counts) - 1)))

    def without_own(self, by_row: torch.Tensor, counts: torch.Tensor, belief: torch.Tensor) -> torch.Tensor:
        return by_row  # One row has next to no say in one rate.


@dataclass(frozen=True)
class Confusions:
    """Errors that favour some pairs of classes: the site's own, shrunk toward those of the other sites."""

    elsewhere: torch.Tensor
    """The counts of the other sites."""

    @property
    def imagined_rows(self) -> float:
        """Of each class. With more classes a column has more to estimate, from as few rows."""
        return 6 * len(self.elsewhere) ** 0.5

    @cached_property
    def pattern(self) -> torch.Tensor:
        errors = self.elsewhere + _IMAGINED_ERRORS / (len(self.elsewhere) - 1)
        return normalised(errors.fill_diagonal_(0))

    def transition(self, counts: torch.Tensor) -> torch.Tensor:
        prior = _with_errors((counts.trace() / counts.sum()).clamp(*_KEEP_RANGE), self.pattern)
        return (counts + self.imagined_rows * prior) / (counts.sum(0) + self.imagined_rows)

    def without_own(self, by_row: torch.Tensor, counts: torch.Tensor, belief: torch.Tensor) -> torch.Tensor:
        """Each row's T[y, ·] as it would be had that row not been counted."""
        totals = counts.sum(0)[:, None] + self.imagined_rows
        return (by_row * totals - belief).clamp(min=1e-9) / (totals - belief)


@dataclass(frozen=True)
class Likelihood:
    """Of one site's labels, under one candidate."""

    y: torch.Tensor
    counts: torch.Tensor
    errors: Scattered | Confusions
    share: torch.Tensor
    """s[c] = P(this site | class c)."""
    conditional: bool
    """Whether to disregard which site holds a row, as evidence of its class."""
    possible: torch.Tensor | None = None
    """1 for each class that a row can be. A review leaves only one."""

    @cached_property
    def emitted(self) -> torch.Tensor:
        """P(this site, the row's label | class c), for each row."""
        return self._at_this_site(self._transition_by_row)

    def belief(self, p: torch.Tensor) -> torch.Tensor:
        """Q: the posterior of each row's true class."""
        return normalised(p * self.emitted)

    def forecast(self, p: torch.Tensor) -> torch.Tensor:
        """The same, had its label not been seen."""
        return normalised(p * self.share[:, None])

    def recounted(self, p: torch.Tensor) -> Likelihood:
        return replace(self, counts=torch.zeros_like(self.counts).index_add_(0, self.y, self.belief(p).T))

    def scores(self, p: torch.Tensor, counted: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The joint and the conditional Σℓ, with each row's `counted` belief taken out of the counts first."""
        emitted = self._at_this_site(self.errors.without_own(self._transition_by_row, self.counts, counted))
        joint = (p * emitted).sum(0).log().sum()
        return joint, joint - (self.share @ p).log().sum()

    def by_temperature(self, logits: torch.Tensor, priors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """At every temperature, Σℓ and the sum of the forecasts. `priors` has log class shares for each."""
        t, priors = torch.tensor(INVERSE_TEMPERATURES)[:, None, None], priors.softmax(1)[:, None]
        here = priors * self.share
        total, forecast = torch.zeros(len(t)), torch.zeros(len(t), len(logits), 1)
        for block, emitted in zip(blocks(logits - logits.amax(0)), blocks(self.emitted), strict=True):
            weights = (t * block).clamp_(min=_SMALLEST_EXPONENT).exp_()
            at_site = here @ weights
            forecast += weights @ at_site.reciprocal().mT
            evidence = at_site if self.conditional else priors @ weights
            total += (priors @ weights.mul_(emitted) / evidence).log().sum((1, 2))
        return total, here[:, 0] * forecast[..., 0]

    @cached_property
    def _transition_by_row(self) -> torch.Tensor:
        return self.errors.transition(self.counts).index_select(0, self.y).T.contiguous()

    def _at_this_site(self, by_row: torch.Tensor) -> torch.Tensor:
        emitted = by_row * self.share[:, None]
        return emitted if self.possible is None else emitted * self.possible


@dataclass(frozen=True)
class Refit:
    likelihood: Likelihood
    p: torch.Tensor
    """The class probabilities at the chosen temperature."""
    belief: torch.Tensor
    inverse_temperature: float
    by_temperature: torch.Tensor
    forecasts: torch.Tensor


def refit(
    likelihood: Likelihood, logits: torch.Tensor, priors: torch.Tensor, pooled: torch.Tensor, least: float
) -> Refit:
    """Choose the site's inverse temperature, from `least` up, and twice count its labels against the beliefs.

    `logits` must come from heads that never saw these rows. `pooled` is ℓ per row over all sites.
    """
    by_temperature, forecasts = likelihood.by_temperature(logits, priors)
    first = bisect_left(INVERSE_TEMPERATURES[:-1], least)
    chosen = first + int((by_temperature + _ROWS_FOR_TEMPERATURE * pooled)[first:].argmax())
    t = INVERSE_TEMPERATURES[chosen]
    p = softmax(t * logits + priors[chosen, :, None])
    once = likelihood.recounted(p)
    return Refit(once.recounted(p), p, once.belief(p), t, by_temperature, forecasts)


def lead(logits: torch.Tensor) -> torch.Tensor:
    """How strongly the likeliest class claims each row."""
    return logits.amax(0) - logits.mean(0)


def blocks(by_row: torch.Tensor, classes: int | None = None) -> tuple[torch.Tensor, ...]:
    return by_row.split(max(128, _BLOCK // (classes or by_row.shape[-2])), -1)


def softmax(logits: torch.Tensor) -> torch.Tensor:
    return normalised((logits - logits.amax(-2, keepdim=True)).clamp_(min=_SMALLEST_EXPONENT).exp_())


def normalised(weights: torch.Tensor) -> torch.Tensor:
    """In place."""
    return weights.div_(weights.sum(-2, keepdim=True))


def _with_errors(keep: torch.Tensor, pattern: torch.Tensor) -> torch.Tensor:
    return ((1 - keep) * pattern).fill_diagonal_(float(keep))
