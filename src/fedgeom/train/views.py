"""Random views of whole batches of images, shaped (image, height, width, channel), made on the images' device.

A stage names the views that it trains on, and `image_steps` makes them. The draws are made on the CPU, one for each
image, so nothing waits for the device and a seed gives the same views on every device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fedgeom.train.image_operations import JITTERS, STRONG_OPERATIONS, Operation, colour, rotate, unchanged
from fedgeom.train.settings import PixelSettings
from fedgeom.utils.lazy import np, torch

View: TypeAlias = "Callable[[torch.Tensor, PixelSettings, np.random.Generator], torch.Tensor]"

_GREY = (125, 123, 114)
_STRONG_DEPTH = 3


def weak(images: torch.Tensor, settings: PixelSettings, rng: np.random.Generator) -> torch.Tensor:
    """Flip each image by chance, and shift it with its edge mirrored."""
    return _shifted(planar(images), settings, rng).permute(0, 2, 3, 1)


def strong(images: torch.Tensor, settings: PixelSettings, rng: np.random.Generator) -> torch.Tensor:
    """Apply RandAugment's three random operations at random strengths, a grey square, and then the weak view."""
    planes = planar(images)
    for _ in range(_STRONG_DEPTH):
        choices = rng.integers(len(STRONG_OPERATIONS), size=len(planes))
        planes = apply_chosen(planes, STRONG_OPERATIONS, choices, rng.random(len(planes), np.float32))
    if settings.cutout:
        planes = _with_grey_square(planes, rng)
    return _shifted(planes, settings, rng).permute(0, 2, 3, 1)


def strong_of_one(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the strong view of one image at the default settings, which is an encoder's second view."""
    return strong(torch.tensor(image)[None], PixelSettings(), rng)[0].contiguous().numpy()


@dataclass(frozen=True)
class OfFirst:
    """A view that is made from the batch's view `x`, and not from the original images."""

    view: View

    def __call__(self, images: torch.Tensor, settings: PixelSettings, rng: np.random.Generator) -> torch.Tensor:
        return self.view(images, settings, rng)


def jittered(images: torch.Tensor, settings: PixelSettings, rng: np.random.Generator) -> torch.Tensor:
    """Return FedLSR's view: a flip by chance, shuffled colour changes 4 times in 5, and grey 1 time in 5."""
    planes, count = _shifted(planar(images), settings.model_copy(update={"shift": 0}), rng), len(images)
    orders = rng.permuted(np.tile(np.arange(1, len(JITTERS)), (count, 1)), axis=1) * (rng.random((count, 1)) < 0.8)
    for choices in orders.T:
        planes = apply_chosen(planes, JITTERS, choices, rng.random(count, np.float32))
    greyed = (rng.random(count) < 0.2).astype(np.int64)
    return apply_chosen(planes, (unchanged, colour), greyed, np.zeros(count, np.float32)).permute(0, 2, 3, 1)


def rotated(images: torch.Tensor, settings: PixelSettings, rng: np.random.Generator) -> torch.Tensor:
    """Rotate each image by up to 30° either way."""
    return rotate(planar(images), to_device_of(rng.random(len(images), np.float32), images)).permute(0, 2, 3, 1)


def planar(images: torch.Tensor) -> torch.Tensor:
    """Return the images shaped (image, channel, height, width), as the operations take them."""
    return images.permute(0, 3, 1, 2).contiguous()


def apply_chosen(
    planes: torch.Tensor, operations: Sequence[Operation], choices: np.ndarray, strengths: np.ndarray
) -> torch.Tensor:
    """Give each image the operation that `choices` names. Each operation runs once, on all of its images."""
    order = np.argsort(choices, kind="stable")
    counts = np.bincount(choices, minlength=len(operations)).tolist()
    groups = planes.index_select(0, to_device_of(order, planes)).split(counts)
    grouped = to_device_of(strengths[order], planes).split(counts)
    done = [do(group, amount) for do, group, amount in zip(operations, groups, grouped, strict=True) if len(group)]
    return torch.cat(done).index_select(0, to_device_of(order.argsort(), planes))


def to_device_of(draws: np.ndarray | torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Copy draws to a tensor's device. They are pinned for CUDA, which would otherwise wait for its stream first."""
    draws = torch.as_tensor(draws)
    if tensor.is_cuda and draws.is_cpu:
        return draws.contiguous().pin_memory().to(tensor.device, non_blocking=True)
    return draws.to(tensor.device)


def _with_grey_square(planes: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    count, _, height, width = planes.shape
    reach = (rng.random((count, 1)) * width / 2).astype(np.int64) // 2

    def covered(size: int) -> torch.Tensor:
        offsets = np.arange(size) - rng.integers(size, size=(count, 1))
        return to_device_of((((offsets >= -reach) & (offsets < reach)) * 255).astype(np.uint8), planes)

    square = covered(height)[:, None, :, None] & covered(width)[:, None, None, :]
    # With bit masks, as `torch.where` on bytes is several times slower.
    return (planes & ~square) | (to_device_of(np.array(_GREY, np.uint8), planes)[:, None, None] & square)


def _shifted(planes: torch.Tensor, settings: PixelSettings, rng: np.random.Generator) -> torch.Tensor:
    count, channels, height, width = planes.shape

    def sources(size: int) -> np.ndarray:
        margin = int(size * settings.shift)
        mirrored = np.pad(np.arange(size), margin, mode="reflect")
        return mirrored[rng.integers(2 * margin + 1, size=(count, 1)) + np.arange(size)]

    rows, columns = sources(height), sources(width)
    columns = np.where((rng.random((count, 1)) < 0.5) & settings.flip, width - 1 - columns, columns)
    lines = np.arange(count * channels).reshape(count, channels, 1) * height + rows[:, None]
    moved = planes.view(-1, width).index_select(0, to_device_of(lines.ravel(), planes)).view_as(planes)
    return moved.gather(3, to_device_of(columns, planes)[:, None, None].expand_as(planes))
