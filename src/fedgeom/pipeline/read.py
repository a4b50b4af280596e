"""The first step of a run: open every source that `[data]` names, and bring them to one set of class names.

Few images are opened here, so mistakes in the settings are reported within seconds. Sources are kept in a dictionary by
their key in `[data]`: `train` or `sites.NAME` for training, and `test`, `site_tests.NAME` and `validation`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from fedgeom.config.data import DataSettings
from fedgeom.core.schema import Schema
from fedgeom.data import columns, limits
from fedgeom.data.class_names import alike, suspicious_names, unify
from fedgeom.data.names import in_natural_order, loosely, tidy
from fedgeom.data.public import load_public
from fedgeom.data.readers.inputs import Texts
from fedgeom.data.readers.raw_dataset import LABEL_ROLES, ColumnSpec, RawDataset
from fedgeom.data.readers.table import plain
from fedgeom.pipeline.agreement import Reader, labels_in, read_together, with_borrowed_names, without_missing_labels
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np
from fedgeom.utils.progress import Progress

T = TypeVar("T")

_HELD_OUT = ("test", "validation", "site_tests")


def read_sources(
    data: DataSettings, site_column: str | None, classes: Sequence[str] = (), terms: columns.SiteTerms | None = None
) -> tuple[dict[str, RawDataset], list[str]]:
    """Read the training and held-out sources, and return them with warnings about them.

    Args:
        data: The `[data]` settings, after `with_public_set`.
        site_column: The column that names each row's site, if there is one.
        classes: At a real site, the federation's classes, whose spellings take precedence.
        terms: At a real site, what governs the choice of a table's columns.
    """
    readers = _training_readers(data, site_column)
    sources = read_together(readers, classes)
    features, about_columns = _common_features(list(sources.values()), data, terms)
    known = {*classes, *labels_in(sources.values())}
    readers |= (others := _held_out_readers(_with_text_column(data, sources), site_column, features))
    sources, warnings = _agreed(sources | _read_held_out(others, features, known), readers, data, classes)
    _require_named_columns(sources, data)
    _require_a_known_class(held_out(sources), {*classes, *labels_in(training(sources).values())})
    sources |= {key: columns.encoded(raw, features) for key, raw in sources.items() if features}
    counts = label_counts(sources)
    _require_distinct_sites(list(counts))
    if strangers := [name for name in data.site_tests or () if name not in counts]:
        sites = quote_names(list(label_counts(training(sources))), 30)
        raise InputError(f"There is test data for {quote_names(strangers)}, but the sites are {sites}. Correct --test.")
    remedy = "Check that the right column was named."
    limits.require_within(len(counts) - len(held_out(sources)), limits.SITES, "The data", "sites", remedy)
    limits.require_within(len(set(_labels(training(sources)))), limits.CLASSES, "The training data", "classes", remedy)
    return sources, [*warnings, *about_columns, *suspicious_names(counts), *_missing_groups(sources, data)]


def read_held_out(
    data: DataSettings, features: Schema | None, classes: Sequence[str]
) -> tuple[dict[str, RawDataset], list[str]]:
    """Read only the held-out sources, for a coordinator, whose sites have these feature columns and classes."""
    readers = _held_out_readers(data, None, features)
    sources, warnings = _agreed(_read_held_out(readers, features, classes), readers, data, classes)
    _require_a_known_class(sources, classes)
    return sources | {key: columns.encoded(raw, features) for key, raw in sources.items() if features}, warnings


def text_column_of(sources: Mapping[str, RawDataset]) -> str | None:
    """Return the name of the training sources' column of text, if they have one and all call it the same."""
    names = {plain(raw.inputs.column) for raw in training(sources).values() if isinstance(raw.inputs, Texts)}
    return names.pop() if len(names) == 1 else None


def with_public_set(data: DataSettings, progress: Progress) -> DataSettings:
    """Return the settings with the public set that they name loaded into `train` and `test`, where those are unset."""
    parts = [part for part in ("train", "test") if getattr(data, part) is None]
    if data.name is None or not parts:
        return data
    loaded = load_public(data.name, data.folder, data.download, progress)
    return data.model_copy(update={part: loaded[part] for part in parts})


def training(sources: Mapping[str, T]) -> dict[str, T]:
    """Select the sources that are trained on."""
    return {key: source for key, source in sources.items() if key.partition(".")[0] not in _HELD_OUT}


def held_out(sources: Mapping[str, T]) -> dict[str, T]:
    """Select the test and validation sources."""
    return {key: source for key, source in sources.items() if key.partition(".")[0] in _HELD_OUT}


def role_in_words(key: str) -> str:
    """Return what messages call a held-out source, such as "north test" for `site_tests.north`."""
    return f"{key.partition('.')[2]} test" if "." in key else key


