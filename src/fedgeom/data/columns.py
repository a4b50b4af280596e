"""Chooses which columns of the training tables a model learns from, and finds their categories and gaps.

`fit` calls `choose` on the tables of all sites. A real site calls it on its own table, and its coordinator then calls
`agree` on the schemas that the sites have sent.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fedgeom.core.schema import Column, Schema
from fedgeom.data import leaks, limits
from fedgeom.data.dataset import content_hash
from fedgeom.data.names import in_natural_order
from fedgeom.data.one_hot import category_key, is_gap
from fedgeom.data.readers.features import Vectors, nothing_to_learn
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.data.readers.table import plain
from fedgeom.data.readers.text_kinds import BOOKKEEPING, FEWEST_ROWS, is_free_text, why_not_categories
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np

NUMBERS_HASH = "numbers_hash"
"""The role of a text column with each row's hash without its categories, as older corrections files have it."""
_TOO_FEW = f"it has fewer than two categories of {FEWEST_ROWS} rows or more"


class SiteTerms(NamedTuple):
    """What governs the columns of a real site, which cannot see the others' tables."""

    min_rows: int
    """Its policy's minimum. No category with fewer rows is named."""
    agreed: Schema | None = None
    """The federation's schema, once the handshake has settled it."""


def choose(
    sources: Sequence[RawDataset], options: ReadOptions, terms: SiteTerms | None = None
) -> tuple[Schema, list[str]]:
    """Return the schema for these training tables, and warnings that name each column that is left out.

    A real site's schema also has the columns that look useless there, because they may not be at other sites.
    """
    if terms and terms.agreed:
        return terms.agreed, []
    tables = [_vectors(raw) for raw in sources]
    common, reasons = _common({raw.origin: raw.features for raw in sources if raw.features})
    usable = np.concatenate([~np.isin(np.arange(len(raw)), list(raw.problems)) for raw in sources])
    labels = np.concatenate([raw.text["label"] for raw in sources])[usable]
    sites = np.concatenate([raw.text.get("site", np.full(len(raw), at)) for at, raw in enumerate(sources)])[usable]
    named = set(map(plain, [*options.categorical_columns, *(options.feature_columns or ())]))
    targets, fewest = (
        leaks.Targets(labels, sites, options.label_column),
        max(FEWEST_ROWS, terms.min_rows if terms else 0),
    )
    columns, suspect = [], dict[str, list[str]]()
    for column in common:
        parts = [table.values[column.name] for table in tables]
        if column.kind == "number":
            parts = [np.full(len(part), np.nan, np.float32) if part.dtype == object else part for part in parts]
        values = np.concatenate(parts)[usable]
        gaps = int(is_gap(values).sum())
        found = {"has_gaps": gaps > 0, "marks_gaps": gaps >= fewest}
        if column.kind == "category":
            reason = "" if column.name in named else why_not_categories(column.name, values)
            if reason and is_free_text(column.name, values.tolist()):
                reason = (
                    f"it holds free text. To learn from that text instead, add --set data.text_column={column.name}"
                )
            column = column.model_copy(update={"categories": [] if reason else _categories(values, fewest)})
            reasons |= {column.name: reason} if reason else {}
        if (column.kind == "number" or column.categories) and (leak := targets.repeated_by(column.name, values)):
            if leak.is_certain and column.name not in named and not options.numbers_only:
                column, reasons[column.name] = Column(name=column.name, kind="leak"), leak.finding
            else:
                suspect.setdefault(leak.finding, []).append(column.name)
        elif column.kind == "number" and column.name not in named and BOOKKEEPING.fullmatch(column.name):
            suspect.setdefault("its name suggests an identifier", []).append(column.name)
        columns.append(column.model_copy(update=found))
    schema, warnings = _useful(columns, reasons)
    if terms:
        warnings = _left_out({name: why for name, why in reasons.items() if why != _TOO_FEW})
    elif not schema:
        raise nothing_to_learn(sources[0].table, warnings)
    warnings += [
        f"{quote_names(names)}: {finding}. If it is no real feature, list it in data.ignore_columns."
        for finding, names in suspect.items()
    ]
    for raw, table in zip(sources, tables, strict=True):
        if len(sources) > 1 and (empty := [name for name in schema if is_gap(table.values[name]).all()]):
            warnings.append(f"{raw.origin} has no value at all in {quote_names(empty)}.")
    return Schema(tuple(columns)) if terms else schema, warnings


def agree(schemas: Mapping[str, Schema]) -> tuple[Schema, list[str]]:
    """Return the schema of a federation, given each site's by its name, and warnings about what is left out."""
    columns, reasons = _common({f"the site '{site}'": schema for site, schema in schemas.items()})
    by_site = [{column.name: column.categories for column in schema.columns} for schema in schemas.values()]
    for place, column in enumerate(columns):
        if len(column.categories) == len(schemas) > 1 and all(len(held[column.name]) == 1 for held in by_site):
            columns[place], reasons[column.name] = Column(name=column.name, kind="leak"), leaks.REPEATS_SITE
    schema, warnings = _useful(columns, reasons)
    if not schema:
        raise InputError("The sites' tables have no column to learn from.", warnings)
    return schema, warnings


