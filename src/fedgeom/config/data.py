"""The keys of `[data]`, which say where a run's data is and how to read it."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from fedgeom.core.record import Record
from fedgeom.data.public import PUBLIC_SETS
from fedgeom.data.readers.options import ReadOptions
from fedgeom.utils.errors import InputError, unknown
from fedgeom.utils.settings import Count, parse

SOURCES = ("train", "sites", "test", "site_tests", "validation")
"""The keys of `[data]` that hold paths, or from Python the data itself."""
BY_SITE = ("sites", "site_tests")
"""Those of them that are tables with an entry for each site."""


class DataSettings(ReadOptions):
    """The `[data]` table of a study."""

    name: str | None = Field(
        None,
        description="A [public data set](simulation.md#public-data-sets). It supplies `train` and `test` unless "
        "you set them.",
    )
    folder: Any = Field(
        None,
        description="The folder in which that data set is found or stored. The default is `FEDGEOM_DATASETS`, or "
        "else your user data folder.",
    )
    download: bool = Field(True, description="Download that data set from its publisher if it is not in the folder.")
    train: Any = Field(None, description="One data set, which `[split]` divides among simulated sites.")
    sites: dict[str, Any] | None = Field(
        None, description="The data of real sites, as a table of name = path. Use it instead of `train`."
    )
    test: Any = Field(
        None, description="The test data. The model is scored on it after each round, and no method sees it."
    )
    site_tests: dict[str, Any] | None = Field(
        None, description="Each real site's own test data, as a table of name = path."
    )
    validation: Any = Field(
        None, description="The validation data, scored after each round. Choose settings by it, not by `test`."
    )
    train_rows: Count | None = Field(None, description="Read only this many rows from the start of each training file.")
    test_rows: Count | None = Field(None, description="Read only this many rows from the start of the test data.")
    validation_rows: Count | None = Field(
        None, description="Read only this many rows from the start of the validation data."
    )
    truth_column: str | None = Field(
        None, description="The column of true labels, if `label_column` has real errors. No method sees it."
    )
    site_column: str | None = Field(
        None, description="The column that names each row's site, if `sites` is a single table."
    )
    domain_column: str = Field(
        "domain", description="If the data has this column, accuracy is also reported for each of its values."
    )
    group_column: str | None = Field(
        None,
        description="Rows with the same value in this column, such as one patient's images, stay in the same "
        "cross-validation fold.",
    )
    rename_classes: dict[str, str | int] = Field(
        {}, description="Classes to rename, as a table of old name = new name."
    )
    per_site: dict[str, dict[str, Any]] = Field(
        {},
        description="[Settings for reading one site](data.md#settings-for-one-site), such as "
        "`per_site.NAME.label_column`.",
    )
    merge_names: bool = Field(True, description="Merge class names that differ only in case or spacing.")
    corrections: list[Any] = Field([], description="Files of [reviewed labels](review.md) to apply to real sites.")

    @property
    def reading(self) -> Record:
        """The keys that settled how tables were read. A model stores them, to read later tables alike."""
        return self.model_dump(include={"image_column", "text_column", "decimal", "encoding"}, exclude_none=True)

    def for_site(self, name: str) -> Self:
        """Return the settings with those of `per_site` applied, for a site or for `test` or `validation`."""
        changes = parse(ReadOptions, self.per_site.get(name, {}), f"data.per_site.{name}")
        return self.model_copy(update={key: getattr(changes, key) for key in changes.model_fields_set})

    def described(self, defaults: bool = True) -> Record:
        sources = {name: getattr(self, name) for name in SOURCES if getattr(self, name) is not None}
        if self.folder is not None:
            sources["folder"] = self.folder
        described = {
            name: {site: _describe(data) for site, data in source.items()} if name in BY_SITE else _describe(source)
            for name, source in sources.items()
        }
        reviews = {"corrections": [*map(_describe, self.corrections)]} if self.corrections else {}
        others = self.model_dump(exclude={*SOURCES, "folder", "corrections"}, exclude_defaults=not defaults)
        return others | described | reviews


def parse_data(table: Any, folder: Path) -> DataSettings:
    """Check the `[data]` table, and make its paths absolute. Relative ones start at `folder`."""
    data = parse(DataSettings, table, "data")
    if data.name is not None and data.name not in PUBLIC_SETS:
        raise unknown("data.name", data.name, PUBLIC_SETS)
    if data.folder is not None and (data.name is None or not isinstance(data.folder, str | os.PathLike)):
        raise InputError("data.folder applies only to a public data set in data.name. For other data, use data.train.")
    if (data.train is None and data.name is None) == (not data.sites):
        raise InputError("Give either one data set to split, as data.train or data.name, or real sites, as data.sites.")
    if data.site_column is not None and len(data.sites or ()) != 1:
        raise InputError(
            "A site column divides one table into real sites, so give exactly one with it. "
            'To split data.train by a column, set split.kind = "column" and split.column.'
        )
    for name in data.per_site:
        if name not in (names := [*(data.sites or ["train"]), "test", "validation"]):
            raise unknown("site in data.per_site", name, names)
        data.for_site(name)
    if data.site_tests and data.sites is None:
        raise InputError("data.site_tests is for real sites. In a simulation, give data.test the column of the split.")
    if data.corrections and data.sites is None:
        raise InputError("Corrections are for real sites. A simulation assigns rows to sites anew with each seed.")

    def located(key: str, source: Any) -> Any:
        if isinstance(source, str | os.PathLike):
            return Path(os.path.abspath(folder / Path(source).expanduser()))  # noqa: PTH100 (keeps links)
        if isinstance(source, int | float):
            raise InputError(f"'data.{key}' is {source!r}: it should be a path.")
        return source

    sources = {key: located(key, getattr(data, key)) for key in (*SOURCES, "folder")}
    for key in BY_SITE:
        if sources[key] is not None:
            sources[key] = {name: located(f"{key}.{name}", path) for name, path in sources[key].items()}
    sources["corrections"] = [located("corrections", path) for path in data.corrections]
    return data.model_copy(update=sources)


def _describe(source: Any) -> str:
    return str(source) if isinstance(source, Path) else "(given from Python)"
