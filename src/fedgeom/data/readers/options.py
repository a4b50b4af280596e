"""The keys of `[data]` that settle how a table is read, where the table alone leaves it open."""

import codecs
import os
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from fedgeom.core.schema import Schema
from fedgeom.utils.settings import Count, Settings


def _known_encoding(name: str) -> str:
    try:
        b"a".decode(name, errors="ignore")
    except LookupError:
        raise ValueError("it should name an encoding, such as cp1252") from None
    return codecs.lookup(name).name


def _as_texts(value: Any) -> Any:
    """`--set` gives one value or `a,b` as it is, and takes `-1` and `nan` for numbers."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, int | float | os.PathLike) else item for item in values]


Texts = Annotated[list[str], BeforeValidator(_as_texts)]

LAYOUT_KEYS = (
    *("split", "image_folder", "image_suffix", "skip_masks"),
    *("label_file", "class_level", "one_hot_columns", "class_names", "first_code", "missing_labels"),
)
"""The keys that only say where rows and labels are. A run's identity has the content that they lead to instead."""


class ReadOptions(Settings):
    """The settings for reading one source, which `fit`, `predict` and `embed` share."""

    label_column: str = Field("label", description="The labels that the sites train on.")
    image_column: str | None = Field(None, description="The images, if several columns could be.")
    image_folder: Texts | None = Field(None, description="The folders that hold the images, if not found unaided.")
    image_suffix: str | None = Field(None, description="Chooses between image files that differ only in their suffix.")
    skip_masks: bool = Field(True, description="Leave out the segmentation masks among a folder's images.")
    label_file: str | None = Field(None, description="The table that labels a folder's images.")
    class_level: Count | None = Field(None, description="Or the level of its class folders: 1 is its own subfolders.")
    one_hot_columns: Texts | None = Field(None, description="Labels as a column of 0 and 1 for each class.")
    class_names: Texts | None = Field(None, description="The name of each code, for labels that are whole numbers.")
    first_code: int = Field(0, description="The code of the first class name.")
    missing_labels: Texts | None = Field(
        None, description="Labels that mean no label. By default [the usual ones](data.md#labels), such as `nan`."
    )
    split: Texts | None = Field(None, description="The splits to read, or `all`. By default `train`, if there are any.")
    feature_columns: list[str] | None = Field(None, description="Learn from these columns of a table only.")
    ignore_columns: list[str] = Field([], description="Columns of a table that are not features.")
    categorical_columns: Texts = Field(
        [], description="Columns to treat as [categories](data.md#categories), whatever they hold."
    )
    numbers_only: bool = Field(
        False, description="Leave out a table's columns of text and its rows with gaps, instead of encoding them."
    )
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = Field(
        None, description="Of text files that are not Unicode. By default it is guessed, with a warning."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark of files in which `1,234` could be read either way."
    )
    sheet: str | None = Field(None, description="The sheet to read, in workbooks that have several.")

    def for_schema(self, schema: Schema | None) -> Self:
        """Return the options for reading data that a model with these feature columns, or with none, is to score."""
        return self.model_copy(update={"feature_columns": schema})
