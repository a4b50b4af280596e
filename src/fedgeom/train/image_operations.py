"""Pillow's image operations on whole batches of bytes, shaped (image, channel, height, width). `views` applies them.

Each takes a strength or factor for every image, shaped (image,), and rounds as Pillow does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from fedgeom.utils.lazy import torch

Operation: TypeAlias = "Callable[[torch.Tensor, torch.Tensor], torch.Tensor]"

_LUMA = (19595, 38470, 7471)
"""Pillow's weights of red, green and blue, in 65,536ths."""


def unchanged(images: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
    """Return the images as they are."""
    return images


def autocontrast(images: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
    """Stretch each channel of each image to the range from 0 to 255. The strength is ignored."""
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    varies = high > low
    # The nudge keeps a whole number that single precision puts a hair too low from being rounded down.
    stretch = torch.where(varies, 255.0001 / (high - low), 1)
    return (images - low * varies).float().mul_(stretch).byte()


def equalise(images: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
    """Flatten the histogram of each channel of each image. The strength is ignored."""
    levels = images.flatten(2).long()
    ones = levels.new_ones(1, dtype=torch.int32).expand_as(levels)
    counts = ones.new_zeros(*levels.shape[:2], 256).scatter_add_(2, levels, ones).float()
    brightest = counts.gather(2, images.flatten(2).amax(2, keepdim=True).long())
    step = ((levels.shape[2] - brightest) / 255).floor()
    table = ((counts.cumsum(2) - counts + (step / 2).floor()) / step).clamp(max=255)
    table = torch.where(step > 0, table, torch.arange(256, device=images.device)).byte()
    return table.gather(2, levels).view_as(images)


def posterise(images: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
    """Keep between 4 bits of each level, at a strength of 0, and all 8, at a strength of 1."""
    dropped = 4 - (5 * strength).long().clamp(max=4)
    return images & _each((256 - 2**dropped).byte())


def solarise(images: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
    """Invert every level from a threshold up. The threshold runs from 0 to 256 with the strength."""
    threshold = _each((257 * strength).long())
    inverted = (images >= threshold.clamp(max=255).byte()).view(torch.uint8) * ((threshold < 256) * 255).byte()
    return images ^ inverted


def grey(images: torch.Tensor) -> torch.Tensor:
    """Return the luma as one channel of whole numbers in floats. The sums stay under 2²⁴, and so are exact."""
    red, green, blue = images.float().split(1, dim=1)
    return (red * _LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2]).add_(2**15).div_(2**16).floor_()


def blend(images: torch.Tensor, plain: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
    """Interpolate between `plain`, at a factor of 0, and the images, at a factor of 1."""
    return images.float().sub_(plain).mul_(_each(factor)).add_(plain).clamp_(0, 255).byte()


def brightness(images: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
    """Multiply every level by the factor."""
    return images.float().mul_(_each(factor)).clamp_(max=255).byte()


def colour(images: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
    """Scale the saturation by the factor, so that 0 gives a grey image."""
    return blend(images, grey(images), factor)


def contrast(images: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
    """Scale each level's distance from the image's mean luma by the factor."""
    return blend(images, (grey(images).mean((2, 3), keepdim=True) + 0.5).floor(), factor)


def sharpness(images: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
    """Blend with a 3×3 mean in which the centre counts five times. The border is left as it is."""
    smooth = images.float()
    rows = smooth[..., :-2, :] + smooth[..., 1:-1, :] + smooth[..., 2:, :]
    inner = smooth[..., 1:-1, 1:-1]
    inner.mul_(4).add_(rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]).div_(13).round_()
    return blend(images, smooth, factor)


def hue(images: torch.Tensor, turn: torch.Tensor) -> torch.Tensor:
    """Turn each image's colours by a share of the colour wheel."""
    levels = images.float()
    red, green, blue = levels.split(1, dim=1)
    high = levels.amax(1, keepdim=True)
    chroma = high - levels.amin(1, keepdim=True)
    along = torch.where(high == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(high == red, green - blue, along) / chroma.clamp(min=1) + 6 * _each(turn)
    places = (sixths + torch.arange(5, 0, -2, device=images.device)[:, None, None]) % 6
    return (high - chroma * torch.minimum(places, 4 - places).clamp(0, 1)).round().byte()


def affine(images: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """Resample each image at the points that its 2×3 matrix gives, by nearest neighbour. The outside is black."""
    count, channels, height, width = images.shape
    across, down = (torch.arange(size, device=images.device) + 0.5 for size in (width, height))

    def source(row: torch.Tensor, size: int) -> torch.Tensor:
        """Counted in an image with a black frame."""
        per_column, per_row, shift = row[:, :, None, None].unbind(1)
        return (per_column * across + (per_row * down[:, None] + shift + 1)).clamp_(0, size + 1).int()

    places = source(matrices[:, 0], width).add_(source(matrices[:, 1], height), alpha=width + 2).long()
    framed = torch.nn.functional.pad(images, (1, 1, 1, 1)).flatten(2)
    return framed.gather(2, places.view(count, 1, -1).expand(-1, channels, -1)).view_as(images)


def rotate(images: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
    """Rotate about the centre, from -30° at a strength of 0 to 30° at a strength of 1."""
    angle = -math.radians(30) * (2 * strength - 1)
    cos, sin, (y, x) = angle.cos(), angle.sin(), (size / 2 for size in images.shape[2:])
    entries = [cos, sin, x - cos * x - sin * y, -sin, cos, y + sin * x - cos * y]
    return affine(images, torch.stack(entries, dim=1).view(-1, 2, 3))


def _distorting(row: int, column: int) -> Operation:
    """Move one entry of the identity by up to ±0.3: a shear, or in the last column a shift by that share."""

    def operation(images: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
        matrices = torch.eye(2, 3, device=images.device).repeat(len(images), 1, 1)
        matrices[:, row, column] = 0.3 * (2 * strength - 1) * (images.shape[3 - row] if column == 2 else 1)
        return affine(images, matrices)

    return operation


def _weakening(enhance: Operation) -> Operation:
    return lambda images, strength: enhance(images, 0.05 + 0.9 * strength)


def _jittering(enhance: Operation) -> Operation:
    return lambda images, strength: enhance(images, 0.2 + 1.6 * strength)


def _each(values: torch.Tensor) -> torch.Tensor:
    return values[:, None, None, None]


STRONG_OPERATIONS: tuple[Operation, ...] = (
    unchanged,
    autocontrast,
    equalise,
    posterise,
    solarise,
    rotate,
    *map(_weakening, (brightness, colour, contrast, sharpness)),
    *(_distorting(*entry) for entry in ((0, 1), (0, 2), (1, 0), (1, 2))),
)
"""The fourteen operations of FedRG's RandAugment. Each takes a strength from 0 to 1."""
JITTERS: tuple[Operation, ...] = (
    unchanged,
    *map(_jittering, (brightness, contrast, colour)),
    lambda images, strength: hue(images, 0.4 * strength - 0.2),
)
"""The identity, and then the four changes of colour of FedLSR's second view."""
