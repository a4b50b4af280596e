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
    *("split", "image_folder", "image_suffix", "skip_masks", "text_column"),
    *("label_file", "class_level", "one_hot_columns", "class_names", "first_code", "missing_labels"),
)
"""The keys that only say where rows and labels are. A run's identity has the content that they lead to instead."""


class ReadOptions(Settings):
    """The settings for reading one source, which `fit`, `predict` and `embed` share."""

    label_column: str = Field("label", description="The column that holds the training labels.")
    text_column: str | None = Field(
        None,
        description="The column of [free text](data.md#text) to learn from. Set it if the table has other columns "
        "that could be used.",
    )
    image_column: str | None = Field(
        None, description="The column that holds the images or their paths. Set it if several columns qualify."
    )
    image_folder: Texts | None = Field(
        None, description="The folders that hold the image files. Set it if fedgeom does not find them."
    )
    image_suffix: str | None = Field(
        None, description="The file suffix to use when an image exists in several formats."
    )
    skip_masks: bool = Field(True, description="Skip the segmentation masks that are stored among a folder's images.")
    label_file: str | None = Field(None, description="The table that holds the labels of a folder's images.")
    class_level: Count | None = Field(
        None, description="The depth of the folders that name the classes. 1 means the site's direct subfolders."
    )
    one_hot_columns: Texts | None = Field(None, description="The label columns, if each class has a column of 0 and 1.")
    class_names: Texts | None = Field(None, description="The class names in order, if the labels are integer codes.")
    first_code: int = Field(0, description="The integer code of the first entry in `class_names`.")
    missing_labels: Texts | None = Field(
        None,
        description="The values that mark a row as unlabelled. The default is [a list of usual "
        "ones](data.md#labels), such as `nan`.",
    )
    split: Texts | None = Field(
        None, description="The splits to read, or `all`. If the data has splits, the default is `train`."
    )
    feature_columns: list[str] | None = Field(None, description="Use only these columns of a table as features.")
    ignore_columns: list[str] = Field([], description="Do not use these columns of a table as features.")
    categorical_columns: Texts = Field(
        [], description="Treat these columns as [categories](data.md#categories), even if they hold numbers."
    )
    numbers_only: bool = Field(
        False, description="Drop a table's text columns and its rows with missing values, instead of encoding them."
    )
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = Field(
        None, description="The encoding of text files that are not Unicode. By default it is guessed, with a warning."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark, `point` or `comma`, for files in which `1,234` is ambiguous."
    )
    sheet: str | None = Field(None, description="The sheet to read, in workbooks that have several.")

    def for_schema(self, schema: Schema | None) -> Self:
        """Return the options for reading data that a model with these feature columns, or with none, is to score."""
        return self.model_copy(update={"feature_columns": schema})
