"""Images made small enough to travel inside a page."""

import io
from typing import Any

from fedgeom.reports.html import data_address

_LOSSLESS_SIDE = 64


def side_for(pictures: int) -> int:
    """The more there are, the smaller each, so that a page of 10,000 photographs stays near 60 MB."""
    return 384 if pictures <= 500 else 256 if pictures <= 3000 else 160


def thumbnail(source: Any, side: int) -> str | None:
    """As a page's picture, without the original's metadata. None if it can no longer be read."""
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
