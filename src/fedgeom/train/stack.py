"""Many sites' rows and batches, served to `train_stacked` a step at a time, shaped (site, row, ...)."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fedgeom.core.record import Tensors
from fedgeom.train.batches import PADDING
from fedgeom.utils.lazy import np, torch

_WIDE = 64
"""A column with more numbers to a row stays at its sites. Joining it would cost as much as the training."""


class Stack:
    """The rows and batches of sites that train as one computation, ordered by their number of steps, most first."""

    def __init__(self, rows: Sequence[Tensors], batches: Sequence[Tensors], rewritten: Collection[str]) -> None:
        self._draws, self._rewritten = _side_by_side(batches), rewritten
        numbers, self._sizes = self._draws["numbers"], [len(site["x"]) for site in rows]
        self._starts = torch.tensor([0, *self._sizes[:-1]]).cumsum(0)
        self._draws["mask"] = (numbers != PADDING).float()
        self._site_places = numbers.clamp(min=0).numpy()  # Padding repeats the site's first row.
        self._places = numbers.clamp(min=0) + self._starts[:, None]
        self._targets = self._places.masked_fill(numbers == PADDING, PADDING)

        columns = {name: [site[name] for site in rows] for name in rows[0] if name not in self._draws}
        apart = {
            name: col for name, col in columns.items() if col[0].shape[1:].numel() > _WIDE and name not in rewritten
        }
        self._buffers = {name: col[0].new_empty(*numbers.shape[1:], *col[0].shape[1:]) for name, col in apart.items()}
        self._copies = {
            name: [*zip(map(_as_bytes, apart[name]), _as_bytes(buffer), strict=True)]
            for name, buffer in self._buffers.items()
        }
        # The spare last row, which the padding names, takes the padding's values.
        self._joined = {name: torch.cat([*col, col[0][:1]]) for name, col in columns.items() if name not in apart}

    def batch(self, step: int, sites: int) -> Tensors:
        """Return this step's batch for the first `sites` sites. The next call overwrites it."""
        by_site, places = self._site_places[step, :sites], self._places[step, :sites]
        for copies in self._copies.values():
            for site_places, (column, slot) in zip(by_site, copies, strict=False):
                column.take(site_places, 0, slot, "clip")  # In any other mode NumPy makes a second copy.
        return (
            {name: draws[step, :sites] for name, draws in self._draws.items()}
            | {name: buffer[:sites] for name, buffer in self._buffers.items()}
            | {
                name: column.index_select(0, places.flatten()).unflatten(0, places.shape)
                for name, column in self._joined.items()
            }
        )

    def rewrite(self, step: int, values: Tensors) -> None:
        """Store this step's new values of the rewritten columns, shaped (site, row, ...)."""
        for name, new in values.items():
            self._joined[name][self._targets[step, : len(new)]] = new

    def rewritten_rows(self, site: int) -> Tensors:
        """Return one site's rewritten columns as they stand."""
        return {name: self._joined[name].narrow(0, self._starts[site], self._sizes[site]) for name in self._rewritten}


def _as_bytes(tensor: torch.Tensor) -> np.ndarray:
    """Return the tensor's memory as an array, whatever its type. NumPy gathers rows a third faster than PyTorch."""
    return tensor.contiguous().view(torch.uint8).numpy()


def _side_by_side(sites: Sequence[Tensors]) -> Tensors:
    """Stack the sites' batches as (step, site, row, ...), padded to the longest and the widest."""
    stacked = {}
    for name, first in sites[0].items():
        steps, width = (max(site[name].shape[axis] for site in sites) for axis in (0, 1))
        stacked[name] = first.new_full((steps, len(sites), width, *first.shape[2:]), PADDING * (name == "numbers"))
    for place, site in enumerate(sites):
        for name, draws in site.items():
            stacked[name][: draws.shape[0], place, : draws.shape[1]] = draws
    return stacked
