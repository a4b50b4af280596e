"""The featurizer for a frozen sentence encoder. It keeps its embeddings in the same cache as those of images."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from fedgeom.data.dataset import Dataset, content_hash
from fedgeom.data.readers.inputs import Texts
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.models.preprocessing import Tokenization
from fedgeom.pipeline.cache import size_limit
from fedgeom.pipeline.featurizers.base import Features
from fedgeom.pipeline.featurizers.embedding_cache import EmbeddingCache
from fedgeom.pipeline.featurizers.encoder import EncoderFeaturizer
from fedgeom.utils import resources
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

if TYPE_CHECKING:
    from fedgeom.models.backbones.sentences import SentenceBackbone

_BLOCK_ROWS = 512
"""The library sorts the texts of one call by length, which saves padding. A killed command loses one such call."""
_CPU_BATCH, _GPU_BATCH = 16, 128
_EMBEDDING, _TOKEN_COUNT = 0, 1
"""The views under which a text is cached. With the count there, a cached run can say what was cut."""


class _Embedded(NamedTuple):
    vector: np.ndarray
    tokens: int


class TextFeaturizer(EncoderFeaturizer):
    """Embeds texts, and takes stored embeddings of the same encoder."""

    _warnings: Sequence[str] = ()

    def check(self, raw: RawDataset) -> None:
        super().check(raw)
        if self._settings.views > 1:
            raise InputError("A second view is an augmented image, and texts have none. Remove encoder.views.")

    def features(self, raw: RawDataset, rows: Sequence[int]) -> Iterator[Features | str]:
        self._warnings = ()
        return (
            self._embed_texts(raw, raw.inputs, rows) if isinstance(raw.inputs, Texts) else super().features(raw, rows)
        )

    def transform(self, raw: RawDataset) -> Dataset:
        data = super().transform(raw)
        return replace(data, warnings=self._warnings)

    def _embed_texts(self, raw: RawDataset, texts: Texts, rows: Sequence[int]) -> Iterator[Features]:
        size_limit()  # A mistake in it is reported before the slow work.
        steps, encoded, cut = self.encoder.preprocessing, 0, list[str]()
        assert isinstance(steps, Tokenization)
        with (
            closing(EmbeddingCache(EmbeddingCache.path_for(self.encoder), self._progress.warn)) as cache,
            self._progress.bar(f"Embedding {raw.origin}", len(rows)) as show,
        ):
            for start in range(0, len(rows), _BLOCK_ROWS):
                block = {row: text_digest(texts.values[row]) for row in rows[start : start + _BLOCK_ROWS]}
                known = {digest: found for digest in set(block.values()) if (found := _cached(cache, digest))}
                new = {digest: texts.values[row] for row, digest in block.items() if digest not in known}
                known |= self._encode_texts(cache, new)
                encoded += len(new)
                self._tidy(cache, list(known))
                show(start + len(block))
                for row, digest in block.items():
                    cut += [raw.text["id"][row]] * (known[digest].tokens > steps.max_tokens)
                    yield Features([known[digest].vector], content_hash(digest))
        self._progress.say(f"{raw.origin}: encoded {encoded:,} new texts of {len(rows):,}.")
        self._warnings = list(self._about(raw, steps, cut, len(rows)))
        for warning in self._warnings:
            self._progress.warn(warning)

    def _about(self, raw: RawDataset, steps: Tokenization, cut: Sequence[str], count: int) -> Iterator[str]:
        if not steps.states_pooling:
            yield (
                f"{self.encoder.name} was not saved as a sentence encoder, so the mean of its tokens is used. A model "
                "that was trained to embed sentences usually does better."
            )
        if cut:
            yield (
                f"{raw.origin}: {len(cut):,} of {count:,} texts, such as that of row '{cut[0]}', are longer than the "
                f"encoder's limit of {steps.max_tokens} tokens, and were cut there. If their ends matter, fit with "
                "an --encoder that has a higher limit."
            )

    def _encode_texts(self, cache: EmbeddingCache, new: dict[bytes, str]) -> dict[bytes, _Embedded]:
        if not new:
            return {}
        texts, size = list(new.values()), self._settings.batch_size
        size = size or (_CPU_BATCH if self._device == "cpu" else _GPU_BATCH)
        vectors = self._checked(lambda: self._sentences.embed(texts, size), size)
        found = dict(zip(new, map(_Embedded, vectors, self._sentences.token_counts(texts)), strict=True))
        if self._fill_cache:
            counts = {(digest, _TOKEN_COUNT): np.array([each.tokens]) for digest, each in found.items()}
            cache.add(self.encoder, {(digest, _EMBEDDING): each.vector for digest, each in found.items()} | counts, {})
        return found

    @cached_property
    def _sentences(self) -> SentenceBackbone:
        """The encoder's network, which is loaded only when a text is not in the cache."""
        from fedgeom.models.backbones.sentences import SentenceBackbone

        resources.limit_threads()
        return SentenceBackbone(self.encoder.folder(), self._device, self.encoder.precision)


def text_digest(text: str) -> bytes:
    """Return the hash under which a text is cached, and from which its row's content hash is made."""
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def _cached(cache: EmbeddingCache, digest: bytes) -> _Embedded | None:
    vector, count = (cache.embedding(digest, view, with_layers=False) for view in (_EMBEDDING, _TOKEN_COUNT))
    return None if vector is None or count is None else _Embedded(vector, int(count[0]))
