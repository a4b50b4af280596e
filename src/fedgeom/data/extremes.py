"""Rows whose values are so extreme that one of them would swamp a fit. `pipeline/partition.py` asks as it loads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from fedgeom.core.schema import Schema
from fedgeom.data.dataset import Dataset, Skipped
from fedgeom.data.groups import rows_by_value
from fedgeom.utils.lazy import np

_FAR = 30
"""In median distances from the centre. An encoder's embeddings of real images stay within about three."""
_FAR_IN_A_COLUMN = 10_000
"""In spans of the middle 80% of a column. Amounts and counts may well lie a thousand such spans out."""
_SAMPLE_ROWS, _BLOCK_ROWS = 1000, 8192


def without_extreme_embeddings(data: Dataset) -> Dataset:
    """Return stored embeddings with each row that lies far beyond all others of its site moved to `skipped`."""
    sites = data.text.get("site", np.full(len(data), ""))
    times = np.zeros(len(data))
    for rows in rows_by_value(sites).values():
        centre = np.median(data.x[_sample(rows)], axis=0).astype(np.float64)
        blocks = np.array_split(rows, -(-len(rows) // _BLOCK_ROWS))
        distances = np.concatenate([np.linalg.norm(data.x[block] - centre, axis=1) for block in blocks])
        times[rows] = distances / (np.median(distances) or np.inf)
    if (kept := times <= _FAR).all():
        return data
    unusable = [entry.row for entry in data.skipped if entry.row is not None]
    source_rows = np.setdiff1d(np.arange(len(data) + len(unusable)), unusable)
    reason = "its embedding lies {:,.0f} times as far from the centre as a typical one, and would swamp the others"
    skipped = [
        Skipped(data.text["id"][row], reason.format(times[row]), str(sites[row]), int(source_rows[row]))
        for row in np.flatnonzero(~kept)
    ]
    return replace(
        data,
        x=data.x[kept],
        second_view=None if data.second_view is None else data.second_view[kept],
        hashes=data.hashes[kept],
        text={role: column[kept] for role, column in data.text.items()},
        skipped=[*skipped, *data.skipped],
    )


def extreme_cells(train: Dataset, features: Schema) -> Iterator[str]:
    """Warn of the most extreme cell of a table. It is kept, since it spoils only its own column, and may be true."""
    sample = np.sort(train.x[_sample(np.arange(len(train)))], axis=0)  # Gaps go last.
    places = np.outer([0.1, 0.9], np.isfinite(sample).sum(0) - 1).astype(int)
    low, high = np.take_along_axis(sample, places, axis=0).astype(np.float64)
    beyond = np.fmax(np.fmax.reduce(train.x) - high, low - np.fmin.reduce(train.x))
    spans = np.nan_to_num(beyond / np.where(high > low, high - low, np.inf))
    if spans[column := int(spans.argmax())] > _FAR_IN_A_COLUMN:
        row = np.nanargmax(np.abs(train.x[:, column] - low[column]))
        name = next(each.name for each, span in features.spans() if column < span.stop)
        where = f" at '{train.text['site'][row]}'" if "site" in train.text else ""
        yield (
            f"Row '{train.text['id'][row]}'{where} has {train.x[row, column]:g} for '{name}', where most "
            f"rows have {low[column]:.3g} to {high[column]:.3g}. Unless it is corrected, little is learnt from that "
            "column."
        )


def _sample(rows: np.ndarray) -> np.ndarray:
    """Return enough of the rows, evenly spaced, for a median."""
    return rows[:: max(1, len(rows) // _SAMPLE_ROWS)]