def label_counts(sources: Mapping[str, RawDataset]) -> dict[str, Counter[str]]:
    """Count the usable rows with each label, for each site and then for each held-out source."""
    counts: dict[str, Counter[str]] = {}
    for raw in training(sources).values():
        sites, problems = raw.text.get("site", ["training"] * len(raw)), raw.problems
        for row, (site, label) in enumerate(zip(sites, raw.text["label"], strict=True)):
            if row not in problems:
                counts.setdefault(site, Counter())[label] += 1
    others = {
        f"({role_in_words(role)})": Counter(filter(None, raw.text["label"])) for role, raw in held_out(sources).items()
    }
    return {site: counts[site] for site in in_natural_order(counts)} | others


def require_classes(labels: Iterable[str], classes: Sequence[str]) -> None:
    """Refuse labels outside a federation's `classes`, or, if there is no such list, fewer than two classes."""
    names = set(labels)
    if classes and (unknown := in_natural_order(names - set(classes))):
        old = unknown[0]  # Renaming it to a class that is merely the nearest would corrupt its labels.
        close = [second for first, second in alike([old, *classes]) if first == old]
        hint = f" If '{old}' is only a misspelling, add --rename-class \"{old}={close[0]}\"." if len(close) == 1 else ""
        raise InputError(
            f"The federation has no class {quote_names(unknown)}. It has {quote_names(classes, 30)}. If its classes "
            "have changed since this invitation was made, ask the coordinator for a new invitation. Otherwise remove "
            f"those rows.{hint}"
        )
    if len(names) < 2 and not classes:
        raise InputError(
            f"The training data has only one class, '{names.pop()}', and a classifier needs at least two. "
            "Check the labels and the split with `fedgeom inspect`, or add data."
        )


def _training_readers(data: DataSettings, site_column: str | None) -> dict[str, Reader]:
    def reader(name: str, source: Any, title: str) -> Reader:
        options = data.for_site(name)
        wanted = {"label": ColumnSpec([options.label_column], "--label-column or data.label_column")}
        if data.truth_column is not None:
            wanted["truth"] = ColumnSpec([data.truth_column], "data.truth_column")
        if site_column is not None:
            wanted["site"] = ColumnSpec([site_column], "--site-column" if data.sites else "split.column")
        is_alone = len(data.sites or ()) < 2 and data.test is None and data.validation is None
        wanted |= _optional_columns(data, site_column)
        return Reader(source, title, options, wanted, data.train_rows, name, is_alone)

    if data.sites is None or site_column is not None:
        return {"train": reader(*next(iter((data.sites or {"train": data.train}).items())), "The training data")}
    return {f"sites.{name}": reader(name, data.sites[name], f"Site '{name}'") for name in in_natural_order(data.sites)}


def _with_text_column(data: DataSettings, sources: Mapping[str, RawDataset]) -> DataSettings:
    """Held-out data is read by the column that was found in training, since it may be too small to show which it is."""
    return data.model_copy(update={"text_column": data.text_column or text_column_of(sources)})


def _held_out_readers(data: DataSettings, site_column: str | None, features: Schema | None) -> dict[str, Reader]:
    def reader(role: str, name: str, source: Any, title: str) -> Reader:
        # `data.split` chooses what is trained on, and so leaves to held-out data the split of its own name.
        split = [role] if data.split and data.split != ["all"] else None
        options = data.for_site(name).model_copy(update={"split": split}).for_site(role).for_schema(features)
        names = [name for name in (data.truth_column, options.label_column, "label") if name]
        wanted = {"label": ColumnSpec(names), **_optional_columns(data, site_column)}
        limit = getattr(data, f"{role}_rows")
        return Reader(source, title, options, wanted, limit, name, split=role)

    given = {role: source for role in ("test", "validation") if (source := getattr(data, role)) is not None}
    return {role: reader(role, role, source, f"The {role} data") for role, source in given.items()} | {
        f"site_tests.{site}": reader("test", site, source, f"The test data of '{site}'")
        for site, source in (data.site_tests or {}).items()
    }


def _read_held_out(
    readers: Mapping[str, Reader], features: Schema | None, classes: Collection[str]
) -> dict[str, RawDataset]:
    sources = {key: reader.read(classes) for key, reader in readers.items()}
    for raw in sources.values():
        if features is None and raw.features:
            raise InputError(f"{raw.origin} holds numeric features, but the training data does not.")
    return sources


def _agreed(
    sources: Mapping[str, RawDataset], readers: Mapping[str, Reader], data: DataSettings, classes: Sequence[str]
) -> tuple[dict[str, RawDataset], list[str]]:
    """Bring the sources to one set of class names, give each site's rows its name, and collect the warnings."""
    kept = {*classes, *map(tidy, data.rename_classes)}
    sources, about_missing = without_missing_labels(with_borrowed_names(sources, readers, kept), readers, kept)
    for key, raw in sources.items():
        if key.startswith("sites."):
            sources[key] = replace(raw, text={**raw.text, "site": np.full(len(raw), readers[key].name, object)})
    sources, warnings = _with_one_spelling(sources, data, classes)
    return sources, warnings + about_missing


