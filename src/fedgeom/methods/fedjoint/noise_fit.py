"""fedjoint's E-step: a site's noise and posteriors from logits that never saw its rows, and the pooled estimates.

It knows nothing of heads. `site_fit.py` gives it their out-of-fold logits, and `auditing.py` those of a saved model.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from fedgeom.core.record import Record
from fedgeom.methods.fedjoint.candidates import CLASS_CONDITIONAL, UNIFORM, Candidate
from fedgeom.stats import label_noise, noise_level
from fedgeom.stats.constants import FEDJOINT
from fedgeom.stats.label_noise import ClassConditionalNoise, Likelihood, by_row, soft_counts, softmax, transition_at
from fedgeom.utils.lazy import torch


def initial_estimates(labels: torch.Tensor) -> Record:
    """Return the pooled estimates before any row has been scored, from the number of rows with each label."""
    return {
        "counts": label_noise.initial_counts(labels),
        "offsets": torch.zeros(len(noise_level.grid().scales), len(labels)),
        "evidence": noise_level.no_evidence(),
        "margin": 0.0,
        "log_scale": 0.0,
    }


def pooled_estimates(earlier: Record, sums: Record) -> Record:
    """Return the next pooled estimates, from the total of all sites' `NoiseFit.sums`."""
    counts, rows = sums["counts"], float(sums["counts"].sum())
    # A scale is to sharpen the predictions, and not to make any class rarer or commoner.
    correction = (counts.sum(0) + FEDJOINT.pseudo_counts) / (sums["forecasts"] + FEDJOINT.pseudo_counts)
    means = {name: float(sums[name]) / rows for name in ("margin", "log_scale")}
    return {
        "counts": counts,
        "offsets": earlier["offsets"] + FEDJOINT.relaxation * correction.log(),
        "evidence": sums["evidence"],
        **means,
    }


def log_prior(estimates: Record, sites: int, log_scale: float) -> torch.Tensor:
    """Return what is added to logits of this scale, so that the forecasts add up to the pooled class counts."""
    offsets = noise_level.at_scale(estimates["offsets"], log_scale)
    return label_noise.class_mass(estimates["counts"], sites).log() + offsets


