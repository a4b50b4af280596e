"""A study's sources, listed and brought to one set of class names before any image is embedded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fedgeom.config.run import DataSettings
from fedgeom.data import limits
from fedgeom.data.class_names import suspicious_names, unify
from fedgeom.data.names import in_natural_order, loosely
from fedgeom.data.public import load_public
from fedgeom.data.readers.inputs import Vectors
from fedgeom.data.readers.raw_dataset import ColumnSpec, RawDataset, read_dataset
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np
from fedgeom.utils.progress import Progress

_LABELS = ("label", "truth")


@dataclass(frozen=True)
class Sources:
    training: Mapping[str, RawDataset]
    """By their key in `[data]`: `train`, or `sites.NAME`."""
    held_out: Mapping[str, RawDataset]
    warnings: list[str]

    @property
    def every(self) -> dict[str, RawDataset]:
        return {**self.training, **self.held_out}

    @property
    def features(self) -> tuple[str, ...] | None:
        return features_of(next(iter(self.training.values())))

    def label_counts(self) -> dict[str, Counter[str]]:
        """For each site, then for the held-out data."""
        counts: dict[str, Counter[str]] = {}
        for own in self.training.values():
            sites, problems = own.text.get("site", ["training"] * len(own)), own.problems
            for row, (site, label) in enumerate(zip(sites, own.text["label"], strict=True)):
                if row not in problems:
                    counts.setdefault(site, Counter())[label] += 1
        held_out = {f"({role})": Counter(filter(None, own.text["label"])) for role, own in self.held_out.items()}
        return {site: counts[site] for site in in_natural_order(counts)} | held_out


def features_of(own: RawDataset) -> tuple[str, ...] | None:
    return own.inputs.features if isinstance(own.inputs, Vectors) else None


def with_public_set(data: DataSettings, progress: Progress) -> DataSettings:
    """With the rows of the set that it names, wherever no other source was given."""
    parts = [part for part in ("train", "test") if getattr(data, part) is None]
    if data.name is None or not parts:
        return data
    loaded = load_public(data.name, data.folder, data.download, progress)
    return data.model_copy(update={part: loaded[part] for part in parts})


def list_held_out(data: DataSettings, features: tuple[str, ...] | None, classes: Sequence[str]) -> Sources:
    """For a coordinator, which has no training data."""
    sources = _with_one_spelling({}, _held_out(data, None, features), data, classes)
    return replace(
        sources, warnings=[*(text for own in sources.every.values() for text in own.warnings), *sources.warnings]
    )


def list_sources(data: DataSettings, site_column: str | None, agreed: Sequence[str] = ()) -> Sources:
    """The `agreed` classes' spellings prevail."""
    training = _training(data, site_column)
    features = _common_features(list(training.values()))
    sources = _with_one_spelling(training, _held_out(data, site_column, features), data, agreed)
    _require_named_columns(sources, data)
    counts = sources.label_counts()
    _require_distinct_sites(list(counts))
    remedy = "Check that the right column was named."
    limits.require_within(len(counts) - len(sources.held_out), limits.SITES, "The data", "sites", remedy)
    classes = {name for own in sources.training.values() for role in _LABELS for name in own.text.get(role, ())}
    limits.require_within(len(classes - {""}), limits.CLASSES, "The training data", "classes", remedy)
    read = [text for own in sources.every.values() for text in own.warnings]
    return replace(sources, warnings=[*read, *sources.warnings, *suspicious_names(counts), *_ungrouped(sources, data)])


def _training(data: DataSettings, site_column: str | None) -> dict[str, RawDataset]:
    wanted = {"label": ColumnSpec([data.label_column], "--label-column or data.label_column")}
    if data.truth_column is not None:
        wanted["truth"] = ColumnSpec([data.truth_column], "data.truth_column")
    if site_column is not None:
        wanted["site"] = ColumnSpec([site_column], "--site-column" if data.sites else "split.column")
    wanted |= _optional(data, site_column)
    if data.sites is None or site_column is not None:
        source = data.train if data.sites is None else next(iter(data.sites.values()))
        return {"train": read_dataset(source, "The training data", data, wanted, data.train_rows)}

    listings = {}
    for name in in_natural_order(data.sites):
        own = read_dataset(data.sites[name], f"Site '{name}'", data, wanted, data.train_rows)
        listings[f"sites.{name}"] = replace(own, text={**own.text, "site": np.full(len(own), name, object)})
    return listings


