"""The mathematics of fedjoint: a model of one site's label noise, and the likelihood of its labels.

Arrays are class-major, (..., class, row), since sums over a few classes are then quick.
`counts` is the soft confusion matrix J[label, class], and a transition matrix is T[y, c] = P(label y | class c).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from fedgeom.stats.constants import FEDJOINT
from fedgeom.utils.lazy import torch

_SMALLEST_EXPONENT = -50
"""Keeps out subnormal numbers, on which a CPU is many times slower."""
_TINY = 1e-6
"""The least entry of a transition matrix, so that no label is impossible."""
_BLOCK = 2**14
"""Entries of a block of rows, so that its intermediate results stay in the processor's cache."""


def initial_counts(given: torch.Tensor) -> torch.Tensor:
    """Return J for these label counts if each label were right with probability 0.7, and otherwise random."""
    given = given.float()
    return 0.7 * given.diag() + 0.3 * given.outer(given / given.sum())


def class_mass(counts: torch.Tensor, sites: int = 1) -> torch.Tensor:
    """Return the number of rows of each true class, with the pseudo-counts of so many sites."""
    return counts.sum(0) + sites * FEDJOINT.pseudo_counts / len(counts)


def noise_rate(counts: torch.Tensor) -> float:
    """Return the share of the counted rows whose label is not their class."""
    return 1 - float(counts.trace() / counts.sum())


def uniform_pattern(classes: int) -> torch.Tensor:
    """Return P(label | class, the label is wrong) for errors that fall on all other labels alike."""
    return torch.full((classes, classes), 1 / (classes - 1)).fill_diagonal_(0)


def transition_at(rate: float, pattern: torch.Tensor) -> torch.Tensor:
    """Return T = (1 − rate)·I + rate·pattern."""
    return torch.eye(len(pattern)).lerp_(pattern, rate).clamp_(min=_TINY)


