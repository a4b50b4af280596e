"""What a site computes for one of fedjoint's candidates. `fit.py` builds a `SiteFit` in every exchange."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from fedgeom.core.record import Record
from fedgeom.core.samples import Samples
from fedgeom.methods.fedjoint.candidates import Candidate
from fedgeom.methods.fedjoint.folds import FOLDS, folds_of
from fedgeom.methods.fedjoint.noise_fit import NoiseFit
from fedgeom.stats.constants import FEDJOINT
from fedgeom.stats.label_noise import blocks, softmax
from fedgeom.utils.lazy import torch


@dataclass(frozen=True)
class SiteFit:
    """A candidate's heads at one site: their out-of-fold logits, the noise that those show, and their gradients."""

    samples: Samples
    candidate: Candidate
    message: Record
    """The candidate's `heads`, the root mean square of their logits as `spread`, and its pooled `estimates`."""
    reported: torch.Tensor | None
    """The counts that the site last reported, if any."""
    first_margin: float
    sites: int
    is_final: bool = False
    """Whether the fit is for the audit, in which a clean site is spared the other sites' kind of noise."""

    @cached_property
    def folds(self) -> torch.Tensor:
        """Each row's fold."""
        return folds_of(self.samples)

    @cached_property
    def out_of_fold(self) -> torch.Tensor:
        """Each row's logits from the head that never saw it, shaped (class, row)."""
        return torch.cat([_of_held_out_head(logits, self.folds[rows]) for logits, rows in self._blocks], -1)

    @cached_property
    def noise(self) -> NoiseFit:
        """The site's noise, given the out-of-fold logits."""
        samples, logits, possible = self.samples, self.out_of_fold / self.message["spread"], None
        if samples.before_review is not None:
            possible = ((torch.arange(len(logits))[:, None] == samples.y) | ~samples.certain).float()
        labels, estimates = samples.first_labels, self.message["estimates"]
        fit = NoiseFit(
            logits, labels, self.candidate, estimates, self.reported, self.sites, possible, self.first_margin
        )
        return fit.unless_mimicked() if self.is_final else fit

    @property
    def posterior(self) -> torch.Tensor:
        """The probability of each true class given the row's input, site and label, shaped (class, row)."""
        return self.noise.posterior

    @property
    def log_probabilities(self) -> torch.Tensor:
        """The shared model's calibrated out-of-fold prediction from the input alone, shaped (class, row)."""
        return self.noise.calibrated.log()

    def derivatives(self) -> Record:
        """Return the gradients and curvature of the cross-entropy between each head and its sharpened posteriors."""
        noise, heads = self.noise, self.message["heads"]
        prior = (noise.class_mass * (noise.likelihood.share if noise.likelihood.conditional else 1)).log()[:, None]
        total = torch.zeros((FOLDS + 1) * heads.shape[1], heads.shape[2])
        for logits, rows in self._blocks:
            expected, folds = softmax(logits + prior), self.folds[rows]
            targets = noise.posterior_of(
                noise.probabilities(logits / self.message["spread"], FEDJOINT.sharpening), rows
            )
            # The targets are added so that a class which is wanted but not yet predicted takes no huge step.
            p = _of_held_out_head(expected, folds)
            curvature = (p + _of_held_out_head(targets, folds) / 2) * (1 - p) * (1 - 1 / FOLDS)
            residuals = expected.sub_(targets).mul_((folds != torch.arange(FOLDS)[:, None])[:, None])
            total.addmm_(torch.cat([residuals.flatten(0, 1), curvature]), self.samples.x[rows])
        gradients, curvature = total.split([FOLDS * heads.shape[1], heads.shape[1]])
        return {"gradients": gradients.view_as(heads), "curvature": curvature}

    @cached_property
    def _blocks(self) -> list[tuple[torch.Tensor, slice]]:
        """Every head's logits, shaped (fold, class, row), for each block of rows."""
        heads, x = self.message["heads"], self.samples.x
        size = len(blocks(self.folds, heads.shape[1])[0])
        slices = (slice(start, start + size) for start in range(0, len(x), size))
        return [((heads.flatten(0, 1) @ x[rows].T).unflatten(0, heads.shape[:2]), rows) for rows in slices]


def _of_held_out_head(by_head: torch.Tensor, folds: torch.Tensor) -> torch.Tensor:
    return by_head.gather(0, folds.expand(1, *by_head.shape[1:]))[0]
