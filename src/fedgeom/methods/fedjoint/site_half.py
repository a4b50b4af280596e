"""What a site computes for one of fedjoint's candidates."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from fedgeom.core.record import Record
from fedgeom.core.samples import Samples
from fedgeom.methods.fedjoint.candidates import FEWEST_BLUNDERS, Candidate
from fedgeom.methods.fedjoint.whitening import FOLDS
from fedgeom.stats import label_noise
from fedgeom.stats.label_noise import Confusions, Likelihood, Refit, Scattered, blocks, normalised, softmax
from fedgeom.utils.lazy import torch

_SHARPENING = 1.5
"""Heads learn from beliefs that are surer than calibrated. Labels that are wrong near a border then pull less."""
_BLUNDER = 0.9
_SLACK = 0.68
"""A little over one step of the temperatures. At exactly one, rounding could forbid that step for good."""
_RECOUNTS = 3


@dataclass(frozen=True)
class SiteFit:
    samples: Samples
    candidate: Candidate
    estimates: Record
    """The coordinator's: `heads`, `offsets`, and all sites' `counts`, `by_temperature`, `log_t` and `lead`."""
    counts: torch.Tensor | None
    """Those behind the site's last reply, so that all sites' shares add up to 1."""
    sites: int

    @cached_property
    def class_mass(self) -> torch.Tensor:
        return label_noise.class_mass(self.estimates["counts"], self.sites)

    @cached_property
    def out_of_fold(self) -> torch.Tensor:
        """Each row's logits from the head that never saw it."""
        return torch.cat([_of_own_fold(logits, folds) for logits, folds in self._blocks], -1)

    @cached_property
    def refit(self) -> Refit:
        priors = self.class_mass.log() + self.estimates["offsets"]
        pooled, least = self.estimates["by_temperature"], self._least_inverse_temperature()
        return label_noise.refit(self._likelihood(), self.out_of_fold, priors, pooled, least)

    @cached_property
    def blunders(self) -> torch.Tensor:
        """How many labels are wrong beyond doubt."""
        return (self.refit.belief.gather(0, self.refit.likelihood.y[None]) < 1 - _BLUNDER).sum()

    @cached_property
    def surprise(self) -> tuple[torch.Tensor, torch.Tensor]:
        """At the true classes, summed for each class: given the inputs and the site, and given nothing."""
        refit, real = self.refit, self.samples.real
        belief, forecast = refit.belief[:, :real], refit.likelihood.forecast(refit.p)[:, :real]
        blind = (self.class_mass.sum() / self.class_mass).log().clamp(min=math.log(2))
        return -(belief * forecast.clamp(min=1e-30).log()).sum(1), belief.sum(1) * blind

    def unless_clean(self) -> SiteFit:
        """Confusions, which other sites may need, would find errors among any hard rows. A site without them
        shows it by having no label that is wrong beyond doubt when its errors are taken to be scattered.
        """
        if self.candidate.errors == "scattered":
            return self
        plain = replace(self, candidate=self.candidate._replace(errors="scattered"), counts=None)
        for _ in range(_RECOUNTS):
            plain = replace(plain, counts=plain.refit.likelihood.counts)
        return plain if plain.blunders < FEWEST_BLUNDERS * len(self.samples) else self

    def reply(self) -> Record:
        refit, y = self.refit, self.refit.likelihood.y
        joint, conditional = refit.likelihood.scores(refit.p, refit.belief)
        scores = {
            "joint": joint,
            "conditional": conditional,
            "blunders": self.blunders,
            "lead": self._leads.sum(),
            "recognition": len(y) * recognition(*(own.sum() for own in self.surprise)),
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
        folds = blocks(self.samples.groups % FOLDS, heads.shape[1])
        inputs = self.samples.x.split(len(folds[0]))
        logits = ((heads.flatten(0, 1) @ z.T).unflatten(0, heads.shape[:2]) for z in inputs)
        return list(zip(logits, folds, strict=True))

    @cached_property
    def _leads(self) -> torch.Tensor:
        return label_noise.lead(self.out_of_fold)

    def _least_inverse_temperature(self) -> float:
        """Hard inputs and careless labels fit alike. A site may plead the first only as far as its inputs show it."""
        if not self.estimates["lead"]:
            return 0
        clarity = min(1, float(self._leads.mean() / self.estimates["lead"]))
        return _SLACK * clarity**2 * math.exp(self.estimates["log_t"])

    def _likelihood(self) -> Likelihood:
        samples, pooled = self.samples, self.estimates["counts"]
        y, possible = samples.first_labels, None
        counts = label_noise.initial_counts(y.bincount(minlength=len(pooled))) if self.counts is None else self.counts
        if samples.before_review is not None:
            possible = ((torch.arange(len(pooled))[:, None] == samples.y) | ~samples.certain).float()
        # The totals may lack this site, if it was missing.
        share = (label_noise.class_mass(counts) / self.class_mass).clamp(max=1)
        scattered = self.candidate.errors == "scattered"
        errors = Scattered(pooled) if scattered else Confusions((pooled - counts).clamp_(min=0))
        return Likelihood(y, counts, errors, share, self.candidate.likelihood == "conditional", possible)

    def _derivatives(self) -> Record:
        """Of the cross-entropy between each head and the beliefs that it leads to, which are held fixed."""
        likelihood, heads, prior = self.refit.likelihood, self.estimates["heads"], self.class_mass.log()[:, None]
        sharpness = max(1, _SHARPENING * self.refit.inverse_temperature)
        expected_prior = prior + likelihood.share.log()[:, None] if likelihood.conditional else prior
        total = torch.zeros((FOLDS + 1) * heads.shape[1], heads.shape[2])
        inputs = self.samples.x.split(len(self._blocks[0][1]))
        for (logits, folds), emitted, z in zip(self._blocks, blocks(likelihood.emitted), inputs, strict=True):
            expected = softmax(logits + expected_prior)
            believed = normalised(softmax(prior.add(logits, alpha=sharpness)).mul_(emitted))
            # The beliefs are added so that a class which is wanted but not yet predicted takes no huge step.
            p = _of_own_fold(expected, folds)
            curvature = (p + _of_own_fold(believed, folds) / 2) * (1 - p) * (1 - 1 / FOLDS)
            residuals = expected.sub_(believed).mul_((folds != torch.arange(FOLDS)[:, None])[:, None])
            total.addmm_(torch.cat([residuals.flatten(0, 1), curvature]), z)
        gradients, curvature = total.split([FOLDS * heads.shape[1], heads.shape[1]])
        return {"gradients": gradients.view_as(heads), "curvature": curvature}


def recognition(seeing: torch.Tensor, blind: torch.Tensor) -> torch.Tensor:
    """The share of the surprise at a row's class that its input and site remove."""
    return 1 - seeing / blind


def _of_own_fold(by_head: torch.Tensor, folds: torch.Tensor) -> torch.Tensor:
    return by_head.gather(0, folds.expand(1, *by_head.shape[1:]))[0]
