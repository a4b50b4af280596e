"""Images as a table of embeddings, which every command takes in their place."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedgeom.api.reading import prepare_output, reading_settings, report_skipped
from fedgeom.data.dataset import blocks
from fedgeom.data.readers import cells
from fedgeom.data.readers.inputs import HASH_COLUMN, VIEW_COLUMNS, Images
from fedgeom.data.readers.raw_dataset import ColumnSpec, read_dataset
from fedgeom.data.readers.table import Table, plain
from fedgeom.models.encoders import DEFAULT_ENCODER, Encoder
from fedgeom.pipeline.featurizers.encoder import EncoderFeaturizer
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np
from fedgeom.utils.progress import Progress


def embed(
    data: Any,
    *,
    out: str | os.PathLike[str],
    encoder: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    views: int = 1,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> int:
    """Write a Parquet file, as `fedgeom embed` does, and return its number of rows."""
    flags = {"encoder.name": encoder, "encoder.image_size": image_size, "encoder.views": views}
    options, chosen = reading_settings(flags | dict(settings or {}))
    out, reporter = Path(out), Progress(progress)
    prepare_output(out, ".parquet", data)
    listing = read_dataset(data, "The data", options, {"label": ColumnSpec([options.label_column], required=False)})
    if not isinstance(listing.inputs, Images):
        raise InputError(f"{listing.origin} has no images to embed. It can be given to `fit` as it is.")
    for warning in listing.warnings:
        reporter.warn(warning)
    text = {"id": listing.text["id"], **dict(_other_columns(listing.table, listing.inputs.column))}
    embedder = EncoderFeaturizer(Encoder.named(chosen.name or DEFAULT_ENCODER, chosen.image_size), chosen, reporter)
    skipped: list[tuple[str, str]] = []

    def parts() -> Iterator[dict[str, Any]]:
        for block in blocks(listing, embedder):
            skipped.extend((text["id"][row], problem) for row, problem in block.problems.items())
            if block.usable:
                own = {name: column[block.usable] for name, column in text.items()}
                hashes = np.array([f"{value:014x}" for value in block.hashes], object)
                yield own | {HASH_COLUMN: hashes} | dict(zip(VIEW_COLUMNS, block.views, strict=False))

    from fedgeom.data.readers.arrow import write_embeddings

    write_embeddings(out, parts(), embedder.encoder.as_record())
    report_skipped(out, [*skipped, *listing.table.passed_over], reporter)
    return len(listing) - len(skipped)


def _other_columns(table: Table, images: str) -> Iterator[tuple[str, np.ndarray]]:
    """As text, since labels, sites and groups are. Columns of lists or files, and empty ones, are dropped."""
    for name in table.names:
        if name != images and plain(name) not in ("id", HASH_COLUMN, *VIEW_COLUMNS):
            with suppress(InputError):
                if not isinstance(next(table.stream(name, 1)), bytes | dict):
                    column = cells.texts(table, name, len(table))
                    if any(column):
                        yield name, column
