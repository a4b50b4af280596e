"""Rows that are ready to learn from, whatever form they came in."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

from fedgeom.data.readers.inputs import Images, Vectors
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.utils import scratch
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np

_BLOCK_ROWS = 1024


class Embedded(NamedTuple):
    views: Sequence[np.ndarray]
    content_hash: int


Embed: TypeAlias = "Callable[[Iterable[Any], int, str], Iterator[Embedded | str]]"
"""Takes images, their number and a title. Yields each one's embedding, or why it has none."""


class Block(NamedTuple):
    """A run of a listing's rows."""

    span: range
    problems: Mapping[int, str]
    usable: list[int]
    views: Sequence[np.ndarray]
    """Of the usable rows, as are the hashes."""
    hashes: np.ndarray


class Skipped(NamedTuple):
    id: str
    reason: str
    site: str = ""


class ImageRows(NamedTuple):
    """Where a run of a data set's rows came from."""

    images: Images
    usable: np.ndarray
    """The places among `images` of those that became rows."""
    first_row: int = 0


def content_hash(*parts: Any) -> int:
    digest = hashlib.blake2b(digest_size=7)
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest())


def blocks(listing: RawDataset, embed: Embed | None) -> Iterator[Block]:
    """The rows in order, a few at a time, so that any number of images can pass through."""
    problems, inputs = listing.problems, listing.inputs
    known = set(problems)
    if isinstance(inputs, Vectors):
        results = _given(inputs, (row for row in range(len(listing)) if row not in known))
    elif embed is None:
        raise InputError(f"{listing.origin} holds images, and no encoder is known for them.")
    else:
        images = (image for row, image in enumerate(inputs) if row not in known)
        results = embed(images, len(listing) - len(known), listing.origin)

    for start in range(0, len(listing), _BLOCK_ROWS):
        span, found = range(start, min(start + _BLOCK_ROWS, len(listing))), {}
        for row in (row for row in span if row not in known):
            if isinstance(result := next(results), str):
                problems[row] = result
                listing.require_mostly_usable(problems)
            else:
                found[row] = result
        views = [np.stack(view) for view in zip(*(each.views for each in found.values()), strict=True)]
        hashes = np.array([each.content_hash for each in found.values()], np.int64)
        yield Block(span, {row: problems[row] for row in span if row in problems}, list(found), views, hashes)
    next(results, None)  # Lets the embedder close its progress bar.


def _given(vectors: Vectors, rows: Iterable[int]) -> Iterator[Embedded | str]:
    for row in rows:
        views = [view[row] for view in vectors.views]
        # Adding zero makes −0.0 and 0.0 one.
        yield Embedded(views, content_hash(views[0] + 0) if vectors.hashes is None else vectors.hashes[row])


@dataclass(frozen=True)
class Dataset:
    origin: str
    x: np.ndarray
    second_view: np.ndarray | None
    hashes: np.ndarray
    """The same for copies of an image or a row."""
    text: Mapping[str, np.ndarray]
    skipped: Sequence[Skipped]
    images: Sequence[ImageRows] = ()

    @classmethod
    def of(cls, listing: RawDataset, embed: Embed | None) -> Dataset:
        every, usable, views = list[Block](), list[int](), list[np.ndarray]()
        for block in blocks(listing, embed):
            views = views or [scratch.empty((len(listing), *own.shape[1:]), own.dtype) for own in block.views]
            for whole, own in zip(views, block.views, strict=False):
                whole[len(usable) : len(usable) + len(own)] = own
            usable += block.usable
            every.append(block._replace(views=()))
        x, *second = (whole[: len(usable)] for whole in views)
        sites = listing.text.get("site", np.full(len(listing), ""))
        problems = (entry for block in every for entry in block.problems.items())
        skipped = [Skipped(listing.text["id"][row], reason, str(sites[row])) for row, reason in problems]
        only_site = str(sites[0]) if len(set(sites)) == 1 else ""
        return cls(
            origin=listing.origin,
            x=x,
            second_view=second[0] if second else None,
            hashes=np.concatenate([block.hashes for block in every]),
            text={role: column[usable] for role, column in listing.text.items()},
            skipped=[*skipped, *(Skipped(*entry, only_site) for entry in listing.table.passed_over)],
            images=[] if isinstance(listing.inputs, Vectors) else [ImageRows(listing.inputs, np.array(usable))],
        )

    def __len__(self) -> int:
        return len(self.x)

    def images_of(self, rows: Iterable[int]) -> Iterator[tuple[int, Any]]:
        """Those of these rows that have an image, each with it. A source is read through at most once."""
        ordered = np.array(sorted(rows), np.int64)
        for images, usable, first in self.images:
            own = ordered[(ordered >= first) & (ordered < first + len(usable))]
            wanted = dict(zip(usable[own - first].tolist(), own.tolist(), strict=True))
            for place, image in zip(range(max(wanted, default=-1) + 1), images, strict=False):
                if place in wanted:
                    yield wanted[place], image

    def digest(self) -> str:
        """Changes with the content that was read, and not with the file's name, or an encoder's rounding."""
        text = json.dumps({role: list(own) for role, own in self.text.items()})
        views = [] if self.images else [view for view in (self.x, self.second_view) if view is not None]
        return f"{content_hash(text.encode(), self.hashes, *views):014x}"


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """A text column that some part lacks is empty there, and a second view is kept only if all have one."""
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
        images=[own._replace(first_row=at) for part, at in zip(parts, firsts, strict=False) for own in part.images],
    )


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays, out=scratch.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype))
