"""Corrects what Pillow makes of colour images from cameras and satellites, for `decoding.py`.

Pillow keeps only the upper 8 of 16 bits, which leaves 12-bit data black, and it takes any fourth band for transparency.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

_WHITE = {255: 255, 383: 1023, 1023: 1023, 1535: 4095, 4095: 4095, 6143: 16383, 16383: 16383, 24575: 65535}
"""A colour image's highest value, and the value that is then white: 8, 10, 12, 14 or 16 bits, with ramps between."""
_DEEP = re.compile(r"(RGB[AXa]?;16)([BLN])")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
_EXTRA_SAMPLES_TAG = 338
_OPAQUE_SHARE = 0.01
"""A TIFF's fourth band may saturate in so many pixels and still be a measurement."""


def load_bands(image: Image.Image, reopen: Callable[[], Image.Image]) -> tuple[Image.Image, bool]:
    """Load an image that is newly opened. Return it, and whether a band that it marks as transparency was dropped."""
    stored = _raw_mode(image)
    if image.mode not in ("RGB", "RGBA") or not (image.mode == "RGBA" or _DEEP.fullmatch(stored)):
        image.load()
        return image, False
    is_tiff = image.format == "TIFF"
    is_marked = not is_tiff or bool(getattr(image, "tag_v2", {}).get(_EXTRA_SAMPLES_TAG))
    unmultiplied = stored.replace("RGBa", "RGBA")  # Pillow would divide the colours by the fourth band.
    pixels = np.asarray(image if unmultiplied == stored else _read_as(reopen(), unmultiplied))
    rescaled = None
    if (deep := _DEEP.fullmatch(unmultiplied)) and pixels[..., :3].max() <= max(_WHITE) >> 8:
        rescaled = _rescaled(pixels, np.asarray(_read_as(reopen(), deep[1] + _OTHER_BYTE[deep[2]])))
    pixels = pixels if rescaled is None else rescaled
    is_measurement = pixels.shape[2] == 4 and _is_measurement(pixels[..., 3], is_tiff, is_marked)
    if rescaled is None and not is_measurement:
        image.load()
        return image, False
    corrected = Image.fromarray(pixels[..., :3] if is_measurement else pixels)
    corrected.info = {"exif": image.info["exif"]} if "exif" in image.info else {}
    return corrected, is_measurement and is_marked


def _raw_mode(image: Image.Image) -> str:
    """Return Pillow's name for how the pixels are stored, such as `RGB;16B`."""
    arguments: Any = next((tile.args for tile in getattr(image, "tile", ())), "")
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _read_as(image: Any, raw_mode: str) -> Image.Image:
    """Decode as if the pixels were stored otherwise. In the other byte order, Pillow keeps the lower 8 bits."""
    image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in image.tile
    ]
    image.load()
    return image


def _rescaled(upper: np.ndarray, lower: np.ndarray) -> np.ndarray | None:
    """Return the 16-bit pixels in 8 bits, by the range that they fill, or None if they are a widened 8-bit image."""
    if np.array_equal(upper[..., :3], lower[..., :3]) or not lower[..., :3].any():
        return None
    values, scaled = upper.astype(np.uint16) << 8 | lower, np.empty_like(upper)
    for bands in (slice(3), slice(3, None)):
        white = np.interp(values[..., bands].max(initial=0), list(_WHITE), list(_WHITE.values()))
        table = (np.arange(2**16) * (256 / (white + 1))).clip(max=255).astype(np.uint8)
        scaled[..., bands] = table[values[..., bands]]
    return scaled


def _is_measurement(band: np.ndarray, is_tiff: bool, is_marked: bool) -> bool:
    """Transparency is opaque where the subject is, and mostly either opaque or clear."""
    opaque, clear = np.mean(band == 255), np.mean(band == 0)
    if not is_marked:
        return bool(clear == 1 or opaque + clear < 0.5)
    return bool(opaque <= _OPAQUE_SHARE * is_tiff and clear < 0.5 and band.min() < band.max() and np.median(band) < 250)
