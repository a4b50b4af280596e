"""Faults of rows other than a wrong label, for fedjoint's audit.

`z` holds the whitened features, shaped (row, feature), and `logits` the out-of-fold logits, shaped (class, row).
"""

from __future__ import annotations

from fedgeom.stats.label_noise import logit_margin
from fedgeom.utils.lazy import torch

_FEWEST_ROWS = 50
_NO_CLASS_DEVIATIONS = 3.5
_NEIGHBOUR = 6
_DUPLICATE_RATIO = 0.3
"""Of squared distances: to the other row, against that to the sixth neighbour."""
_DUPLICATE_DISTANCE = 0.5
"""Squared. Two rows at random are 2 apart."""
_COPY_DISTANCE = 1e-5
_FEWEST_FEATURES = 64
"""With fewer, rows are close by chance, and only copies count."""
_BLOCK_ROWS = 4096


def of_no_class(z: torch.Tensor, variances: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """Return whether each row lies far from all data while no class claims it, by the standards of its site."""
    if len(z) < _FEWEST_ROWS:
        return torch.zeros(len(z), dtype=torch.bool)
    distance = (z.square() @ (1 / variances.clamp(min=1e-4 * variances.mean()))).log()
    return _deviations(_deviations(distance) - _deviations(logit_margin(logits))) > _NO_CLASS_DEVIATIONS


def near_duplicates(z: torch.Tensor, y: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """Return, for each row, the number of one that is nearly the same but has another label, or −1.

    They look alike to a head, so one of them has a label that it does not predict, and only such rows are
    looked up. At a large site they are compared with a block of rows of like prediction, not with all.
    """
    found, predicted = torch.full_like(y, -1), logits.argmax(0)
    order = z[:, -2].argsort(stable=True)  # The strongest direction.
    for rows in order[predicted[order].argsort(stable=True)].tensor_split(-(-len(y) // _BLOCK_ROWS)):
        asked = rows[y[rows] != predicted[rows]]
        if len(rows) <= _NEIGHBOUR or not len(asked):
            continue
        distances, places = torch.cdist(z[asked], z[rows]).square_().topk(_NEIGHBOUR + 1, largest=False)
        reach = (_DUPLICATE_RATIO * distances[:, -1:]).clamp(max=_DUPLICATE_DISTANCE) * (z.shape[1] > _FEWEST_FEATURES)
        neighbours = rows[places]
        clash = (distances <= reach.clamp(min=_COPY_DISTANCE)) & (y[neighbours] != y[asked, None])
        for rank in reversed(range(_NEIGHBOUR + 1)):  # So that the nearest prevails.
            first, second = asked[clash[:, rank]], neighbours[clash[:, rank], rank]
            found[first], found[second] = second, first
    return found


def _deviations(values: torch.Tensor) -> torch.Tensor:
    """Return the distances from the median in robust standard deviations, which outliers do not stretch."""
    centred = values - values.median()
    spread = 1.48 * centred.abs().median()
    return centred / spread if spread > 0 else torch.zeros_like(centred)
