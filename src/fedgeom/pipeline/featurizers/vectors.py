"""The featurizers for sources that already hold numbers: tables of features, and stored embeddings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fedgeom.data.dataset import content_hash
from fedgeom.data.readers.inputs import Vectors
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.pipeline.featurizers.base import Features, Featurizer
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

_NO_MEANS = "it has a gap, and the model holds no means to fill it with, since model.scaling did not centre its inputs"


class StoredEmbeddings(Featurizer):
    """Takes embeddings as they are, when nothing is known of the encoder that made them."""

    def check(self, raw: RawDataset) -> None:
        if raw.features:
            raise InputError(f"{raw.origin} holds numeric features, and the model takes embeddings.")
        if not isinstance(raw.inputs, Vectors):
            raise InputError(
                f"{raw.origin} holds {raw.kind}, but the model was trained on embeddings of an unknown encoder. "
                "Give it embeddings, or fit again with --encoder."
            )

    def features(self, raw: RawDataset, rows: Sequence[int]) -> Iterator[Features | str]:
        return _as_stored(raw, rows)


class TableFeaturizer(Featurizer):
    """Takes a table's rows as the reader encoded them, with NaN for gaps.

    Unless the model `knows_means` with which to fill the gaps, a row that has one cannot be used.
    """

    def __init__(self, knows_means: bool) -> None:
        self._knows_means = knows_means

    def check(self, raw: RawDataset) -> None:
        if raw.features is None:
            raise InputError(f"{raw.origin} holds {raw.kind}, and the model takes numeric features.")

    def features(self, raw: RawDataset, rows: Sequence[int]) -> Iterator[Features | str]:
        for row in _as_stored(raw, rows):
            yield row if self._knows_means or not np.isnan(row.views[0]).any() else _NO_MEANS


def _as_stored(raw: RawDataset, rows: Sequence[int]) -> Iterator[Features]:
    vectors = raw.inputs
    assert isinstance(vectors, Vectors)
    for row in rows:
        views = [view[row] for view in vectors.views]
        # Adding zero gives −0.0 and 0.0 the same hash.
        yield Features(views, content_hash(views[0] + 0) if vectors.hashes is None else vectors.hashes[row])
