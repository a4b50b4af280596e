"""The keys of `[data]` that settle how a table is read, where the table alone leaves it open."""

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from fedgeom.utils.settings import Settings


def _known_encoding(name: str) -> str:
    try:
        b"a".decode(name, errors="ignore")
    except LookupError:
        raise ValueError("it should name an encoding, such as cp1252") from None
    return codecs.lookup(name).name


class ReadOptions(Settings):
    """The settings for reading one source, which `fit`, `predict` and `embed` share."""

    label_column: str = Field("label", description="The labels that the sites train on.")
    image_column: str | None = Field(None, description="The images, if several columns could be.")
    feature_columns: list[str] | None = Field(None, description="Learn from these numeric columns only.")
    ignore_columns: list[str] = Field([], description="Numeric columns that are not features.")
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = Field(
        None, description="Of text files that are not Unicode. By default it is guessed, with a warning."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark of files in which `1,234` could be read either way."
    )
    sheet: str | None = Field(None, description="The sheet to read, in workbooks that have several.")
