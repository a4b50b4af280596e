"""Ways in which one site disagrees with the others, which it can find by itself from pooled sums."""

from __future__ import annotations

import math

from fedgeom.stats.constants import FEDJOINT
from fedgeom.utils.lazy import torch

_OTHER_SCALE = 3
"""A ratio of standard deviations. Between domains as unlike as photographs and sketches it is at most 2."""
_UNRELATED = 0.05
"""A `similarity`. Between such domains it is at least 0.15."""
_FEWEST_FEATURES = 64
"""With fewer, the directions that vary are those of the classes that a site happens to hold."""


def contradictions(here: torch.Tensor, elsewhere: torch.Tensor) -> list[tuple[int, int]]:
    """Return the pairs of labels such that a class mostly gets the first at this site and the second at the others.

    Both arguments are counts shaped (label, class). The result does not depend on which side the model has taken.
    """
    ours, theirs = _usual_labels(here), _usual_labels(elsewhere)
    differ = (ours != theirs) & (ours >= 0) & (theirs >= 0)
    return sorted(set(zip(ours[differ].tolist(), theirs[differ].tolist(), strict=True)))


def _usual_labels(counts: torch.Tensor) -> torch.Tensor:
    """Return, for each class, the label that beyond doubt over half its rows get, or −1 if there is none."""
    (most, labels), rows = counts.max(0), counts.sum(0)
    return torch.where(most > (rows + FEDJOINT.beyond_doubt * rows.sqrt()) / 2, labels, -1)


def log_size_sums(z: torch.Tensor) -> torch.Tensor:
    """Return 1, l and l² for the log standard deviation l of a site's rows, or zeros if it cannot be told."""
    deviation = float((z - z.mean(0)).norm()) / math.sqrt(len(z) - 1) if len(z) >= FEDJOINT.few_rows else 0
    return torch.tensor([1, math.log(deviation), math.log(deviation) ** 2] if deviation else [0, 0, 0]).double()


def sizes_differ(pooled: torch.Tensor) -> bool:
    """Return whether some site's inputs are on another scale, given the total of all sites' `log_size_sums`."""
    sites, total, squares = pooled.tolist()
    # One site that lies g from all the others gives a sum of squared deviations of g²·(sites − 1)/sites.
    return sites > 1 and squares - total**2 / sites > math.log(_OTHER_SCALE) ** 2 * (sites - 1) / sites


def has_other_size(here: torch.Tensor, pooled: torch.Tensor) -> bool:
    """Return whether this site's inputs are on another scale than most sites', given the `log_size_sums`."""
    sites, total, squares = pooled.tolist()
    if not here[0] or sites < 2:
        return False
    offset, variance = float(here[1]) - total / sites, squares / sites - (total / sites) ** 2
    # Of two groups of sites, only the smaller lies a standard deviation or more from the mean.
    return offset**2 > 0.99 * variance and abs(offset) * sites / (sites - 1) > math.log(_OTHER_SCALE)


def has_other_directions(x: torch.Tensor, variances: torch.Tensor, rows: int) -> bool:
    """Return whether the directions in which a site's inputs vary have nothing to do with those of the other sites.

    One encoder spreads all images along much the same directions, whatever they show, and two encoders do not.

    Args:
        x: The site's inputs along the pooled principal axes, less the pooled mean, shaped (row, axis).
        variances: The pooled variance along each axis.
        rows: The number of rows at all sites.
    """
    if min(len(x), rows - len(x)) < FEDJOINT.few_rows or x.shape[1] < _FEWEST_FEATURES:
        return False
    return similarity(x, variances, rows) < _UNRELATED


def similarity(x: torch.Tensor, variances: torch.Tensor, rows: int) -> float:
    """Return the cosine between the site's covariance and the others', each less its round part.

    It is 1 if either is too nearly round to have directions. The arguments are those of `has_other_directions`.
    """
    counts, total, second = (len(x), rows - len(x)), x.sum(0), x.T @ x
    scatters = (second, rows * variances.diag() - second)
    here, elsewhere = (scatter - total.outer(total) / count for scatter, count in zip(scatters, counts, strict=True))

    def overlap(first: torch.Tensor, second: torch.Tensor) -> float:
        return float(len(first) * (first * second).sum() / (first.trace() * second.trace())) - 1

    # Sampling alone adds width/rows to a covariance's overlap with itself.
    shapes = overlap(here, here) - len(here) / counts[0], overlap(elsewhere, elsewhere) - len(here) / counts[1]
    return overlap(here, elsewhere) / math.sqrt(shapes[0] * shapes[1]) if min(shapes) > 1 else 1
