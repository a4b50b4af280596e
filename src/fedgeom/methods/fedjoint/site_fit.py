"""What a site computes for one of fedjoint's candidates. `fit.py` builds a `SiteFit` in every exchange."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from fedgeom.core.record import Record
from fedgeom.core.samples import Samples
from fedgeom.methods.fedjoint.candidates import Candidate
from fedgeom.methods.fedjoint.folds import FOLDS, folds_of
from fedgeom.stats import label_noise
from fedgeom.stats.constants import FEDJOINT
from fedgeom.stats.label_noise import (
    ClassConditionalNoise,
    Likelihood,
    Refit,
    UniformNoise,
    blocks,
    normalised,
    softmax,
)
from fedgeom.utils.lazy import torch


@dataclass(frozen=True)
class SiteFit:
    """One site's estimate of its noise under one candidate, and the sums that it sends back."""

    samples: Samples
    candidate: Candidate
    estimates: Record
    """The coordinator's: `heads`, `offsets`, and all sites' `counts`, `by_temperature`, `log_t` and `lead`."""
    counts: torch.Tensor | None
    """The counts that the site last reported, if any. Newer ones would not add up to the pooled counts."""
    sites: int

    @cached_property
    def folds(self) -> torch.Tensor:
        """Each row's fold."""
        return folds_of(self.samples)

    @property
    def posterior(self) -> torch.Tensor:
        """The probability of each true class given the row's input, site and label, shaped (class, row)."""
        return self.refit.posterior

    @property
    def log_probabilities(self) -> torch.Tensor:
        """The shared model's calibrated out-of-fold prediction from the input alone, shaped (class, row)."""
        return self.refit.p.log()

    @cached_property
    def class_mass(self) -> torch.Tensor:
        """The estimated number of rows of each true class at all sites, with pseudo-counts."""
        return label_noise.class_mass(self.estimates["counts"], self.sites)

    @cached_property
    def out_of_fold(self) -> torch.Tensor:
        """Each row's logits from the head that never saw it, shaped (class, row)."""
        return torch.cat([_of_held_out_head(logits, folds) for logits, folds in self._blocks], -1)

    @cached_property
    def refit(self) -> Refit:
        """The site's temperature, counts and posteriors, given the out-of-fold logits."""
        priors = self.class_mass.log() + self.estimates["offsets"]
        pooled, least = self.estimates["by_temperature"], self._least_inverse_temperature()
        return label_noise.refit(self._likelihood(), self.out_of_fold, priors, pooled, least)

    @cached_property
    def confident_errors(self) -> torch.Tensor:
        """The number of labels that are almost surely wrong."""
        return (self.refit.posterior.gather(0, self.refit.likelihood.y[None]) < 1 - FEDJOINT.confident_error).sum()

    @cached_property
    def cross_entropies(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The cross-entropy of the forecasts, and that of the class shares alone, summed by true class."""
        refit, real = self.refit, self.samples.real
        posterior, forecast = refit.posterior[:, :real], refit.likelihood.forecast(refit.p)[:, :real]
        baseline = (self.class_mass.sum() / self.class_mass).log().clamp(min=math.log(2))
        return -(posterior * forecast.clamp(min=1e-30).log()).sum(1), posterior.sum(1) * baseline

    def unless_clean(self) -> SiteFit:
        """Return this fit, or one with uniform noise if that finds next to no confident error at the site.

        Other sites may need class-conditional noise, but at a clean site it would find errors among any hard rows.
        """
        if self.candidate.errors == "scattered":
            return self
        plain = replace(self, candidate=self.candidate._replace(errors="scattered"), counts=None)
        for _ in range(FEDJOINT.recounts):
            plain = replace(plain, counts=plain.refit.likelihood.counts)
        return plain if plain.confident_errors < FEDJOINT.few_confident_errors * len(self.samples) else self

    def reply(self) -> Record:
        """Return the candidate's part of the site's reply, in which every number is a sum over rows."""
        refit, y = self.refit, self.refit.likelihood.y
        joint, conditional = refit.likelihood.scores(refit.p, refit.posterior)
        scores = {
            "joint": joint,
            "conditional": conditional,
            "blunders": self.confident_errors,
            "lead": self._margins.sum(),
            "recognition": len(y) * pseudo_r2(*(part.sum() for part in self.cross_entropies)),
            "log_t": torch.tensor(len(y) * math.log(refit.inverse_temperature)),
            "by_temperature": refit.by_temperature,
        }
        return {
            **self._derivatives(),
            "counts": refit.likelihood.counts,
            "forecasts": refit.forecasts,
            "scores": scores,
        }

    @cached_property
    def _blocks(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Every head's logits, shaped (fold, class, row), with the rows' folds."""
        heads = self.estimates["heads"]
        folds = blocks(self.folds, heads.shape[1])
        inputs = self.samples.x.split(len(folds[0]))
        logits = ((heads.flatten(0, 1) @ z.T).unflatten(0, heads.shape[:2]) for z in inputs)
        return list(zip(logits, folds, strict=True))

    @cached_property
    def _margins(self) -> torch.Tensor:
        return label_noise.logit_margin(self.out_of_fold)

    def _least_inverse_temperature(self) -> float:
        """Return the lowest inverse temperature that this site may choose.

        Without a bound, label noise could be explained as hard inputs. The bound falls as the site's mean logit margin
        falls below the pooled one.
        """
        if not self.estimates["lead"]:
            return 0
        clarity = min(1, float(self._margins.mean() / self.estimates["lead"]))
        return FEDJOINT.temperature_slack * clarity**2 * math.exp(self.estimates["log_t"])

    def _likelihood(self) -> Likelihood:
        samples, pooled = self.samples, self.estimates["counts"]
        y, possible = samples.first_labels, None
        counts = label_noise.initial_counts(y.bincount(minlength=len(pooled))) if self.counts is None else self.counts
        if samples.before_review is not None:
            possible = ((torch.arange(len(pooled))[:, None] == samples.y) | ~samples.certain).float()
        # The totals may lack this site, if it was missing.
        share = (label_noise.class_mass(counts) / self.class_mass).clamp(max=1)
        scattered = self.candidate.errors == "scattered"
        errors = UniformNoise(pooled) if scattered else ClassConditionalNoise((pooled - counts).clamp_(min=0))
        return Likelihood(y, counts, errors, share, self.candidate.likelihood == "conditional", possible)

    def _derivatives(self) -> Record:
        """Return the gradients and curvature of the cross-entropy between each head and its fixed posteriors."""
        likelihood, heads, prior = self.refit.likelihood, self.estimates["heads"], self.class_mass.log()[:, None]
        sharpness = max(1, FEDJOINT.sharpening * self.refit.inverse_temperature)
        expected_prior = prior + likelihood.share.log()[:, None] if likelihood.conditional else prior
        total = torch.zeros((FOLDS + 1) * heads.shape[1], heads.shape[2])
        inputs = self.samples.x.split(len(self._blocks[0][1]))
        for (logits, folds), emitted, z in zip(self._blocks, blocks(likelihood.emitted), inputs, strict=True):
            expected = softmax(logits + expected_prior)
            targets = normalised(softmax(prior.add(logits, alpha=sharpness)).mul_(emitted))
            # The posteriors are added so that a class which is wanted but not yet predicted takes no huge step.
            p = _of_held_out_head(expected, folds)
            curvature = (p + _of_held_out_head(targets, folds) / 2) * (1 - p) * (1 - 1 / FOLDS)
            residuals = expected.sub_(targets).mul_((folds != torch.arange(FOLDS)[:, None])[:, None])
            total.addmm_(torch.cat([residuals.flatten(0, 1), curvature]), z)
        gradients, curvature = total.split([FOLDS * heads.shape[1], heads.shape[1]])
        return {"gradients": gradients.view_as(heads), "curvature": curvature}


def pseudo_r2(informed: torch.Tensor, baseline: torch.Tensor) -> torch.Tensor:
    """Return McFadden's pseudo-R²: the share of the `baseline` cross-entropy that knowing input and site removes."""
    return 1 - informed / baseline


def _of_held_out_head(by_head: torch.Tensor, folds: torch.Tensor) -> torch.Tensor:
    return by_head.gather(0, folds.expand(1, *by_head.shape[1:]))[0]
