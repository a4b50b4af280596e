"""Rows that are ready to learn from, whatever form they came in. A featurizer makes them from a `RawDataset`."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from fedgeom.data.readers.inputs import Images
from fedgeom.utils import scratch
from fedgeom.utils.lazy import np

INPUT_TEXT = "(input text)"
"""The role under which a data set keeps the texts that were embedded. No column of a user's is likely to have it."""


class Skipped(NamedTuple):
    """A row or a file that could not be used."""

    id: str
    reason: str
    site: str = ""
    row: int | None = None
    """Its row number in the source, or None for a file that never became a row."""


class ImageRows(NamedTuple):
    """The images behind consecutive rows of a data set, from which review pages take their pictures."""

    images: Images
    usable: np.ndarray
    """The positions among `images` of those that became rows."""
    first_row: int = 0


@dataclass(frozen=True)
class Dataset:
    """The usable rows of one source, or of several that were concatenated."""

    origin: str
    """What messages call the source."""
    x: np.ndarray
    """Embeddings or features shaped (rows, width), or pixels shaped (rows, height, width, 3)."""
    second_view: np.ndarray | None
    """The embeddings of an augmented copy of each image, if there are any."""
    hashes: np.ndarray
    """A hash of each row's content, which is the same for copies."""
    text: Mapping[str, np.ndarray]
    """Columns of text by their role: always `id`, and as available `label`, `truth`, `site`, `domain` and `group`.

    If the inputs were texts, those are here too, as `INPUT_TEXT`.
    """
    skipped: Sequence[Skipped]
    images: Sequence[ImageRows] = ()
    warnings: Sequence[str] = ()
    """What the featurizer had to say of the rows."""

    def __len__(self) -> int:
        return len(self.x)

    @property
    def views(self) -> list[np.ndarray]:
        """`x`, followed by the second view if there is one."""
        return [self.x] if self.second_view is None else [self.x, self.second_view]

    @property
    def is_featurized_here(self) -> bool:
        """Whether `x` was computed from images or texts, and was not given as numbers."""
        return bool(self.images) or INPUT_TEXT in self.text

    def images_of(self, rows: Iterable[int]) -> Iterator[tuple[int, Any]]:
        """Yield the row number and the image of each of these rows that has one. A source is read at most once."""
        ordered = np.array(sorted(rows), np.int64)
        for images, usable, first in self.images:
            within = ordered[(ordered >= first) & (ordered < first + len(usable))]
            wanted = dict(zip(usable[within - first].tolist(), within.tolist(), strict=True))
            for position, image in zip(range(max(wanted, default=-1) + 1), images, strict=False):
                if position in wanted:
                    yield wanted[position], image

    def files(self) -> dict[int, Path]:
        """Return the image file of each row that has one, by row number."""
        return {
            row: file
            for images, usable, first in self.images
            for row, position in enumerate(usable.tolist(), first)
            if (file := images.files[position])
        }

    def digest(self) -> str:
        """Return a hash that changes with the content, but not with a file's name or an encoder's rounding."""
        text = json.dumps({role: list(column) for role, column in self.text.items()})
        return f"{content_hash(text.encode(), self.hashes, *(() if self.is_featurized_here else self.views)):014x}"


def content_hash(*parts: Any) -> int:
    """Return a 56-bit hash of these bytes or contiguous arrays, which fits a signed 64-bit integer."""
    digest = hashlib.blake2b(digest_size=7)
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest())


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """Join the training data of several sites.

    A text column that some part lacks is empty there, and a second view is kept only if every part has one.
    """
    if len(parts) == 1:
        return parts[0]
    roles = dict.fromkeys(role for part in parts for role in part.text)
    seconds = [part.second_view for part in parts if part.second_view is not None]
    firsts = accumulate(map(len, parts), initial=0)
    return Dataset(
        origin="The training data",
        x=_joined([part.x for part in parts]),
        second_view=_joined(seconds) if len(seconds) == len(parts) else None,
        hashes=np.concatenate([part.hashes for part in parts]),
        text={
            role: np.concatenate([part.text.get(role, np.full(len(part), "", object)) for part in parts])
            for role in roles
        },
        skipped=[row for part in parts for row in part.skipped],
        images=[rows._replace(first_row=at) for part, at in zip(parts, firsts, strict=False) for rows in part.images],
    )


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays, out=scratch.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype))
