"""FedRG's strong view of one image with Pillow, as the reference for the batched one."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

_GREY = (125, 123, 114)


def _enhance(kind: type) -> Callable[[Image.Image, float], Image.Image]:
    return lambda image, strength: kind(image).enhance(0.05 + 0.9 * strength)


def _affine(place: int) -> Callable[[Image.Image, float], Image.Image]:
    """Move one entry of the identity by up to ±0.3: 1 and 3 shear, 2 and 5 shift by that share."""

    def operation(image: Image.Image, strength: float) -> Image.Image:
        matrix = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
        matrix[place] = 0.3 * (2 * strength - 1) * {2: image.width, 5: image.height}.get(place, 1)
        return image.transform(image.size, Image.Transform.AFFINE, matrix)

    return operation


_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Sharpness)
OPERATIONS: tuple[Callable[[Image.Image, float], Image.Image], ...] = (
    lambda image, strength: image,
    lambda image, strength: ImageOps.autocontrast(image),
    lambda image, strength: ImageOps.equalize(image),
    lambda image, strength: ImageOps.posterize(image, 4 + int(5 * strength)),
    lambda image, strength: ImageOps.solarize(image, int(257 * strength)),
    lambda image, strength: image.rotate(30 * (2 * strength - 1)),
    *map(_enhance, _ENHANCERS),
    *map(_affine, (1, 2, 3, 5)),
)


def strong_view(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Three random operations, a grey square, a flip by chance, and a shift."""
    for choice in rng.integers(len(OPERATIONS), size=3):
        image = OPERATIONS[choice](image, rng.random())
    pixels, (width, height) = np.array(image), image.size
    side, (x, y) = int(rng.random() * width / 2), rng.integers(image.size)
    pixels[max(y - side // 2, 0) : y + side // 2, max(x - side // 2, 0) : x + side // 2] = _GREY
    if rng.random() < 0.5:
        pixels = pixels[:, ::-1]
    margin = width // 8  # The paper pads 32 pixels by 4.
    left, top = rng.integers(2 * margin + 1, size=2)
    padded = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), mode="reflect")
    return Image.fromarray(padded[top : top + height, left : left + width])
