"""Chooses the rows that the sites hold out while a study is tuned. `Partition.holding_out` calls it."""

from __future__ import annotations

from fedgeom.core.random import Key
from fedgeom.data.groups import SiteRows
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np


def held_out_rows(groups: np.ndarray, sites: SiteRows, share: float, key: Key) -> np.ndarray:
    """Return a boolean for each row, which is true for a random `share` of the groups. No label is looked at.

    A group is held out whole, even if it spans sites, and every site keeps at least one group to train on.

    Args:
        groups: A hash for each row, which copies and the rows of one patient or object share.
        sites: Each site's row numbers. A row that is at no site is never held out.
        share: The share of the groups to hold out.
        key: The source of randomness.
    """
    used = np.concatenate(list(sites.values()))
    names, group = np.unique(groups[used], return_inverse=True)
    is_held = key.rng().permutation(len(names)) < max(1, round(share * len(names)))
    for at_site in np.split(group, np.cumsum([len(rows) for rows in sites.values()])[:-1]):
        if is_held[at_site].all():
            is_held[at_site[:1]] = False
    if not is_held.any():
        raise InputError(
            "The sites have too few distinct rows or groups to hold any out for tuning. Use fewer sites, or raise "
            "tuning.validation_share."
        )
    held = np.zeros(len(groups), bool)
    held[used] = is_held[group]
    return held
