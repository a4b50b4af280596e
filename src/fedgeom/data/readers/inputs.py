"""Finds a table's inputs for `read_dataset`: its images, texts, embeddings or feature columns."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

from fedgeom.data import limits
from fedgeom.data.readers import cells
from fedgeom.data.readers.features import Vectors as Vectors
from fedgeom.data.readers.features import read_features
from fedgeom.data.readers.layout.labels import is_label_studio
from fedgeom.data.readers.layout.pictures import Images as Images
from fedgeom.data.readers.layout.pictures import PictureFinder, is_identifier
from fedgeom.data.readers.numbers import is_numeric
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Table, plain
from fedgeom.data.readers.texts import TEXT_COLUMN, evident_text_column, named_text_column, read_texts
from fedgeom.data.readers.texts import Texts as Texts
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np

VIEW_COLUMNS = ("embedding", "embedding_2")
HASH_COLUMN = "content_hash"
_NAMES_A_PICTURE = re.compile(r"(?:image|img|photo|picture)(?:_?(?:id|name|no|number))?")
_HEAD = 20
_EXAMINED = 8


def find_text_column(table: Table, options: ReadOptions) -> str | None:
    """Return the column of text that the settings name. Without one, `read_inputs` may yet find a column."""
    return named_text_column(table, options, bool(table.tree or table.find(VIEW_COLUMNS[0]) or table.find("image")))


def annotated_text_column(table: Table, options: ReadOptions) -> str | None:
    """Return the column `text` of Label Studio's flat export, whose columns of numbers only describe the annotation."""
    is_export = is_label_studio(table) and options.feature_columns is None and not table.find(VIEW_COLUMNS[0])
    return table.find(TEXT_COLUMN) if is_export else None


def find_images(table: Table, rows: int, options: ReadOptions, taken: Collection[str]) -> Images | None:
    """Return the table's images, or None if its inputs are numbers. `taken` are the columns that have another role."""
    is_named = options.image_column is not None and table.find(options.image_column)
    if options.feature_columns is not None or (table.find(VIEW_COLUMNS[0]) and not is_named and not table.tree):
        return None
    return PictureFinder(table, options).images(rows, taken)


def read_inputs(
    table: Table, rows: int, options: ReadOptions, taken: Collection[str], images: Images | None
) -> Vectors | Images | Texts:
    """Return the inputs of the table's first `rows` rows: the `images` if it has any, or else its numbers or texts."""
    if options.feature_columns is not None:
        return read_features(table, rows, options, options.feature_columns)
    ignored = {plain(name) for name in options.ignore_columns}
    free = [name for name in table.names if name not in taken and plain(name) not in ignored]
    if images is not None:
        images.warnings += _about_the_pixels(table, images)
        if images.was_searched and not options.image_column and not is_label_studio(table):
            images.warnings += _unused_numbers(table, rows, [name for name in free if name != images.column], "images")
        return images
    if table.find(VIEW_COLUMNS[0]):
        return _embeddings(table, rows, free)
    limits.require_columns(len(free), table.origin)
    column = evident_text_column(table, rows, options, free)
    features = read_texts(table, column, rows) if column else read_features(table, rows, options, free)
    warnings = [
        f"{table.origin}: no image files were found for its column '{name}', so the model learns from the other "
        "columns. To learn from the images, set data.image_folder. Otherwise list that column in data.ignore_columns."
        for name in free
        if _NAMES_A_PICTURE.fullmatch(plain(name))
    ]
    return replace(features, warnings=[*features.warnings, *warnings])


def _embeddings(table: Table, rows: int, free: Collection[str]) -> Vectors:
    views = [cells.vectors(table, found, rows) for name in VIEW_COLUMNS if (found := table.find(name))]
    if views[0].shape != views[-1].shape:
        raise InputError(f"{table.origin}: its two views have the widths {[view.shape[1] for view in views]}.")
    hashes = None
    if table.provenance and HASH_COLUMN in table.names:
        hashes = np.array([int(text, 16) for text in cells.texts(table, HASH_COLUMN, rows)])
    # What `fedgeom embed` carried over from a table of images was never meant as features.
    others = [] if table.provenance else [name for name in free if plain(name) not in VIEW_COLUMNS]
    return Vectors(
        views, hashes, provenance=table.provenance, warnings=_unused_numbers(table, rows, others, "embeddings")
    )


def _unused_numbers(table: Table, rows: int, columns: Collection[str], inputs: str) -> list[str]:
    """Warn of measurements beside the images or embeddings, since a model takes only one kind of input."""
    unused = [name for name in columns if not is_identifier(name) and _holds_measurements(table, name, rows)]
    warning = (
        f"{table.origin}: the model learns from its {inputs}, and the numbers in {quote_names(unused)} are not used. "
        "To learn from them instead, list them in data.feature_columns. Otherwise list them in data.ignore_columns."
    )
    return [warning] if unused else []


def _holds_measurements(table: Table, name: str, rows: int) -> bool:
    try:
        head = list(table.stream(name, min(rows, _HEAD)))
    except InputError:  # An archive may hold an array of another length.
        return False
    return not plain(name).startswith("label") and not getattr(head[0], "ndim", 0) and is_numeric(head)


def _about_the_pixels(table: Table, images: Images) -> list[str]:
    """Look into a few of the images now, because those that were embedded before are not decoded again."""
    from fedgeom.data.images.decoding import has_false_alpha

    warning = (
        f"{table.origin}: its images have a fourth band that is marked as transparency, but is almost nowhere opaque. "
        "It is taken to be a measurement such as infrared, and is dropped. If it is transparency, flatten the images."
    )
    return [warning] if any(map(has_false_alpha, images.sample(_EXAMINED))) else []