def encoded(raw: RawDataset, schema: Schema) -> RawDataset:
    """Return a table with its rows as the inputs of this schema, and with their hashes.

    A row's hash covers its own cells, and not the categories of other sites, so that corrections still find it.
    """
    table, text = _vectors(raw), dict(raw.text)
    if lacking := [name for name in schema if name not in table.values]:
        raise InputError(raw.table.lacks(lacking[0], "Every table needs the same feature columns, by name."))
    for column in schema.columns:
        values = table.values[column.name]
        if column.kind == ("number" if values.dtype == object else "category") and not is_gap(values).all():
            raise InputError(f"{raw.origin}: '{column.name}' should hold a {column.kind} in each row.")
    numeric = [values for values in table.values.values() if values.dtype != object]
    numbers = np.column_stack([np.empty((len(raw), 0), np.float32), *numeric]) + 0  # So −0.0 hashes as 0.0 does.
    keys = [
        [*map({cell: category_key(cell) for cell in set(values)}.get, values)]
        for name, values in table.values.items()
        if values.dtype == object and len(set(values)) > 1 and not (numbers.size and why_not_categories(name, values))
    ]
    hashes = np.array([*map(content_hash, numbers)])
    if keys:
        text[NUMBERS_HASH] = np.array([f"h{each:014x}" for each in hashes], object)
        rows = zip(numbers, *keys, strict=True)
        hashes = np.array([content_hash(row, repr(categories).encode()) for row, *categories in rows])
    encoding = replace(raw, text=text, inputs=replace(table.encoded(schema), hashes=hashes))
    encoding.require_mostly_usable(encoding.problems)
    return encoding


def _vectors(raw: RawDataset) -> Vectors:
    assert isinstance(raw.inputs, Vectors)
    return raw.inputs


def _common(schemas: Mapping[str, Schema]) -> tuple[list[Column], dict[str, str]]:
    """Merge the columns that all sources have, and return them with the reason for dropping each of the others."""
    by_name: dict[str, dict[str, Column]] = {}
    for origin, schema in schemas.items():
        for column in schema.columns:
            by_name.setdefault(column.name, {})[origin] = column
    columns, reasons = [], {}
    for name in in_natural_order(by_name):
        found = by_name[name]
        kinds = {column.kind: origin for origin, column in found.items()}
        units = {column.unit: origin for origin, column in found.items() if column.unit}
        lacking = next((origin for origin in schemas if origin not in found), None)
        if "leak" in kinds:
            reasons[name] = leaks.REPEATS_LABEL
        elif "number" in kinds and (other := lacking or kinds.get("category")):
            remedy = "rename it, add it with empty cells" if lacking else "list it in data.categorical_columns"
            raise InputError(
                f"Only one of {kinds['number']} and {other} has numbers in '{name}'. Features are matched by name: "
                f"{remedy}, or list it in data.ignore_columns."
            )
        elif len(units) > 1:
            where = " and ".join(f"in {unit} in {origin}" for unit, origin in units.items())
            raise InputError(f"The column '{name}' is {where}. Convert it to one unit.")
        elif lacking:
            reasons[name] = f"{lacking} has no such column"
        else:
            columns.append(_merged(name, found.values()))
    return columns, reasons


def _merged(name: str, columns: Collection[Column]) -> Column:
    spellings = sorted((text for column in columns for text in column.categories), reverse=True)
    categories = {category_key(text): text for text in spellings}
    return Column(
        name=name,
        kind=next((column.kind for column in columns if column.kind != "empty"), "empty"),
        unit=max(column.unit for column in columns),
        categories=[categories[key] for key in in_natural_order(categories)],
        has_gaps=any(column.has_gaps for column in columns),
        marks_gaps=any(column.marks_gaps for column in columns),
    )


def _categories(values: np.ndarray, fewest: int) -> list[str]:
    """Return the categories that have at least `fewest` rows, each in its commonest spelling."""
    spellings, rows = dict[str, str](), Counter[str]()
    for text, count in sorted(Counter(filter(None, values)).items(), key=lambda item: (-item[1], item[0])):
        spellings.setdefault(key := category_key(text), text)
        rows[key] += count
    return [spellings[key] for key in in_natural_order(spellings) if rows[key] >= fewest]


def _useful(columns: Sequence[Column], reasons: Mapping[str, str]) -> tuple[Schema, list[str]]:
    """Return the columns that can tell rows apart, and a warning for each reason to leave out the others."""
    reasons = dict(reasons)
    for column in columns:
        if column.kind == "empty":
            reasons[column.name] = "it is empty"
        elif column.kind == "category" and len(column.categories) + column.marks_gaps < 2:
            reasons.setdefault(column.name, _TOO_FEW)
    schema = Schema(tuple(column for column in columns if column.name not in reasons))
    limits.require_within(schema.width, limits.COLUMNS, "The table", "inputs", "List some in data.ignore_columns.")
    return schema, _left_out(reasons)


def _left_out(reasons: Mapping[str, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return [f"Not used: {quote_names(group, most=12)}, because {reason}." for reason, group in names.items()]
