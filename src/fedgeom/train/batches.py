"""The batches of one visit to a site, as tensors shaped (step, row, ...). The training loop cuts its rows by them.

The entry `numbers` holds the row numbers of each step. A method that needs random draws adds them beside it, either
one for each row, or shaped (step, 1, ...) for the batch as a whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.train.settings import PixelSettings, TrainSettings
from fedgeom.train.views import OfFirst, View, to_device_of
from fedgeom.utils.lazy import np, torch

PADDING = -1
_VIEW_BYTES = 2**22
"""Views are made for several steps at once, which spreads the cost of each operation's call."""


def shuffled_batches(rows: int, settings: TrainSettings, key: Key) -> Tensors:
    """Return the row numbers of every step, shuffled anew for each epoch, whose last batch ends in `PADDING`."""
    width = max(1, min(settings.batch_size, rows))
    rng = key.rng()
    epochs = np.full((settings.epochs, -(-rows // width) * width), PADDING)
    for epoch in epochs:
        epoch[:rows] = rng.permutation(rows)
    return {"numbers": torch.from_numpy(epochs.reshape(-1, width))}


def epoch_of_steps(batches: Tensors, settings: TrainSettings) -> torch.Tensor:
    """Return the epoch of each step, counted from 0 and shaped (step, 1)."""
    return torch.arange(settings.epochs).repeat_interleave(len(batches["numbers"]) // settings.epochs)[:, None]


def opens_epoch(batches: Tensors, settings: TrainSettings) -> torch.Tensor:
    """Return whether each step is the first of its epoch, shaped (step, 1)."""
    return epoch_of_steps(batches, settings).diff(dim=0, prepend=torch.tensor([[-1]])) > 0


def shuffled_places(draws: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Return a permutation of a batch that leaves its padding at the end, given a uniform draw for each row."""
    return torch.where(mask > 0, draws, torch.inf).argsort()


def each_step(batches: Tensors) -> Iterator[Tensors]:
    """Yield the row numbers and draws of one step at a time."""
    return ({name: draws[step] for name, draws in batches.items()} for step in range(len(batches["numbers"])))


def image_steps(
    batches: Tensors, images: torch.Tensor, views: Mapping[str, View], settings: PixelSettings, key: Key
) -> Iterator[Tensors]:
    """Yield each step's row numbers and draws together with the random `views` of its images, on the images' device.

    Padding is removed, because BatchNorm would count it. A batch of one image is skipped, because BatchNorm cannot
    normalise it.
    """
    sizes = (batches["numbers"] != PADDING).sum(1).tolist()
    placed = {name: to_device_of(draws, images) for name, draws in batches.items()}
    steps = [
        {name: draws[:size] for name, draws in step.items()}
        for step, size in zip(each_step(placed), sizes, strict=True)
        if size > 1
    ]
    at_once = max(1, _VIEW_BYTES // (images.shape[1:].numel() * batches["numbers"].shape[1]))
    for start in range(0, len(steps), at_once):
        chunk = steps[start : start + at_once]
        chosen = images.index_select(0, torch.cat([step["numbers"] for step in chunk]))
        lengths = [len(step["numbers"]) for step in chunk]
        made: Tensors = {}
        for name, view in views.items():
            source = made["x"] if isinstance(view, OfFirst) else chosen
            made[name] = view(source, settings, key.child(name, start).rng())
        parts = {name: batch.contiguous().split(lengths) for name, batch in made.items()}
        for place, step in enumerate(chunk):
            yield step | {name: pieces[place] for name, pieces in parts.items()}


def cut_batch(rows: Tensors, step: Tensors) -> Tensors:
    """Return a step's draws, the rows that it names, and a `mask` that is 0 for padding, which repeats row 0."""
    places = step["numbers"].clamp(min=0)
    batch = {name: column.index_select(0, places) for name, column in rows.items() if name not in step}
    return {**step, **batch, "mask": (step["numbers"] != PADDING).float()}