@dataclass(frozen=True)
class NoiseFit:
    """One site's noise under one candidate. Arrays with an entry for each class and row are shaped (class, row)."""

    logits: torch.Tensor
    """Without class priors, and divided by their root mean square over all sites."""
    labels: torch.Tensor
    """As they were before any review."""
    candidate: Candidate
    estimates: Record
    """The result of `pooled_estimates`."""
    reported: torch.Tensor | None = None
    """The counts that the site last reported, if any. Newer ones would not add up to the pooled counts."""
    sites: int = 1
    possible: torch.Tensor | None = None
    """1 for each class that a row can be. A review leaves only one."""
    first_margin: float = 0
    """The `relative_margin` of the first heads, if known."""
    lenient: bool = False
    """Whether a site with hard inputs has the benefit of the doubt about its rate."""

    @cached_property
    def relative_margin(self) -> float:
        """The site's mean logit margin as a multiple of the pooled one, or 0 while that is unknown."""
        return self._margin / self.estimates["margin"] if self.estimates["margin"] else 0

    @cached_property
    def class_mass(self) -> torch.Tensor:
        """The estimated number of rows of each true class at all sites, with pseudo-counts."""
        return label_noise.class_mass(self.estimates["counts"], self.sites)

    @cached_property
    def elsewhere(self) -> torch.Tensor:
        """The counts of the other sites."""
        return (self.estimates["counts"] - self._counts).clamp_(min=0)

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood of the site's labels."""
        # The totals may lack this site, if it was missing.
        share = (label_noise.class_mass(self._counts) / self.class_mass).clamp(max=1)
        return Likelihood(self.labels, share, self.candidate.likelihood == "conditional", self.possible)

    @cached_property
    def level(self) -> noise_level.Level:
        """The site's scale and rate of noise."""
        estimates, log_scale = self.estimates, self.estimates["log_scale"]
        offsets = noise_level.at_scale(estimates["offsets"], log_scale)[:, None]
        lowest = noise_level.least_scale(self.logits.add(offsets, alpha=math.exp(-log_scale)))
        return noise_level.infer(
            self._on_grid[0], estimates["evidence"], self._pattern, self._unreadable, self.lenient, lowest
        )

    @cached_property
    def calibrated(self) -> torch.Tensor:
        """P(class | input) at the site's scale."""
        return self.probabilities(self.logits)

    @cached_property
    def labelling(self) -> torch.Tensor:
        """Each row's T[y, ·]. Class-conditional noise is recounted from sharpened posteriors."""
        if self.candidate.errors == UNIFORM:
            return self._fitted
        sharpened = self.probabilities(self.logits, FEDJOINT.sharpening**self._resemblance * self._recovery**0.25)
        counts = soft_counts(self.labels, self.likelihood.posterior(sharpened, self._fitted))
        return by_row(self._noise.transition(counts), self.labels)

    @property
    def audit_sharpness(self) -> float:
        """The multiple of the scale at which `posterior` is taken, as far as the errors may pass for hard rows."""
        return float(FEDJOINT.audit_sharpening**self._resemblance * self._recovery**0.25)

    @cached_property
    def posterior(self) -> torch.Tensor:
        """The probability of each true class, given the row's input, site and label."""
        return self.posterior_of(self.probabilities(self.logits, self.audit_sharpness))

    def probabilities(self, logits: torch.Tensor, sharpness: float = 1) -> torch.Tensor:
        """Return P(class | input) for logits like the site's, at a multiple of its scale."""
        log_scale = self.level.log_scale + math.log(sharpness)
        p = softmax(log_prior(self.estimates, self.sites, log_scale)[:, None].add(logits, alpha=math.exp(log_scale)))
        return p.lerp_((self.class_mass / self.class_mass.sum())[:, None], self.level.unreadable)

    def posterior_of(self, p: torch.Tensor, rows: slice = slice(None)) -> torch.Tensor:
        """Return the posteriors of some rows, given P(class | input) for them. `p` may have leading axes."""
        return label_noise.normalised(p * self._emitted[:, rows])

    def scores(self, groups: torch.Tensor) -> torch.Tensor:
        """Return how much better each row is predicted than from the label counts alone, shaped (2, row).

        The first is the joint log-likelihood and the second the conditional. No row counts toward its own T, nor do
        its copies. `groups` numbers the rows' groups from 0.
        """
        labelling, labels = self._fitted, self.labels
        if self.candidate.errors == CLASS_CONDITIONAL:
            labelling = self._noise.leave_one_out(labels, self.likelihood.posterior(self.calibrated, labelling), groups)
        totals = torch.tensor([[max(float(self.estimates["counts"].sum()), len(labels))], [len(labels)]])
        from_counts = (labels.bincount()[labels] / totals).log()
        return self.likelihood.scores(self.calibrated, labelling) - from_counts - self.level.complexity / len(labels)

    def sums(self) -> Record:
        """Return the site's part of what `pooled_estimates` takes."""
        rows = len(self.labels)
        p = self.calibrated if self._recovery == 1 else self.probabilities(self.logits, self._recovery)
        return {
            "counts": soft_counts(self.labels, self.posterior_of(p)),
            "forecasts": self._on_grid[1],
            "evidence": self.level.evidence,
            "margin": rows * self._margin,
            "log_scale": rows * self.level.log_scale,
        }

    @cached_property
    def as_uniform(self) -> NoiseFit:
        """The fit with uniform noise, which only errors far from any border can raise."""
        is_uniform = self.candidate.errors == UNIFORM
        return self if is_uniform else replace(self, candidate=self.candidate._replace(errors=UNIFORM))

    def unless_mimicked(self) -> NoiseFit:
        """Return this fit, or the one with uniform noise if hard rows may be all that lies behind the site's errors.

        Other sites may need class-conditional noise, but at a clean site it would find errors among any hard rows.
        """
        standard_error = math.sqrt(FEDJOINT.mimicked_rate / len(self.labels))
        excess = self.level.rate - FEDJOINT.mimicked_rate - FEDJOINT.beyond_doubt * standard_error
        is_mimicked = excess < 0 and self.as_uniform.level.rate < FEDJOINT.clean_rate + self._unreadable
        return replace(self.as_uniform, lenient=True) if is_mimicked else self

    @cached_property
    def _counts(self) -> torch.Tensor:
        if self.reported is not None:
            return self.reported
        return label_noise.initial_counts(self.labels.bincount(minlength=len(self.logits)))

    @cached_property
    def _noise(self) -> ClassConditionalNoise:
        return ClassConditionalNoise(self.elsewhere)

    @cached_property
    def _pattern(self) -> torch.Tensor:
        if self.candidate.errors == UNIFORM:
            return label_noise.uniform_pattern(len(self.logits))
        return label_noise.pattern_of(self._noise.transition(self._counts), label_noise.class_mass(self._counts))

    @cached_property
    def _on_grid(self) -> tuple[torch.Tensor, torch.Tensor]:
        scales, _, rates = noise_level.grid()
        priors = self.class_mass.log() + self.estimates["offsets"]
        return self.likelihood.on_grid(self.logits, scales, priors, self._pattern, rates)

    @cached_property
    def _margin(self) -> float:
        return float(label_noise.logit_margin(self.logits).mean())

    @property
    def _unreadable(self) -> float:
        # Heads that learn a site's wrong labels lose margin there, which must not pass for a sign of hard inputs.
        return noise_level.unreadable_share(max(self.first_margin, self.relative_margin) or 1)

    @cached_property
    def _doubts(self) -> torch.Tensor:
        return label_noise.expected_confusions(self.likelihood.forecast(self.calibrated))

    @cached_property
    def _resemblance(self) -> float:
        return label_noise.resemblance(self._counts, self._doubts)

    @cached_property
    def _recovery(self) -> float:
        """The multiple of the scale at which errors are counted, which is above 1 if some passed for hard inputs.

        At the fitted scale only a class's clearest rows would then count as its own. A class that is often mistaken
        would shrink in every exchange, and the heads would follow its border. The audit takes the fourth root.

        Sharpening sides with the model against the labels, so the model must earn it. A weak one would have its own
        mistakes counted as wrong labels, which would then call for more sharpening in the next exchange.
        """
        if self.candidate.errors == UNIFORM:
            return 1
        own_error = label_noise.noise_rate(label_noise.expected_confusions(self.calibrated))
        hidden = label_noise.hidden_rate(self._counts, self._doubts, self.level.rate)
        return 1 + FEDJOINT.count_sharpening * hidden * max(0, 1 - own_error / FEDJOINT.weak_model_error)

    @cached_property
    def _fitted(self) -> torch.Tensor:
        # The first heads have learnt any frequent confusion, so at its inferred rate no pattern would be counted.
        is_first = self.reported is None and self.candidate.errors == CLASS_CONDITIONAL
        rate = label_noise.noise_rate(self._counts) if is_first else self.level.rate
        return by_row(transition_at(rate, self._pattern), self.labels)

    @cached_property
    def _emitted(self) -> torch.Tensor:
        return self.likelihood.emitted(self.labelling)
