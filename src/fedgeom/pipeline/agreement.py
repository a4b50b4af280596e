"""Reads several sources so that their labels agree, for `read.py`. What one source leaves open, the others may settle.

Sources are named by their key in `[data]`, such as `sites.north` or `test`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fedgeom.config.data import DataSettings
from fedgeom.data.readers.inputs import Images
from fedgeom.data.readers.layout.codes import are_codes
from fedgeom.data.readers.layout.labels import missing_labels
from fedgeom.data.readers.layout.request import UnclearLabelsError
from fedgeom.data.readers.raw_dataset import LABEL_ROLES, ColumnSpec, RawDataset, read_dataset
from fedgeom.utils.errors import InputError, quote_names


@dataclass(frozen=True)
class Reader:
    """The arguments of `read_dataset` for one source, which may have to be read again when more is known."""

    source: Any
    title: str
    options: DataSettings
    wanted: Mapping[str, ColumnSpec]
    limit: int | None
    name: str
    """Its key in `data.per_site`."""
    is_alone: bool = False
    """Whether it is the run's only source."""
    split: str = "train"

    def read(self, classes: Collection[str]) -> RawDataset:
        """Read the source. An error that names a setting also says how to set it for this source alone."""
        try:
            return read_dataset(
                self.source, self.title, self.options, self.wanted, self.limit, split=self.split, classes=classes
            )
        except InputError as error:
            if self.is_alone or not (key := re.search(r"(?:--set |or )data\.(\w+)", str(error))):
                raise
            name = self.name if re.fullmatch(r"[\w-]+", self.name) else f'"{self.name}"'
            raise type(error)(f"{error} For this source alone, the key is data.per_site.{name}.{key[1]}.") from None


def labels_in(sources: Collection[RawDataset]) -> set[str]:
    """Return every label that these sources have."""
    return {name for raw in sources for role in LABEL_ROLES for name in set(raw.text.get(role, ())) if name}


def read_together(readers: Mapping[str, Reader], classes: Collection[str]) -> dict[str, RawDataset]:
    """Read every source, and then again any whose labels were unclear, knowing the others' and the agreed `classes`."""
    sources: dict[str, RawDataset] = {}
    unclear: dict[str, UnclearLabelsError] = {}
    for key, reader in readers.items():
        try:
            sources[key] = reader.read(classes)
        except UnclearLabelsError as error:
            unclear[key] = error
    guessed = [key for key, raw in sources.items() if raw.table.layout.is_guess]
    for key in (*guessed, *unclear):
        if known := labels_in([raw for other, raw in sources.items() if other != key]):
            sources[key] = readers[key].read({*classes, *known})
        elif key in unclear:
            raise unclear[key]
    _require_separate_images(sources)
    return {key: sources[key] for key in readers}


def with_borrowed_names(
    sources: Mapping[str, RawDataset], readers: Mapping[str, Reader], kept: Collection[str]
) -> dict[str, RawDataset]:
    """Give the class names that some files store for their codes to sources that have only the codes.

    A file loses its names when pandas or Spark saves it again. Codes that are among the `kept` labels are left alone.
    """
    lenders = {names: raw.origin for raw in sources.values() if (names := _stored_names(raw)) and not are_codes(names)}
    named = dict(sources)
    for key, raw in sources.items() if lenders else ():
        labels, reader = labels_in([raw]), readers[key]
        is_settled = reader.options.class_names is not None or _stored_names(raw)
        if is_settled or not are_codes(labels) or labels & {*kept, *(name for names in lenders for name in names)}:
            continue
        (names, lender), *others = lenders.items()
        setting = f"data.per_site.{reader.name}.class_names"
        if others:
            raise InputError(
                f"{raw.origin} has codes without class names, and {lender} and {others[0][1]} number their classes "
                f"differently. Choose with --set {setting}={','.join(names)} or {setting}={','.join(others[0][0])}."
            )
        options = reader.options.model_copy(update={"class_names": list(names)})
        named[key] = replace(reader, options=options).read(labels)
        named[key].table.note(
            f"{raw.origin} has codes without class names, so it was given the names in {lender}: "
            f"{quote_names([f'{code}={name}' for code, name in enumerate(names, options.first_code)])}. If it numbers "
            f"its classes otherwise, list them in order in {setting}. An empty list, [], keeps the codes."
        )
    return named


def without_missing_labels(
    sources: Mapping[str, RawDataset], readers: Mapping[str, Reader], kept: Collection[str]
) -> tuple[dict[str, RawDataset], list[str]]:
    """Unlabel the rows whose label means none, unless it is among the `kept`. Warn of those, and of any that may."""
    found = missing_labels({*labels_in(sources.values()), *kept})
    missing, doubtful = ([name for name in names if name not in kept] for names in found)
    unlabelled, counts = {}, Counter[str]()
    for key, raw in sources.items():
        chosen = readers[key].options.missing_labels
        counts.update(raw.text["label"] if chosen is None else ())
        skipped = labels_in([raw]).intersection(missing if chosen is None else chosen)
        unlabelled[key] = raw.without_labels(skipped) if skipped else raw
    missing, doubtful = ([name for name in names if counts[name]] for names in (missing, doubtful))
    warnings = []
    if missing:
        warnings.append(
            f"{quote_names(missing)} is taken to mean no label, so {sum(counts[name] for name in missing):,} rows are "
            "skipped. If it is a class, add --set data.missing_labels=[]."
        )
    if doubtful:
        warnings.append(
            f"{quote_names(doubtful)} is kept as a class of {sum(counts[name] for name in doubtful):,} rows, but may "
            f"mean no label. To skip those rows, add --set data.missing_labels={','.join([*doubtful, *missing])}."
        )
    return unlabelled, warnings


def _stored_names(raw: RawDataset) -> tuple[str, ...]:
    return next((tuple(raw.table.class_names.get(column, ())) for column in raw.table.layout.label_columns), ())


def _require_separate_images(sources: Mapping[str, RawDataset]) -> None:
    """A site whose images are missing must not be given another site's, because they have the same names."""
    images = {key: raw.inputs for key, raw in sources.items() if isinstance(raw.inputs, Images)}
    if len(images) < 2 or not any(each.was_searched for each in images.values()):
        return
    owners: dict[object, str] = {}
    for key, each in images.items():
        shared = Counter(owners.setdefault(file, key) for file in set(each.files) if file)
        for other, count in shared.items():
            if other != key and 2 * count > shared.total() and (each.was_searched or images[other].was_searched):
                raise InputError(
                    f"{sources[other].origin} and {sources[key].origin} would both be given the same {count:,} image "
                    f"files. Say where each site's are, as in --set data.per_site.{key.partition('.')[2]}.image_folder="
                    "FOLDER."
                )
