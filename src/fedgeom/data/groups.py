"""Groups rows by a column's value, and finds the rows that must share a fold. `pipeline/partition.py` uses both."""

from __future__ import annotations

from typing import TypeAlias

from fedgeom.data.names import in_natural_order
from fedgeom.utils.lazy import np

SiteRows: TypeAlias = "dict[str, np.ndarray]"
"""Each site's row numbers."""


def rows_by_value(values: np.ndarray) -> SiteRows:
    """Return the row numbers of each distinct value, with the values in natural order."""
    rows: dict[str, list[int]] = {}
    for row, value in enumerate(values):
        rows.setdefault(value, []).append(row)
    return {value: np.array(rows[value]) for value in in_natural_order(rows)}


def fold_groups(hashes: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return a hash for each row, shared by all rows that are linked as copies or as being of one patient or object.

    Args:
        hashes: The hash of each row's content.
        groups: The name of each row's group, which is empty for a row that has none. None if no row has one.
    """
    if groups is None or not (named := np.flatnonzero(groups != "")).size:
        return hashes
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    contents, content = np.unique(hashes, return_inverse=True)
    names, name = np.unique(groups[named], return_inverse=True)
    nodes = len(contents) + len(names)
    links = coo_array((np.ones(len(named)), (content[named], len(contents) + name)), shape=(nodes, nodes))
    count, component = connected_components(links, directed=False)
    least = np.full(count, hashes.max())
    np.minimum.at(least, component[content], hashes)
    return least[component[content]]
