"""Decodes images of any kind to upright 8-bit RGB, for the featurizers and for thumbnails."""

from __future__ import annotations

import hashlib
import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from fedgeom.data import limits
from fedgeom.data.images.bands import load_bands
from fedgeom.data.images.files import conversion_recipe

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
"""Not all that Pillow knows: some of its readers start other programs."""
_WHITE = {1: 1, 64: 255, 255: 255, 1023: 4095, 4095: 4095, 16383: 65535, 65535: 65535}
"""An image's highest value, and the value that is then white. Between them is a ramp and not a step, so
that one hot pixel cannot darken a picture sixteenfold."""
_PHOTOMETRIC_TAG, _WHITE_IS_ZERO = 262, 0
_DECODING_VERSION = b"2"
"""Raise it whenever a file would decode to other pixels. How a JPEG decodes has never changed, so it has none."""

PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 2**24)  # Editors leave megabytes of history there.
# We have a limit of our own, and a broken EXIF block is no reason to stop.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")


class UnusableImageError(Exception):
    """An image cannot be decoded. The message completes the sentence "The row was skipped because ..."."""


def read_file(path: Path) -> bytes:
    """Return an image file's bytes, or raise an `UnusableImageError` if it is missing, unreadable or too large."""
    try:
        if not path.is_file():
            raise UnusableImageError("its file does not exist")
        if path.stat().st_size > limits.IMAGE_BYTES:
            raise UnusableImageError(f"its file is over the limit of {limits.IMAGE_BYTES:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise UnusableImageError(f"its file cannot be read: {error.strerror}") from None


def decode(source: Any, enough: int | None = None) -> Image.Image:
    """Return an image as upright 8-bit RGB, or raise an `UnusableImageError`. Of several frames, the first is taken.

    Args:
        source: A path, a file's bytes, a Pillow image or an array.
        enough: If sides of so many pixels will do, a JPEG is decoded smaller, which is much quicker.
    """
    source = read_file(source) if isinstance(source, Path) else source
    try:
        image = _open(source)
        _require_sane_size(*image.size)
        if enough and isinstance(source, bytes):
            image.draft(None, (enough, enough))
        if isinstance(source, bytes):
            image = load_bands(image, lambda: _open(source))[0]
        image.load()
        # Pillow turns such a TIFF the right way round at 8 bits only.
        negative = image.mode.startswith(("I", "F")) and _tiff_tag(image, _PHOTOMETRIC_TAG) == _WHITE_IS_ZERO
        picture = _as_rgb(_upright(image))
        return ImageOps.invert(picture) if negative else picture
    except UnusableImageError:
        raise
    except UnidentifiedImageError:
        raise UnusableImageError(conversion_recipe(source) or "it is not an image, or is damaged") from None
    except Image.DecompressionBombError:
        raise UnusableImageError(f"it is over the limit of {limits.PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise a dozen kinds on damaged files.
        raise UnusableImageError(f"it is damaged: {error}") from None


def has_false_alpha(source: Any) -> bool:
    """Return whether `decode` drops a band that the image's file marks as transparency."""
    with suppress(Exception):  # A broken image is reported when it is decoded.
        content = read_file(source) if isinstance(source, Path) else source
        if isinstance(content, bytes) and (image := _open(content)).mode == "RGBA":
            _require_sane_size(*image.size)
            return load_bands(image, lambda: _open(content))[1]
    return False


def file_digest(content: bytes) -> bytes:
    """Return a hash of a file, by which the embedding cache remembers its `pixel_digest`."""
    person = b"" if content.startswith(b"\xff\xd8\xff") else _DECODING_VERSION
    return hashlib.blake2b(content, digest_size=20, person=person).digest()


def pixel_digest(picture: Image.Image) -> bytes:
    """Return a hash of the pixels, which is the same whatever file, format or metadata an image comes in."""
    return hashlib.blake2b(repr(picture.size).encode() + picture.tobytes(), digest_size=20).digest()


def _open(source: Any) -> Image.Image:
    if isinstance(source, bytes):
        Image.init()
        return Image.open(io.BytesIO(source), formats=[name for name in _FORMATS if name in Image.OPEN])
    if isinstance(source, Image.Image):
        return source
    pixels = np.asarray(source)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3) and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)  # Channels first, as PyTorch has them.
    return Image.fromarray(_eight_bits(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def _require_sane_size(width: int, height: int) -> None:
    if width * height > limits.PIXELS:
        raise UnusableImageError(f"at {width:,} by {height:,} it is over the limit of {limits.PIXELS:,} pixels")
    if max(width, height) > limits.ASPECT_RATIO * min(width, height):
        raise UnusableImageError(f"one side is over {limits.ASPECT_RATIO:,} times as long as the other")


def _tiff_tag(image: Image.Image, tag: int) -> Any:
    return getattr(image, "tag_v2", {}).get(tag)


def _upright(image: Image.Image) -> Image.Image:
    try:
        return ImageOps.exif_transpose(image)
    except Exception:  # Viewers show the picture as it is stored, too.
        return image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale by the usual range that the values fill: 12-bit sensors are saved in 16-bit files."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    if low >= 0 and high <= max(_WHITE):
        white = float(np.interp(high, list(_WHITE), list(_WHITE.values())))
        low, high = 0, white if pixels.dtype.kind in "fb" else max(white, 255)
    return np.rint((values - low) * (255 / ((high - low) or 1))).astype(np.uint8)
