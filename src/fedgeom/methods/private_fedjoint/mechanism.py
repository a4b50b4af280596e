"""The releases of a private run, their shares of the budget, and the noise that each gets. The stages call it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from fedgeom.stats.gaussian_dp import with_noise
from fedgeom.utils.lazy import torch

STEPS = 8
"""The number of gradient steps. Each has its share of the budget, so a site answers no more than these."""
NOISE_LIMIT = 0.1
"""Above this `relative_noise`, a model is far worse than it would be without privacy."""


class Release(NamedTuple):
    """A sum over a site's rows, to which one row contributes a term of length at most 1."""

    share: float
    """Its share of μ² each time that it is released."""
    times: int = 1
    used_at_site: bool = False
    """Whether the site computes with the noisy value itself, and so must add all the noise."""


RELEASES = {
    "rows": Release(0.01),
    "mean": Release(0.02),
    "moments": Release(0.07),
    "class_sums": Release(0.15),
    "labels": Release(0.02, used_at_site=True),
    "confusion": Release(0.12 / STEPS, STEPS, used_at_site=True),
    "gradient": Release(0.61 / STEPS, STEPS),
}


@dataclass(frozen=True)
class Mechanism:
    """The Gaussian mechanism of one run, which is μ-Gaussian DP as a whole."""

    mu: float
    sites: int
    split: bool
    """Whether secure sums hide each reply, so that the sites can share the adding of noise.

    The noise of all sites but one is then enough, so the guarantee survives one site colluding with the coordinator.
    """

    def deviation(self, name: str) -> float:
        """Return the deviation of the noise that must protect this release."""
        return 1 / (self.mu * math.sqrt(RELEASES[name].share))

    def site_deviation(self, name: str) -> float:
        """Return the deviation of the noise that one site adds to this release."""
        contributors = max(self.sites - 1, 1) if self.split and not RELEASES[name].used_at_site else 1
        return self.deviation(name) / math.sqrt(contributors)

    def total_deviation(self, name: str) -> float:
        """Return the deviation of the noise in this release's sum over all sites."""
        return self.site_deviation(name) * math.sqrt(self.sites)

    def release(self, name: str, exact: torch.Tensor) -> torch.Tensor:
        """Return a site's exact sum with its noise. This is the only way in which its rows reach a reply."""
        return with_noise(exact, self.site_deviation(name))

    def relative_noise(self, rows: float, classes: int, width: int) -> float:
        """Return ν, the length of the noise that the whole budget would leave in the mean of an average class."""
        inflation = self.total_deviation("gradient") / self.deviation("gradient")
        return inflation * classes * math.sqrt(width) / (self.mu * rows)

    def rows_needed(self, classes: int, width: int) -> int:
        """Return the rows over all sites below which `relative_noise` exceeds `NOISE_LIMIT`."""
        return math.ceil(self.relative_noise(1, classes, width) / NOISE_LIMIT)
