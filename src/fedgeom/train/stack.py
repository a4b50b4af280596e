"""Many sites' rows and batches, served a step at a time, shaped (site, row, ...)."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fedgeom.core.record import Tensors
from fedgeom.train.batches import PADDING
from fedgeom.utils.lazy import torch

_WIDE = 64
"""A column with more numbers to a row stays at its sites. Joining it would cost as much as the training."""


class Stack:
    """The sites must be ordered by their number of steps, most first."""

    def __init__(self, rows: Sequence[Tensors], batches: Sequence[Tensors], rewritten: Collection[str]) -> None:
        self._draws, self._rewritten = _side_by_side(batches), rewritten
        numbers, self._sizes = self._draws["numbers"], [len(own["x"]) for own in rows]
        self._starts = torch.tensor([0, *self._sizes[:-1]]).cumsum(0)
        self._draws["mask"] = (numbers != PADDING).float()
        self._own_places = numbers.clamp(min=0)  # Padding repeats the site's first row.
        self._places = self._own_places + self._starts[:, None]

        columns = {name: [own[name] for own in rows] for name in rows[0] if name not in self._draws}
        self._apart = {
            name: own for name, own in columns.items() if own[0].shape[1:].numel() > _WIDE and name not in rewritten
        }
        self._buffers = {
            name: own[0].new_empty(*numbers.shape[1:], *own[0].shape[1:]) for name, own in self._apart.items()
        }
        self._slots = {name: buffer.unbind() for name, buffer in self._buffers.items()}
        # The spare last row, which the padding names, takes the padding's values.
        self._joined = {name: torch.cat([*own, own[0][:1]]) for name, own in columns.items() if name not in self._apart}

    def batch(self, step: int, sites: int) -> Tensors:
        """Of the first sites. It is overwritten by the next."""
        own_places, places = self._own_places[step, :sites].unbind(), self._places[step, :sites]
        for name, columns in self._apart.items():
            for own, column, slot in zip(own_places, columns, self._slots[name], strict=False):
                torch.index_select(column, 0, own, out=slot)
        return (
            {name: own[step, :sites] for name, own in self._draws.items()}
            | {name: buffer[:sites] for name, buffer in self._buffers.items()}
            | {
                name: own.index_select(0, places.flatten()).unflatten(0, places.shape)
                for name, own in self._joined.items()
            }
        )

    def rewrite(self, step: int, values: Tensors) -> None:
        for name, own in values.items():
            is_padding = self._draws["numbers"][step, : len(own)] == PADDING
            self._joined[name][self._places[step, : len(own)].masked_fill(is_padding, PADDING)] = own

    def rewritten_rows(self, site: int) -> Tensors:
        return {name: self._joined[name].narrow(0, self._starts[site], self._sizes[site]) for name in self._rewritten}


def _side_by_side(sites: Sequence[Tensors]) -> Tensors:
    """As (step, site, row, ...), padded to the longest and widest."""
    stacked = {}
    for name, first in sites[0].items():
        steps, width = (max(site[name].shape[axis] for site in sites) for axis in (0, 1))
        stacked[name] = first.new_full((steps, len(sites), width, *first.shape[2:]), PADDING * (name == "numbers"))
    for place, site in enumerate(sites):
        for name, own in site.items():
            stacked[name][: own.shape[0], place, : own.shape[1]] = own
    return stacked
