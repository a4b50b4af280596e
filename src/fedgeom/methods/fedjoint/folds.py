"""Which fold each of a site's rows belongs to. Every stage of fedjoint asks here."""

from __future__ import annotations

from dataclasses import replace

from fedgeom.core.samples import Samples
from fedgeom.stats.constants import FEDJOINT
from fedgeom.utils.lazy import torch

FOLDS = FEDJOINT.folds


def folds_of(samples: Samples) -> torch.Tensor:
    """Return each row's fold. It follows from the row's group, so that copies cannot vouch for each other."""
    return samples.groups % FOLDS


def with_thin_folds_merged(samples: Samples, min_rows: int) -> Samples:
    """Return the samples regrouped so that each label has, in each fold, either no rows or at least `min_rows`.

    A real site does this once, before any stage. Sums that leave out one fold at a time reveal each fold's own sum,
    which for a single row is that row's embedding. A label's smallest fold moves into its second smallest until it is
    large enough or alone. Ties go by the least hash, so that no fold is favoured. A group with several labels may be
    parted.
    """
    groups = samples.groups.clone()
    for label in samples.y.unique():
        rows = (samples.y == label).nonzero()[:, 0]
        by_fold = {fold: rows[groups[rows] % FOLDS == fold] for fold in (groups[rows] % FOLDS).unique().tolist()}
        while len(by_fold) > 1:
            first, second, *_ = sorted(by_fold, key=lambda fold: (len(by_fold[fold]), groups[by_fold[fold]].min()))
            if len(by_fold[first]) >= min_rows:
                break
            groups[by_fold[first]] += second - first
            by_fold[second] = torch.cat([by_fold[second], by_fold.pop(first)])
    return replace(samples, groups=groups)


def fewest_in_a_fold(samples: Samples) -> int:
    """Return the fewest real rows that any label has in any fold where it has some."""
    cells = (samples.y * FOLDS + folds_of(samples))[: samples.real]
    return int(cells.unique(return_counts=True)[1].min())
