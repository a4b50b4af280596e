"""The featurizer for a frozen encoder. Images are decoded on other threads while it runs, and never encoded twice."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedgeom.core.random import Key
from fedgeom.data.dataset import content_hash
from fedgeom.data.readers.inputs import Images, Vectors
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.models.encoders import Encoder, EncoderSettings
from fedgeom.pipeline.cache import size_limit, trim
from fedgeom.pipeline.featurizers.base import Features, Featurizer, images_at
from fedgeom.pipeline.featurizers.embedding_cache import EmbeddingCache
from fedgeom.pipeline.featurizers.vectors import StoredEmbeddings
from fedgeom.utils import resources
from fedgeom.utils.devices import choose_device, has_bfloat16
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np, torch
from fedgeom.utils.prefetch import AHEAD, ahead
from fedgeom.utils.progress import Progress

if TYPE_CHECKING:
    from fedgeom.models.backbones import Backbone

_CPU_BATCH_PIXELS = 4 * 224**2
"""Larger batches leave the processor's cache, and are slower."""
_GPU_BATCH_PIXELS = 128 * 224**2
_LEGACY = ", and --set encoder.legacy_pooling=true"
_TRIM_EVERY = 20_000
"""After this many images, and at the end, their use is recorded and the cache is brought within its limit."""


@dataclass
class _Pending:
    file: bytes | None
    """Set if the cache does not know this file yet."""
    image: bytes
    vectors: list[np.ndarray | None]
    pixels: dict[int, np.ndarray] = field(default_factory=dict)
    """For each view that the cache lacks."""


