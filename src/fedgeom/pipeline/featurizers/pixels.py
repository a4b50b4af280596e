"""Images to the pixels that a network learns from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from fedgeom.data.dataset import Embedded, content_hash
from fedgeom.models.preprocessing import Preprocessing
from fedgeom.utils.lazy import np
from fedgeom.utils.prefetch import ahead
from fedgeom.utils.progress import Progress


class PixelFeaturizer:
    """Stands where an `EncoderFeaturizer` would."""

    def __init__(self, preprocessing: Preprocessing, progress: Progress) -> None:
        self._preprocessing, self._progress = preprocessing, progress

    def __call__(self, images: Iterable[Any], count: int, title: str) -> Iterator[Embedded | str]:
        with self._progress.bar(f"Reading {title}", count) as show, closing(ahead(self._resized, images)) as resized:
            for done, each in enumerate(resized, 1):
                show(done)
                yield each

    def _resized(self, source: Any) -> Embedded | str:
        from fedgeom.data.images.decoding import UnusableImageError, decode, pixel_digest

        try:
            picture = decode(source)
        except UnusableImageError as error:
            return str(error)
        return Embedded([np.asarray(self._preprocessing.fit(picture))], content_hash(pixel_digest(picture)))
