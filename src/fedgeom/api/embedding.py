"""`fedgeom.embed`, which turns images or texts into a table of embeddings that every command takes in their place."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedgeom.api.reading import prepare_output, reading_settings, report_skipped
from fedgeom.data.readers import cells
from fedgeom.data.readers.inputs import HASH_COLUMN, VIEW_COLUMNS, Vectors
from fedgeom.data.readers.raw_dataset import ColumnSpec, read_dataset
from fedgeom.data.readers.table import Table, plain
from fedgeom.pipeline.featurize import encoder_featurizer
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np
from fedgeom.utils.progress import Progress


def embed(
    data: Any,
    *,
    out: str | os.PathLike[str],
    encoder: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    text_column: str | None = None,
    views: int = 1,
    layers: bool = False,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> int:
    """Embed images or texts with a frozen encoder, and write them to a Parquet file, as `fedgeom embed` does.

    The file keeps the ids, labels and other columns, and records which encoder made it. It does not keep the images
    or texts. Rows that cannot be used are left out, and are listed beside it in a file that ends in `.skipped.csv`.

    Args:
        data: Images or texts, in any form that `fit` takes for a site. It needs no labels.
        out: The file to write, which must end in `.parquet`.
        encoder: The name of an encoder on the Hugging Face hub, or a folder that holds one. The default is
            `facebook/dinov2-small`, or for texts `sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2`.
        image_size: The side in pixels to which images are stretched. By default the encoder's own resizing is used.
        text_column: The column of text to embed, if the table has other columns that could be learnt from.
        views: With 2, an augmented copy of each image is embedded too, as FedRG needs.
        layers: Whether `embedding` also has the means of the encoder's inner layers, which fedjoint can use.
        settings: Keys of the `data` and `encoder` tables, such as `{"encoder.device": "cpu"}`.
        progress: Whether to show progress and warnings on standard error.

    Returns:
        The number of rows written.

    Raises:
        InputError: If the data has no images or texts or cannot be read, the encoder cannot be loaded, or `out`
            cannot be written.
    """
    flags = {
        "data.text_column": text_column,
        "encoder.name": encoder,
        "encoder.image_size": image_size,
        "encoder.views": views,
        "encoder.layers": layers,
    }
    options, chosen = reading_settings(flags | dict(settings or {}))
    out, reporter = Path(out), Progress(progress)
    prepare_output(out, ".parquet", data)
    raw = read_dataset(data, "The data", options, {"label": ColumnSpec([options.label_column], required=False)})
    if isinstance(raw.inputs, Vectors):
        raise InputError(
            f"{raw.origin} has no images to embed, and can be given to `fit` as it is. To embed a column of text, "
            "name it with --text-column."
        )
    for warning in raw.warnings:
        reporter.warn(warning)
    # Labels that were found under another name, such as Label Studio's `choice`, also get the usual one.
    labels = (
        {options.label_column: raw.text["label"]}
        if "label" in raw.text and not raw.table.find(options.label_column)
        else {}
    )
    others = dict(_other_columns(raw.table, raw.inputs.column))
    raw = replace(raw, text={"id": raw.text["id"], **labels, **others})
    maker = chosen.encoder(for_text=raw.kind == "texts")
    maker = maker.with_layers() if chosen.layers else maker
    if chosen.layers and not maker.widths:
        raise InputError(f"The inner layers of {maker.name} cannot be read. Leave out --layers.")
    featurizer = encoder_featurizer(maker, chosen, reporter)
    skipped: list[tuple[str, str]] = []

    def parts() -> Iterator[dict[str, Any]]:
        for batch in featurizer.batches(raw):
            skipped.extend((row.id, row.reason) for row in batch.skipped)
            if len(batch):
                hashes = np.array([f"{value:014x}" for value in batch.hashes], object)
                kept = {name: batch.text[name] for name in raw.text}
                yield {**kept, HASH_COLUMN: hashes} | dict(zip(VIEW_COLUMNS, batch.views, strict=False))

    from fedgeom.data.readers.arrow import write_embeddings

    write_embeddings(out, parts(), {"format": maker.oldest_format, **maker.as_record()})
    report_skipped(out, [*skipped, *raw.table.passed_over], reporter)
    return len(raw) - len(skipped)


def _other_columns(table: Table, inputs: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the table's other columns as text. Columns of lists or files, and empty ones, are dropped."""
    for name in table.names:
        if name != inputs and plain(name) not in ("id", HASH_COLUMN, *VIEW_COLUMNS):
            with suppress(InputError):
                if not isinstance(next(table.stream(name, 1)), bytes | dict):
                    column = cells.texts(table, name, len(table))
                    if any(column):
                        yield name, column