def pattern_of(transition: torch.Tensor, mass: torch.Tensor) -> torch.Tensor:
    """Return the pattern that `transition_at` turns into this matrix at its own rate, for classes of this `mass`.

    A class with more errors than the average has a negative entry on the diagonal.
    """
    rate = (1 - transition.diag()) @ mass / mass.sum()
    return torch.eye(len(transition)).lerp_(transition, 1 / rate)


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
        return normalised((self.elsewhere + FEDJOINT.pseudo_counts / (len(self.elsewhere) - 1)).fill_diagonal_(0))

    def transition(self, counts: torch.Tensor) -> torch.Tensor:
        """Return T for a site with these counts. One wrong label is added to its rate, which therefore is not 0."""
        prior = transition_at(1 - float(counts.trace() / (counts.sum() + 1)), self.pattern)
        return (counts + self.pseudo_counts * prior) / (counts.sum(0) + self.pseudo_counts)

    def leave_one_out(self, y: torch.Tensor, posterior: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        """Return each row's T[y, ·] as counted without the rows of its group and label, shaped (class, row).

        `groups` numbers the groups from 0.
        """
        cell = (groups * len(posterior) + y).unique(return_inverse=True)[1]
        left_out = torch.zeros_like(posterior).index_add_(1, cell, posterior).index_select(1, cell)
        counts = soft_counts(y, posterior)
        totals = counts.sum(0)[:, None] + self.pseudo_counts
        return (by_row(self.transition(counts), y) * totals - left_out).clamp_(min=_TINY) / (totals - left_out)


@dataclass(frozen=True)
class Likelihood:
    """The likelihood of one site's labels `y`.

    `p` is always P(class | input), and `labelling` is each row's T[y, ·]. Both are shaped (class, row).
    """

    y: torch.Tensor
    share: torch.Tensor
    """s[c] = P(this site | class c)."""
    conditional: bool
    """Whether to disregard which site holds a row, as evidence of its class."""
    possible: torch.Tensor | None = None
    """1 for each class that a row can be. A review leaves only one."""

    def emitted(self, labelling: torch.Tensor) -> torch.Tensor:
        """Return P(this site, the row's label | class)."""
        return self._if_possible(labelling * self.share[:, None], 0)

    def posterior(self, p: torch.Tensor, labelling: torch.Tensor) -> torch.Tensor:
        """Return the probability of each true class, given the row's input, site and label."""
        return normalised(self.emitted(labelling).mul_(p))

    def forecast(self, p: torch.Tensor) -> torch.Tensor:
        """Return the probability of each true class, given the row's input and site only."""
        return normalised(p * self.share[:, None])

    def scores(self, p: torch.Tensor, labelling: torch.Tensor) -> torch.Tensor:
        """Return each row's joint and conditional log-likelihood, shaped (2, row)."""
        joint = (self.share @ self._if_possible(labelling * p)).log()
        return torch.stack([joint, joint - (self.share @ p).log()])

    def on_grid(
        self,
        logits: torch.Tensor,
        scales: torch.Tensor,
        priors: torch.Tensor,
        pattern: torch.Tensor,
        rates: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return Σℓ at every scale and rate, and the summed forecasts at every scale, shaped (scale, class).

        At each, p = softmax(scale·logits + prior), with that scale's row of `priors`, and T = `transition_at(rate,
        pattern)`. A row's likelihood is linear in the rate, so two sums over classes serve all rates.
        """
        priors = priors.softmax(1)[:, None]
        here = priors * self.share
        total, forecast = torch.zeros(len(scales), len(rates)), torch.zeros(len(scales), len(logits), 1)
        ends = (self._if_possible(by_row(matrix, self.y)) for matrix in (torch.eye(len(logits)), pattern))
        for block, right, wrong in zip(*map(blocks, (logits - logits.amax(0), *ends)), strict=True):
            weights = (scales[:, None, None] * block).clamp_(min=_SMALLEST_EXPONENT).exp_()
            at_site = here @ weights
            forecast += weights @ at_site.reciprocal().mT
            evidence = at_site if self.conditional else priors @ weights
            if_right, if_wrong = here @ (weights * right) / evidence, here @ weights.mul_(wrong) / evidence
            total += if_right.lerp(if_wrong, rates[:, None]).clamp_(min=1e-30).log_().sum(2)
        return total, here[:, 0] * forecast[..., 0]

    def _if_possible(self, by_class: torch.Tensor, floor: float = FEDJOINT.reviewer_error) -> torch.Tensor:
        """Return the values, times `floor` for the classes that a review has ruled out.

        Posteriors follow the reviewer. Likelihoods allow for a slip, since one would otherwise lower the whole scale.
        """
        return by_class if self.possible is None else by_class * self.possible.clamp(min=floor)


def by_row(matrix: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Return matrix[y, ·] for each label in `y`, shaped (class, row)."""
    return matrix.index_select(0, y).T.contiguous()


def soft_counts(y: torch.Tensor, posterior: torch.Tensor) -> torch.Tensor:
    """Return J: the sum of the posteriors of the rows with each label."""
    return torch.zeros(len(posterior), len(posterior)).index_add_(0, y, posterior.T)


def expected_confusions(forecast: torch.Tensor) -> torch.Tensor:
    """Return the confusion matrix of a labeller who draws each label from the model's forecast. It sums to 1."""
    return forecast @ forecast.T / forecast.shape[1]


def resemblance(counts: torch.Tensor, doubts: torch.Tensor) -> float:
    """Return the cosine between the errors in `counts` and the model's `expected_confusions`, over pairs of classes.

    It is near 1 if labels go wrong between the classes that look alike, as people's do, and always 1 for two classes.
    """
    return float(torch.cosine_similarity(_by_pair(counts), _by_pair(doubts), dim=0))


def hidden_rate(counts: torch.Tensor, doubts: torch.Tensor, rate: float) -> float:
    """Return the share of the rows whose wrong labels can pass for the model's `expected_confusions`.

    It is the product of the two rates of error, times the correlation between their patterns over pairs of classes.
    So it is 0 for clean labels, for a model that is sure, for uniform noise, and for two classes, which are one pair.
    """
    errors, expected = (pairs - pairs.mean() for pairs in map(_by_pair, (counts, doubts)))
    correlation = float(torch.cosine_similarity(errors, expected, dim=0))
    return max(0, correlation * rate * noise_rate(doubts))


def _by_pair(confusions: torch.Tensor) -> torch.Tensor:
    """Return the errors in both directions between each pair of classes, as a vector."""
    first, second = torch.triu_indices(len(confusions), len(confusions), offset=1)
    return (confusions + confusions.T)[first, second]


def logit_margin(logits: torch.Tensor) -> torch.Tensor:
    """Return how far each row's largest logit lies above its mean logit."""
    return logits.amax(0) - logits.mean(0)


def blocks(rows: torch.Tensor, classes: int | None = None) -> tuple[torch.Tensor, ...]:
    """Split an array along its rows into blocks that fit the processor's cache."""
    return rows.split(max(128, _BLOCK // (classes or rows.shape[-2])), -1)


def softmax(logits: torch.Tensor) -> torch.Tensor:
    """Return the softmax over classes, with no subnormal number in it."""
    return normalised((logits - logits.amax(-2, keepdim=True)).clamp_(min=_SMALLEST_EXPONENT).exp_())


def normalised(weights: torch.Tensor) -> torch.Tensor:
    """Scale the weights in place to sum to 1 over classes, and return them."""
    return weights.div_(weights.sum(-2, keepdim=True))
