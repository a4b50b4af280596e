"""The interface behind tables, stored embeddings, encoders and pixels. Training and prediction both go through it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedgeom.data.dataset import INPUT_TEXT, Dataset, ImageRows, Skipped
from fedgeom.data.readers.inputs import Images, Texts
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.utils import scratch
from fedgeom.utils.lazy import np

_BATCH_ROWS = 1024


class Features(NamedTuple):
    """What one row becomes."""

    views: Sequence[np.ndarray]
    """The model's input, followed by that of an augmented copy if there is one."""
    content_hash: int


class Featurizer(ABC):
    """Turns the rows of a source into a model's inputs. A subclass defines `check` and `features`."""

    @abstractmethod
    def check(self, raw: RawDataset) -> None:
        """Raise an `InputError` if the source holds a kind of input that this featurizer does not take."""

    @abstractmethod
    def features(self, raw: RawDataset, rows: Sequence[int]) -> Iterator[Features | str]:
        """Yield, for each of these ascending row numbers, its features or the reason why it has none."""

    def batches(self, raw: RawDataset) -> Iterator[Dataset]:
        """Yield the source as small data sets in order, so that any number of images can pass through.

        Every row is either among a batch's rows or among its `skipped`. Too many broken rows raise an `InputError`.
        """
        self.check(raw)
        problems, sites = raw.problems, raw.text.get("site", np.full(len(raw), ""))
        unusable = set(problems)
        results = self.features(raw, [row for row in range(len(raw)) if row not in unusable])
        for start in range(0, len(raw), _BATCH_ROWS):
            span, found = range(start, min(start + _BATCH_ROWS, len(raw))), {}
            for row in (row for row in span if row not in unusable):
                if isinstance(result := next(results), str):
                    problems[row] = result
                    raw.require_mostly_usable(problems)
                else:
                    found[row] = result
            views = [np.stack(view) for view in zip(*(each.views for each in found.values()), strict=True)]
            hashes = np.array([each.content_hash for each in found.values()], np.int64)
            ids = raw.text["id"]
            skipped = [Skipped(ids[row], problems[row], str(sites[row]), row) for row in span if row in problems]
            yield _dataset(raw, np.array(list(found), np.int64), views or [np.empty(0)], hashes, skipped)
        next(results, None)  # This lets the generator close its progress bar.

    def transform(self, raw: RawDataset) -> Dataset:
        """Return the whole source as one data set, whose inputs are in a scratch file if they are large."""
        views, hashes, skipped, count = list[np.ndarray](), list[np.ndarray](), list[Skipped](), 0
        for batch in self.batches(raw):
            if len(batch):
                views = views or [scratch.empty((len(raw), *view.shape[1:]), view.dtype) for view in batch.views]
                for whole, view in zip(views, batch.views, strict=True):
                    whole[count : count + len(batch)] = view
            count += len(batch)
            hashes.append(batch.hashes)
            skipped += batch.skipped
        usable = np.setdiff1d(np.arange(len(raw)), np.array([entry.row for entry in skipped], np.int64))
        sites = set(raw.text.get("site", ()))
        only_site = str(sites.pop()) if len(sites) == 1 else ""
        skipped += [Skipped(name, reason, only_site) for name, reason in raw.table.passed_over]
        return _dataset(raw, usable, [view[:count] for view in views], np.concatenate(hashes), skipped)


def images_at(raw: RawDataset, rows: Sequence[int]) -> Iterator[object]:
    """Yield the images of these ascending rows, as paths, bytes or arrays."""
    assert isinstance(raw.inputs, Images)
    wanted = set(rows)
    return (image for row, image in enumerate(raw.inputs) if row in wanted)


def _dataset(
    raw: RawDataset, rows: np.ndarray, views: Sequence[np.ndarray], hashes: np.ndarray, skipped: Sequence[Skipped]
) -> Dataset:
    text = {role: column[rows] for role, column in raw.text.items()}
    text |= {INPUT_TEXT: raw.inputs.values[rows]} if isinstance(raw.inputs, Texts) else {}
    images = [ImageRows(raw.inputs, rows)] if isinstance(raw.inputs, Images) else []
    return Dataset(raw.origin, views[0], views[1] if len(views) > 1 else None, hashes, text, skipped, images)