class EncoderFeaturizer(Featurizer):
    """Embeds images, and takes stored embeddings of the same encoder. Both have inner layers if `encoder` does."""

    def __init__(
        self, encoder: Encoder, settings: EncoderSettings, progress: Progress, fill_cache: bool = True
    ) -> None:
        self.encoder = encoder
        self._settings, self._progress, self._fill_cache = settings, progress, fill_cache

    def check(self, raw: RawDataset) -> None:
        takes = "texts" if self.encoder.reads_text else "images"
        if raw.kind not in (takes, "embeddings"):
            hint = " Name its column of text with --set data.text_column=COL." * (
                self.encoder.reads_text and bool(raw.features)
            )
            raise InputError(
                f"{raw.origin} holds {raw.contents}, and the model takes {takes} or embeddings, as its encoder is "
                f"{self.encoder.name}.{hint}"
            )
        require_made_by(raw, self.encoder)
        if self.encoder.widths and not can_give_layers(raw):
            raise InputError(
                f"The model reads the encoder's inner layers, and {raw.origin} does not have them. Give the images, "
                "or embed them with `fedgeom embed --layers`."
            )

    def features(self, raw: RawDataset, rows: Sequence[int]) -> Iterator[Features | str]:
        if isinstance(raw.inputs, Vectors):
            maker = made_by(raw)
            width = maker.widths[0] if maker and maker.widths and not self.encoder.widths else None
            views = [view[:, :width] for view in raw.inputs.views]
            return StoredEmbeddings().features(replace(raw, inputs=replace(raw.inputs, views=views)), rows)
        return self._embed(images_at(raw, rows), len(rows), raw.origin)

    def _embed(self, images: Iterable[Any], count: int, title: str) -> Iterator[Features | str]:
        size_limit()  # A mistake in it is reported before the slow work.
        if warning := self.encoder.outdated():
            self._progress.warn(warning)
        with (
            closing(EmbeddingCache(EmbeddingCache.path_for(self.encoder), self._progress.warn)) as cache,
            self._progress.bar(f"Embedding {title}", count) as show,
            closing(ahead(partial(self._prepare, cache), images)) as prepared,
        ):
            done, encoded, used = 0, 0, list[bytes]()
            for batch in self._batches(prepared):
                usable = [each for each in batch if isinstance(each, _Pending)]
                encoded += self._encode(cache, usable)
                used += [each.image for each in usable]
                if len(used) >= _TRIM_EVERY:
                    self._tidy(cache, used)
                show(done := done + len(batch))
                for each in batch:
                    yield each if isinstance(each, str) else _finished(each)
            self._tidy(cache, used)
        self._progress.say(f"{title}: encoded {encoded:,} new images of {count:,}.")

    def _tidy(self, cache: EmbeddingCache, used: list[bytes]) -> None:
        """Record the use of these images, empty the list, and bring the cache within its limit."""
        cache.mark_used(image for image in used if self._fill_cache)
        used.clear()
        if self._fill_cache and trim():
            self._progress.say("The cache reached FEDGEOM_CACHE_LIMIT, so what was used least recently was evicted.")

    def _prepare(self, cache: EmbeddingCache, source: Any) -> _Pending | str:
        from fedgeom.data.images.decoding import UnusableImageError, decode, file_digest, pixel_digest, read_file
        from fedgeom.train.views import strong_of_one

        def looked_up(file: bytes | None, image: bytes) -> _Pending:
            views = range(self._settings.views)
            return _Pending(file, image, [cache.embedding(image, view, bool(self.encoder.widths)) for view in views])

        try:
            content = read_file(source) if isinstance(source, Path) else source
            file = file_digest(content) if isinstance(content, bytes) else None
            if file and (known := cache.image_in(file)):
                pending = looked_up(None, known)
                if all(vector is not None for vector in pending.vectors):
                    return pending
            picture = decode(content)
        except UnusableImageError as error:
            return str(error)

        pending = looked_up(file, pixel_digest(picture))
        if lacking := [view for view, vector in enumerate(pending.vectors) if vector is None]:
            fitted = self.encoder.image_steps.fit(picture)
            for view in lacking:
                shown = strong_of_one(np.asarray(fitted), Key("view", pending.image.hex()).rng()) if view else fitted
                pending.pixels[view] = np.asarray(shown)
        return pending

    def _batches(self, prepared: Iterable[_Pending | str]) -> Iterator[list[_Pending | str]]:
        batch: list[_Pending | str] = []
        lacking = 0
        for each in prepared:
            batch.append(each)
            lacking += 0 if isinstance(each, str) else len(each.pixels)
            if len(batch) >= 4 * AHEAD or (lacking and lacking >= self._batch_size):
                yield batch
                batch, lacking = [], 0
        yield batch

    def _encode(self, cache: EmbeddingCache, batch: list[_Pending]) -> int:
        """Fill in the missing vectors, and return the number of images for which the encoder ran."""
        pixels = {(each.image, view): array for each in batch for view, array in each.pixels.items()}
        # A copy may have been encoded since this one was looked up. Copies must get the very same vector.
        vectors = {
            key: known for key in pixels if (known := cache.embedding(*key, bool(self.encoder.widths))) is not None
        }
        new = [key for key in pixels if key not in vectors]
        fresh = dict(zip(new, self._forward([pixels[key] for key in new]), strict=True)) if new else {}
        if self._fill_cache:
            cache.add(self._computed, fresh, {each.file: each.image for each in batch if each.file})
        width = self._computed.widths[0] if self._computed.widths and not self.encoder.widths else None
        vectors |= {key: vector[:width] for key, vector in fresh.items()}
        for each in batch:
            for view in each.pixels:
                each.vectors[view] = vectors[each.image, view]
        return len({image for image, _ in new})

    def _forward(self, pixels: list[np.ndarray]) -> np.ndarray:
        backbone = self.backbone
        batch = torch.from_numpy(np.stack(pixels))
        return self._checked(lambda: backbone(batch.to(self._device)).float().cpu().numpy(), len(pixels))

    def _checked(self, encode: Callable[[], np.ndarray], batch_size: int) -> np.ndarray:
        try:
            with torch.inference_mode():
                vectors = encode()
        except torch.OutOfMemoryError:
            raise InputError(f"{self._device} ran out of memory. Set encoder.batch_size below {batch_size}.") from None
        if not np.isfinite(vectors).all():
            raise InputError(f"The encoder {self.encoder} gives numbers that are not finite. Use another.")
        return vectors.copy()  # A slice of the network's output would keep all of it alive.

    @cached_property
    def backbone(self) -> Backbone:
        """The encoder's network, which is loaded only when an image is not in the cache."""
        from fedgeom.models.backbones import Backbone

        resources.limit_threads()
        return Backbone(self._computed).ready_on(self._device)

    @cached_property
    def _computed(self) -> Encoder:
        """The encoder that is run. The cache gets the layers too, since they come from the same pass."""
        return self.encoder.with_layers() if self._fill_cache else self.encoder

    @cached_property
    def _device(self) -> str:
        device = choose_device(self._settings.device, "encoder.device")
        if self.encoder.precision == "bfloat16" and not has_bfloat16(device):
            self._progress.warn(
                f"The device '{device}' has no bfloat16, so the encoder runs in float32 here. Its embeddings are as "
                "usable, but it is no faster."
            )
        return device

    @cached_property
    def _batch_size(self) -> int:
        height, width = self.encoder.image_steps.crop
        pixels = _CPU_BATCH_PIXELS if self._device == "cpu" else _GPU_BATCH_PIXELS
        return self._settings.batch_size or min(AHEAD, max(1, pixels // (height * width)))


def made_by(raw: RawDataset) -> Encoder | None:
    """Return the encoder that a file of embeddings says it came from, or None if the source names none."""
    if isinstance(raw.inputs, Vectors) and raw.inputs.provenance:
        return Encoder.from_record(raw.inputs.provenance, raw.origin)
    return None


def can_give_layers(raw: RawDataset) -> bool:
    """Return whether the source holds images, or embeddings that were stored with the encoder's inner layers."""
    maker = made_by(raw)
    return bool(maker and maker.widths) or isinstance(raw.inputs, Images)


def require_made_by(raw: RawDataset, encoder: Encoder) -> None:
    """Raise an `InputError` if the source says that another encoder embedded it."""
    if (maker := made_by(raw)) not in (None, encoder):
        flags = "--encoder" if encoder.reads_text else "--encoder and --image-size"
        if maker and maker.precision != encoder.precision:
            flags += f", with --precision {encoder.precision or 'float32'}"
        raise InputError(
            f"{raw.origin} was embedded by {maker}, and is to be used with {encoder}. Embed it again with "
            f"the same {flags}{_LEGACY * bool(maker and maker.pooling and not encoder.pooling)}."
        )


def _finished(pending: _Pending) -> Features:
    return Features([vector for vector in pending.vectors if vector is not None], content_hash(pending.image))
