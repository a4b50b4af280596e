"""The batches of a visit: tensors shaped (step, row, ...).

`numbers` names each step's rows. A method that needs random draws adds them beside it.
"""

from __future__ import annotations

from collections.abc import Sequence

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.lazy import np, torch
from fedgeom.train.settings import TrainSettings

PADDING = -1


def shuffled_batches(rows: int, settings: TrainSettings, key: Key) -> Tensors:
    """Each epoch's last batch is filled up with `PADDING`."""
    width = min(settings.batch_size, rows)
    rng = key.rng()
    epochs = np.full((settings.epochs, -(-rows // width) * width), PADDING)
    for epoch in epochs:
        epoch[:rows] = rng.permutation(rows)
    return {"numbers": torch.from_numpy(epochs.reshape(-1, width))}


def cut_batch(rows: Tensors, step: Tensors, offset: torch.Tensor | int = 0) -> Tensors:
    """A step's draws, with the rows that it names. Padding repeats the site's first row, and is masked."""
    numbers = step["numbers"]
    places = (numbers.clamp(min=0) + offset).flatten()
    batch = {name: column.index_select(0, places).unflatten(0, numbers.shape) for name, column in rows.items()}
    return {**step, **batch, "mask": (numbers != PADDING).float()}


def stack_batches(sites: Sequence[Tensors]) -> Tensors:
    """The sites' batches side by side, as (step, site, row, ...), padded to the longest and widest."""
    steps, width = (max(site["numbers"].shape[axis] for site in sites) for axis in (0, 1))
    stacked = {
        name: first.new_full((steps, len(sites), width, *first.shape[2:]), PADDING if name == "numbers" else 0)
        for name, first in sites[0].items()
    }
    for place, site in enumerate(sites):
        for name, own in site.items():
            stacked[name][: own.shape[0], place, : own.shape[1]] = own
    return stacked
