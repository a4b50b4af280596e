"""Which fold each of a site's rows belongs to. Every stage of fedjoint asks here."""

from __future__ import annotations

from fedgeom.core.samples import Samples
from fedgeom.stats.constants import FEDJOINT
from fedgeom.utils.lazy import torch

FOLDS = FEDJOINT.folds


def folds_of(samples: Samples) -> torch.Tensor:
    """Return each row's fold. It follows from the row's group, so that copies cannot vouch for each other."""
    return samples.groups % FOLDS


def fewest_outside_a_fold(samples: Samples) -> int:
    """Return the fewest real rows behind a sum that leaves one fold out. Sums over no row do not count."""
    others = samples.real - folds_of(samples)[: samples.real].bincount(minlength=FOLDS)
    return int(others[others > 0].min())
