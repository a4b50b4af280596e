"""Reduces images so that a review page can hold them. `pipeline/review_pages.py` calls it."""

import io
from typing import Any

from fedgeom.reports.html import data_address

_LOSSLESS_SIDE = 64


def side_for(pictures: int) -> int:
    """Return the longest side in pixels for a page with this many pictures. A page of 10,000 stays near 60 MB."""
    return 384 if pictures <= 500 else 256 if pictures <= 3000 else 160


def thumbnail(source: Any, side: int) -> str | None:
    """Return the image as a `data:` URL, reduced to `side` and without metadata, or None if it cannot be read."""
    from fedgeom.data.images.decoding import UnusableImageError, decode

    try:
        picture = decode(source, enough=side).copy()
    except UnusableImageError:
        return None
    picture.thumbnail((side, side))
    picture.info = {}
    form = "png" if max(picture.size) <= _LOSSLESS_SIDE else "jpeg"
    picture.save(buffer := io.BytesIO(), form, quality=80, compress_level=3)
    return data_address(buffer.getvalue(), form)
