"""The mathematics of fedjoint: a model of one site's label noise, and the likelihood of its labels.

Arrays are class-major, (..., class, row), since sums over a few classes are then quick.
`counts` is the soft confusion matrix J[label, class], and a transition matrix is T[y, c] = P(label y | class c).
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

from fedgeom.stats.constants import FEDJOINT
from fedgeom.utils.lazy import torch

_SMALLEST_EXPONENT = -50
"""Keeps out subnormal numbers, on which a CPU is many times slower."""
_BLOCK = 2**14
"""Entries of a block of rows, so that its intermediate results stay in the processor's cache."""


def initial_counts(given: torch.Tensor) -> torch.Tensor:
    """Return J for these label counts if each label were right with probability 0.7, and otherwise random."""
    given = given.float()
    return 0.7 * given.diag() + 0.3 * given.outer(given / given.sum())


def class_mass(counts: torch.Tensor, sites: int = 1) -> torch.Tensor:
    """Return the number of rows of each true class, with the pseudo-counts of so many sites."""
    return counts.sum(0) + sites * FEDJOINT.class_pseudo_counts / len(counts)


@dataclass(frozen=True)
class UniformNoise:
    """Errors that fall on all other labels alike, at a rate that is shrunk toward the pooled one."""

    pooled: torch.Tensor
    """The counts of all sites."""

    def transition(self, counts: torch.Tensor) -> torch.Tensor:
        """Return T for a site with these counts."""
        kept = counts.trace() + FEDJOINT.rate_pseudo_counts * self.pooled.trace() / self.pooled.sum()
        keep = (kept / (counts.sum() + FEDJOINT.rate_pseudo_counts)).clamp(*FEDJOINT.keep_range)
        return _with_errors(keep, torch.full_like(counts, 1 / (len(counts) - 1)))

    def leave_one_out(self, by_row: torch.Tensor, counts: torch.Tensor, posterior: torch.Tensor) -> torch.Tensor:
        """Return each row's T[y, ·] unchanged."""
        return by_row  # One row barely moves a single rate.


@dataclass(frozen=True)
class ClassConditionalNoise:
    """Errors that favour some pairs of classes, in a pattern that is shrunk toward the other sites'."""

    elsewhere: torch.Tensor
    """The counts of the other sites."""

    @property
    def pseudo_counts(self) -> float:
        """The prior's weight in each column, which has more to estimate when there are more classes."""
        return FEDJOINT.column_pseudo_counts * len(self.elsewhere) ** 0.5

    @cached_property
    def pattern(self) -> torch.Tensor:
        """P(label | class, the label is wrong) at the other sites."""
        errors = self.elsewhere + FEDJOINT.error_pseudo_counts / (len(self.elsewhere) - 1)
        return normalised(errors.fill_diagonal_(0))

    def transition(self, counts: torch.Tensor) -> torch.Tensor:
        """Return T for a site with these counts."""
        prior = _with_errors((counts.trace() / counts.sum()).clamp(*FEDJOINT.keep_range), self.pattern)
        return (counts + self.pseudo_counts * prior) / (counts.sum(0) + self.pseudo_counts)

    def leave_one_out(self, by_row: torch.Tensor, counts: torch.Tensor, posterior: torch.Tensor) -> torch.Tensor:
        """Return each row's T[y, ·] as it would be had that row's posterior not been counted."""
        totals = counts.sum(0)[:, None] + self.pseudo_counts
        return (by_row * totals - posterior).clamp(min=1e-9) / (totals - posterior)


@dataclass(frozen=True)
class Likelihood:
    """The likelihood of one site's labels `y` under one candidate. `p` is always P(class | input) for each row."""

    y: torch.Tensor
    counts: torch.Tensor
    errors: UniformNoise | ClassConditionalNoise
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

    def posterior(self, p: torch.Tensor) -> torch.Tensor:
        """Return the probability of each true class, given the row's input, site and label."""
        return normalised(p * self.emitted)

    def forecast(self, p: torch.Tensor) -> torch.Tensor:
        """Return the probability of each true class, given the row's input and site only."""
        return normalised(p * self.share[:, None])

    def recounted(self, p: torch.Tensor) -> Likelihood:
        """Return the likelihood after one EM step on the counts."""
        return replace(self, counts=torch.zeros_like(self.counts).index_add_(0, self.y, self.posterior(p).T))

    def scores(self, p: torch.Tensor, counted: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the joint and the conditional Σℓ, with each row's `counted` posterior left out of the counts."""
        emitted = self._at_this_site(self.errors.leave_one_out(self._transition_by_row, self.counts, counted))
        joint = (p * emitted).sum(0).log().sum()
        return joint, joint - (self.share @ p).log().sum()

    def by_temperature(self, logits: torch.Tensor, priors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return Σℓ and the summed forecasts at every temperature. `priors` has log class shares for each."""
        t, priors = torch.tensor(FEDJOINT.inverse_temperatures)[:, None, None], priors.softmax(1)[:, None]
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
    """The result of `refit`."""

    likelihood: Likelihood
    p: torch.Tensor
    """The class probabilities at the chosen temperature."""
    posterior: torch.Tensor
    inverse_temperature: float
    by_temperature: torch.Tensor
    forecasts: torch.Tensor


def refit(
    likelihood: Likelihood, logits: torch.Tensor, priors: torch.Tensor, pooled: torch.Tensor, least: float
) -> Refit:
    """Choose the site's inverse temperature, from `least` up, and twice count its labels against the posteriors.

    `logits` must come from heads that never saw these rows. `pooled` is ℓ per row over all sites.
    """
    by_temperature, forecasts = likelihood.by_temperature(logits, priors)
    first = bisect_left(FEDJOINT.inverse_temperatures[:-1], least)
    chosen = first + int((by_temperature + FEDJOINT.temperature_pseudo_counts * pooled)[first:].argmax())
    t = FEDJOINT.inverse_temperatures[chosen]
    p = softmax(t * logits + priors[chosen, :, None])
    once = likelihood.recounted(p)
    return Refit(once.recounted(p), p, once.posterior(p), t, by_temperature, forecasts)


def logit_margin(logits: torch.Tensor) -> torch.Tensor:
    """Return how far each row's largest logit lies above its mean logit."""
    return logits.amax(0) - logits.mean(0)


def blocks(by_row: torch.Tensor, classes: int | None = None) -> tuple[torch.Tensor, ...]:
    """Split an array along its rows into blocks that fit the processor's cache."""
    return by_row.split(max(128, _BLOCK // (classes or by_row.shape[-2])), -1)


def softmax(logits: torch.Tensor) -> torch.Tensor:
    """Return the softmax over classes, with no subnormal number in it."""
    return normalised((logits - logits.amax(-2, keepdim=True)).clamp_(min=_SMALLEST_EXPONENT).exp_())


def normalised(weights: torch.Tensor) -> torch.Tensor:
    """Scale the weights in place to sum to 1 over classes, and return them."""
    return weights.div_(weights.sum(-2, keepdim=True))


def _with_errors(keep: torch.Tensor, pattern: torch.Tensor) -> torch.Tensor:
    """Return T with `keep` on the diagonal and the rest of each column spread by `pattern`."""
    return ((1 - keep) * pattern).fill_diagonal_(float(keep))
