"""The featurizer for networks that learn from pixels. It decodes and resizes images on other threads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from fedgeom.data.dataset import content_hash
from fedgeom.data.readers.inputs import Images
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.models.architectures import ImageArchitecture
from fedgeom.pipeline.featurizers.base import Features, Featurizer, images_at
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np
from fedgeom.utils.prefetch import ahead
from fedgeom.utils.progress import Progress


class PixelFeaturizer(Featurizer):
    """Turns each image into bytes shaped (size, size, 3), at the size that `model` takes."""

    def __init__(self, model: ImageArchitecture, progress: Progress) -> None:
        self._name, self._preprocessing, self._progress = model.name, model.preprocessing(), progress

    def check(self, raw: RawDataset) -> None:
        if not isinstance(raw.inputs, Images):
            raise InputError(
                f"The model '{self._name}' learns from pixels, and {raw.origin} holds no images. "
                "Give the images themselves, or train with model.name set to linear or mlp."
            )

    def features(self, raw: RawDataset, rows: Sequence[int]) -> Iterator[Features | str]:
        with (
            self._progress.bar(f"Reading {raw.origin}", len(rows)) as show,
            closing(ahead(self._resize, images_at(raw, rows))) as resized,
        ):
            for done, result in enumerate(resized, 1):
                show(done)
                yield result

    def _resize(self, source: Any) -> Features | str:
        from fedgeom.data.images.decoding import UnusableImageError, decode, pixel_digest

        try:
            picture = decode(source)
        except UnusableImageError as error:
            return str(error)
        return Features([np.asarray(self._preprocessing.fit(picture))], content_hash(pixel_digest(picture)))