def _held_out(data: DataSettings, site_column: str | None, features: tuple[str, ...] | None) -> dict[str, RawDataset]:
    names = [name for name in (data.truth_column, data.label_column, "label") if name]
    wanted = {"label": ColumnSpec(names), **_optional(data, site_column)}
    options = data.model_copy(update={"feature_columns": features and list(features)})
    listings = {
        role: read_dataset(source, f"The {role} data", options, wanted, getattr(data, f"{role}_rows"))
        for role in ("test", "validation")
        if (source := getattr(data, role)) is not None
    }
    for own in listings.values():
        if features is None and features_of(own):
            raise InputError(f"{own.origin} holds numeric features, but the training data does not.")
    return listings


def _optional(data: DataSettings, site_column: str | None) -> dict[str, ColumnSpec]:
    names = {"domain": [data.domain_column, site_column], "group": [data.group_column]}
    return {role: ColumnSpec(list(filter(None, own)), required=False) for role, own in names.items()}


def _require_named_columns(sources: Sources, data: DataSettings) -> None:
    """Such a key may suit only some sources, but if it suits none, it is a slip."""
    tables = [own.table for own in sources.every.values()]
    named = [("image_column", data.image_column), *(("ignore_columns", name) for name in data.ignore_columns)]
    for key, name in named:
        if name is not None and not any(table.find(name) for table in tables):
            raise InputError(tables[0].lacks(name, f"Correct data.{key}."))


def _require_distinct_sites(sites: list[str]) -> None:
    folded = Counter(map(loosely, sites))
    if alike := [name for name in sites if folded[loosely(name)] > 1]:
        raise InputError(f"The sites {quote_names(alike)} differ only in case or spacing. Spell each site one way.")


def _common_features(listings: list[RawDataset]) -> tuple[str, ...] | None:
    first, *others = listings
    for other in others:
        ours, theirs = features_of(first), features_of(other)
        if (ours is None) != (theirs is None):
            table, pictures = (first, other) if ours else (other, first)
            raise InputError(
                f"{table.origin} holds numeric features, and {pictures.origin} images or embeddings. "
                "One model cannot take both."
            )
        if unshared := sorted(set(ours or ()) ^ set(theirs or ())):
            raise InputError(
                f"Only one of {first.origin} and {other.origin} has numbers in {quote_names(unshared)}. Features "
                "are matched by name: rename those columns, or list them in data.ignore_columns."
            )
    return features_of(first)


def _with_one_spelling(
    training: dict[str, RawDataset], held_out: dict[str, RawDataset], data: DataSettings, agreed: Sequence[str]
) -> Sources:
    def labels(listings: dict[str, RawDataset]) -> list[str]:
        return [name for own in listings.values() for role in _LABELS for name in own.text.get(role, ()) if name]

    renames = {old: str(new) for old, new in data.rename_classes.items()}
    classes, warnings = unify(Counter(labels(training)), labels(held_out), renames, data.merge_names, agreed)

    def respelt(own: RawDataset) -> RawDataset:
        columns = {role: own.text[role] for role in _LABELS if role in own.text}
        text = {role: np.array([classes.get(name, "") for name in column], object) for role, column in columns.items()}
        return replace(own, text={**own.text, **text})

    training, held_out = ({key: respelt(own) for key, own in each.items()} for each in (training, held_out))
    return Sources(training, held_out, warnings)


def _ungrouped(sources: Sources, data: DataSettings) -> list[str]:
    if data.group_column is None:
        return []
    lacking = {key: own for key, own in sources.every.items() if not any(own.text.get("group", ()))}
    if sources.training.keys() <= lacking.keys():
        table = next(iter(lacking.values())).table
        empty = f"{table.origin}: column '{data.group_column}' is empty."
        remedy = "Name the right one with --group-column."
        raise InputError(
            f"{empty} {remedy}" if table.find(data.group_column) else table.lacks(data.group_column, remedy)
        )
    gaps = {own.origin: len(own) - sum(map(bool, own.text.get("group", ()))) for own in sources.every.values()}
    return [
        f"{origin} names no '{data.group_column}' for {count:,} rows, so each of those is a group of its own."
        for origin, count in gaps.items()
        if count
    ]
