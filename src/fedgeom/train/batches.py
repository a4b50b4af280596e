"""The batches of a visit: tensors shaped (step, row, ...).

`numbers` names each step's rows. A method that needs random draws adds them beside it: one for each row,
or shaped (step, 1, ...) for the batch as a whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.train.settings import PixelSettings, TrainSettings
from fedgeom.train.views import OfFirst, View, sent
from fedgeom.utils.lazy import np, torch

PADDING = -1
_VIEW_BYTES = 2**22
"""Views are made for several steps at once, which spreads the cost of each operation's call."""


def shuffled_batches(rows: int, settings: TrainSettings, key: Key) -> Tensors:
    """Each epoch's last batch is filled up with `PADDING`."""
    width = max(1, min(settings.batch_size, rows))
    rng = key.rng()
    epochs = np.full((settings.epochs, -(-rows // width) * width), PADDING)
    for epoch in epochs:
        epoch[:rows] = rng.permutation(rows)
    return {"numbers": torch.from_numpy(epochs.reshape(-1, width))}


def epoch_of_steps(batches: Tensors, settings: TrainSettings) -> torch.Tensor:
    """Shaped (step, 1), as is any value for a whole batch."""
    return torch.arange(settings.epochs).repeat_interleave(len(batches["numbers"]) // settings.epochs)[:, None]


def opens_epoch(batches: Tensors, settings: TrainSettings) -> torch.Tensor:
    return epoch_of_steps(batches, settings).diff(dim=0, prepend=torch.tensor([[-1]])) > 0


def shuffled_places(lots: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """A permutation of a batch, from a uniform draw for each row, that leaves the padding at the end."""
    return torch.where(mask > 0, lots, torch.inf).argsort()


def each_step(batches: Tensors) -> Iterator[Tensors]:
    return ({name: own[step] for name, own in batches.items()} for step in range(len(batches["numbers"])))


def image_steps(
    batches: Tensors, images: torch.Tensor, views: Mapping[str, View], settings: PixelSettings, key: Key
) -> Iterator[Tensors]:
    """Each step with the views of its images, on their device.

    BatchNorm would count padding, so there is none. Nor can it normalise one image, so such a batch is skipped.
    """
    sizes = (batches["numbers"] != PADDING).sum(1).tolist()
    placed = {name: sent(own, images) for name, own in batches.items()}
    steps = [
        {name: own[:size] for name, own in step.items()}
        for step, size in zip(each_step(placed), sizes, strict=True)
        if size > 1
    ]
    at_once = max(1, _VIEW_BYTES // (images.shape[1:].numel() * batches["numbers"].shape[1]))
    for start in range(0, len(steps), at_once):
        run = steps[start : start + at_once]
        chosen = images.index_select(0, torch.cat([step["numbers"] for step in run]))
        lengths = [len(step["numbers"]) for step in run]
        made: Tensors = {}
        for name, view in views.items():
            source = made["x"] if isinstance(view, OfFirst) else chosen
            made[name] = view(source, settings, key.child(name, start).rng())
        parts = {name: own.contiguous().split(lengths) for name, own in made.items()}
        for place, step in enumerate(run):
            yield step | {name: own[place] for name, own in parts.items()}


def cut_batch(rows: Tensors, step: Tensors) -> Tensors:
    """A step's draws, with the rows that it names. Padding repeats the site's first row, and is masked."""
    places = step["numbers"].clamp(min=0)
    batch = {name: column.index_select(0, places) for name, column in rows.items() if name not in step}
    return {**step, **batch, "mask": (step["numbers"] != PADDING).float()}