def _optional_columns(data: DataSettings, site_column: str | None) -> dict[str, ColumnSpec]:
    candidates = {"domain": [data.domain_column, site_column], "group": [data.group_column]}
    return {role: ColumnSpec(list(filter(None, names)), required=False) for role, names in candidates.items()}


def _require_named_columns(sources: Mapping[str, RawDataset], data: DataSettings) -> None:
    """A column that a setting names may be in only some sources, but if it is in none, the name is a mistake."""
    tables = [raw.table for raw in sources.values()]
    named = [("image_column", data.image_column), ("text_column", data.text_column)]
    named += [("ignore_columns", name) for name in data.ignore_columns]
    named += [("categorical_columns", name) for name in data.categorical_columns]
    named += [("one_hot_columns", name) for name in (data.one_hot_columns or ())[:1]]
    known = {plain(name) for table in tables for name in (*table.names, *table.layout.label_columns)}
    for key, name in named:
        if name is not None and plain(name) not in known:
            raise InputError(tables[0].lacks(name, f"Correct data.{key}."))


def _require_a_known_class(sources: Mapping[str, RawDataset], classes: Collection[str]) -> None:
    """Refuse held-out data on which every prediction would count as wrong."""
    for raw in sources.values():
        if (names := labels_in([raw])).isdisjoint(classes) and classes:
            raise InputError(
                f"{raw.origin} has none of the model's classes, so it cannot be scored. It has "
                f"{quote_names(in_natural_order(names))}, and the model {quote_names(in_natural_order(classes))}. "
                "If they are the same, add --rename-class OLD=NEW for each."
            )


def _require_distinct_sites(sites: list[str]) -> None:
    folded = Counter(map(loosely, sites))
    if alike := [name for name in sites if folded[loosely(name)] > 1]:
        raise InputError(f"The sites {quote_names(alike)} differ only in case or spacing. Spell each site one way.")


def _common_features(
    sources: list[RawDataset], data: DataSettings, terms: columns.SiteTerms | None
) -> tuple[Schema | None, list[str]]:
    """Return the columns to learn from, if the training sources are tables of features, and warnings about them."""
    first, *others = sources
    for other in others:
        if (first.features is None) != (other.features is None):
            table, rest = (first, other) if first.features else (other, first)
            message = (
                f"{table.origin} holds numeric features, and {rest.origin} {rest.kind}. One model cannot take both."
            )
            if isinstance(rest.inputs, Texts):
                message += f" To read the texts of both, add --set data.text_column={rest.inputs.column}."
            raise InputError(message)
    origins = {raw.kind: raw.origin for raw in sources}
    if origins.keys() >= {"images", "texts"}:
        raise InputError(f"{origins['images']} holds images, and {origins['texts']} texts. One model cannot take both.")
    return columns.choose(sources, data, terms) if first.features else (None, [])


def _labels(sources: Mapping[str, RawDataset]) -> list[str]:
    return [name for raw in sources.values() for role in LABEL_ROLES for name in raw.text.get(role, ()) if name]


def _with_one_spelling(
    sources: Mapping[str, RawDataset], data: DataSettings, classes: Sequence[str]
) -> tuple[dict[str, RawDataset], list[str]]:
    """Rename and merge classes across all sources. The warnings include those of the readers."""
    renames = {old: str(new) for old, new in data.rename_classes.items()}
    counts = Counter(_labels(training(sources)))
    spelling, warnings = unify(counts, _labels(held_out(sources)), renames, data.merge_names, classes)

    def respell(raw: RawDataset) -> RawDataset:
        labels = {role: raw.text[role] for role in LABEL_ROLES if role in raw.text}
        text = {role: np.array([spelling.get(name, "") for name in column], object) for role, column in labels.items()}
        return replace(raw, text={**raw.text, **text})

    from_readers = [warning for raw in sources.values() for warning in raw.warnings]
    return {key: respell(raw) for key, raw in sources.items()}, [*from_readers, *warnings]


def _missing_groups(sources: Mapping[str, RawDataset], data: DataSettings) -> list[str]:
    """Warn of rows with an empty group. If no training source has any group, raise an `InputError`."""
    if data.group_column is None:
        return []
    lacking = {key: raw for key, raw in sources.items() if not any(raw.text.get("group", ()))}
    if training(sources).keys() <= lacking.keys():
        table = next(iter(lacking.values())).table
        empty = f"{table.origin}: column '{data.group_column}' is empty."
        remedy = "Name the right one with --group-column."
        raise InputError(
            f"{empty} {remedy}" if table.find(data.group_column) else table.lacks(data.group_column, remedy)
        )
    gaps = {raw.origin: len(raw) - sum(map(bool, raw.text.get("group", ()))) for raw in sources.values()}
    return [
        f"{origin} names no '{data.group_column}' for {count:,} rows, so each of those is a group of its own."
        for origin, count in gaps.items()
        if count
    ]
