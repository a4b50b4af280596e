"""Checks for what a user should know about the data before trusting a model of it.

The pipeline calls them once the data is read. Each yields warnings in full sentences, and none stops a run.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice

from fedgeom.core.schema import Schema
from fedgeom.data.columns import NUMBERS_HASH
from fedgeom.data.dataset import Dataset, content_hash
from fedgeom.data.groups import rows_by_value
from fedgeom.data.names import in_natural_order
from fedgeom.utils.errors import quote_names
from fedgeom.utils.lazy import np
from fedgeom.utils.text import columns

_RARE = 20
_FEW_GROUPS = 10
_MOST_SITES, _MOST_CLASSES = 8, 20
_COMPARED_ROWS = (10, 500)
"""The fewest rows of a class whose mean is compared with the others, and about the most that are used."""
_LOOKALIKE = 0.15
"""Two classes look alike if their squared distance is under this share of that from either to any third class."""
_OTHER_UNITS = 8
"""A site whose typical value of a feature is so many times another's probably measures in other units."""
_OTHER_ZERO = 3
"""So does one that is so many deviations away from it, as °F is from °C."""


def census(counts: Mapping[str, Counter[str]]) -> str:
    """Return a short text table of the rows in each class at each site. Of many classes, the rarest are shown."""
    totals = sum(counts.values(), Counter())
    classes = in_natural_order(sorted(in_natural_order(totals), key=lambda name: totals[name])[:_MOST_CLASSES])
    sites = list(counts)[:_MOST_SITES]
    rows = [
        ["Class", *(site[:20] for site in sites)],
        *([name[:40], *(f"{counts[site][name] or '-'}" for site in sites)] for name in classes),
        ["All", *(str(counts[site].total()) for site in sites)],
    ]
    hidden = {"commoner classes": len(totals) - len(classes), "more sites": len(counts) - len(sites)}
    note = " and ".join(f"{count:,} {what}" for what, count in hidden.items() if count)
    return columns(rows) + (f"\nNot shown: {note}." if note else "")


def rare_classes(counts: Counter[str]) -> Iterator[str]:
    """Warn of the classes that have too few training rows to be learnt well."""
    if rare := [name for name in in_natural_order(counts) if counts[name] < _RARE]:
        yield f"Very rare, with under {_RARE} training rows in all: {quote_names(rare)}. Expect poor recall there."


def emptied_classes(given: np.ndarray, corrected: np.ndarray) -> Iterator[str]:
    """Warn of the classes that are among the `given` labels but no longer among the `corrected` ones."""
    if emptied := in_natural_order(set(given) - set(corrected)):
        yield (
            f"The corrections leave no row labelled {quote_names(emptied)}, but the model keeps the class. "
            f'To remove it, add --rename-class "{emptied[0]}=OTHER".'
        )


def few_groups(train: Dataset) -> Iterator[str]:
    """Warn if the group column has too few values for the audit's cross-validation."""
    groups = train.text.get("group", ())
    if 0 < (count := len(set(groups))) < _FEW_GROUPS and all(groups):
        yield (
            f"The group column has only {count} different values. Each group is judged by a model of the others, "
            "so the audit will be weak or empty. Name a finer column, such as the patient."
        )


def skipped_rows(data: Dataset) -> Iterator[str]:
    """Warn that rows or files could not be used, with the first of them as an example."""
    if data.skipped:
        first = data.skipped[0]
        yield (
            f"{data.origin}: {len(data.skipped):,} skipped and listed in skipped.csv, such as '{first.id}', "
            f"because {first.reason}."
        )


def repeats_within_sites(train: Dataset) -> Iterator[str]:
    """Warn of rows at one site that have the same content or the same id."""
    for site, rows in _by_site(train).items():
        where = f"Site '{site}'" if site else train.origin
        ids, labels = train.text["id"][rows], train.text["label"][rows]
        copies = [same for same in _rows_by_hash(train.hashes[rows]) if len(same) > 1]
        if copies:
            disputed = [same for same in copies if len(set(labels[same])) > 1]
            first, second = ids[(disputed or copies)[0][:2]]
            yield (
                f"{where} has duplicate rows, such as '{first}' and '{second}'. Extra copies: "
                f"{sum(len(same) - 1 for same in copies):,}; sets of copies whose labels disagree: {len(disputed):,}."
            )
        if repeats := len(ids) - len(set(ids)):
            yield f"{where} has {repeats:,} rows that repeat an id, so its audit cannot tell them apart."


def overlaps(train: Dataset, held_out: Dataset, role: str) -> Iterator[str]:
    """Warn if the held-out data repeats training rows or groups, or has new classes. `role` names it, as `test`."""
    hashes = [data.hashes for data in (held_out, train)]
    if NUMBERS_HASH in train.text:  # The hashes of a table's rows may cover columns of text that the other lacks.
        hashes = [np.array([*map(content_hash, data.x)]) for data in (held_out, train)]
    if (copied := np.isin(hashes[0], hashes[1])).any():
        yield (
            f"{copied.sum():,} {role} rows are duplicates of training rows, such as "
            f"'{held_out.text['id'][copied.argmax()]}', so the {role} scores are too good."
        )
    groups = set(train.text.get("group", ())) & set(held_out.text.get("group", ())) - {""}
    if groups:
        yield (
            f"{len(groups):,} groups are in both the training and the {role} data, so the {role} scores are "
            f"too good: {quote_names(in_natural_order(groups))}."
        )
    if unseen := in_natural_order(set(held_out.text["label"]) - {*train.text["label"], *train.text.get("truth", ())}):
        yield f"{held_out.origin}: no site trains on {quote_names(unseen)}, so those rows count as wrong."


def other_units(train: Dataset, features: Schema) -> Iterator[str]:
    """Warn of up to three features whose typical values differ between sites as if their units did."""
    return islice(_other_units(train, features), 3)


def _other_units(train: Dataset, features: Schema) -> Iterator[str]:
    numeric = {column.name: span.start for column, span in features.spans() if column.kind == "number"}
    sites, labels, names, places = _by_site(train), train.text["label"], list(numeric), list(numeric.values())
    typical, apart = _typical_values([train.x[np.ix_(rows, places)] for rows in sites.values()])

    @cache
    def within_a_shared_class(*pair: str) -> list[np.ndarray]:
        shared = Counter(labels[sites[pair[0]]]) & Counter(labels[sites[pair[1]]])
        if max(shared.values(), default=0) < _COMPARED_ROWS[0]:
            return []
        return [sites[site][labels[sites[site]] == shared.most_common(1)[0][0]] for site in pair]

    for number in np.flatnonzero(apart):
        values = typical[:, number]
        highest, lowest = (list(sites)[find(values)] for find in (np.nanargmax, np.nanargmin))
        message = f"'{names[number]}' is typically {np.nanmax(values):.3g} at '{highest}' "
        message += f"but {np.nanmin(values):.3g} at '{lowest}'. "
        # Sites also differ in their classes, so a difference counts only if it remains within a class.
        if not (alike := within_a_shared_class(highest, lowest)):
            yield message + "Their classes differ too, which may be the reason. If their units differ, convert them."
        elif _typical_values([train.x[rows, places[number]] for rows in alike])[1]:
            yield message + "If those are different units, convert them to one."


def _typical_values(by_site: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each site's median size of each feature, and whether the sites' medians are as far apart as units are."""
    with warnings.catch_warnings(action="ignore"):  # About a column that is empty at a site, which is not compared.
        typical = np.stack([np.nanmedian(np.abs(x), axis=0) for x in by_site])
        spread = np.nanmax([np.nanstd(x, 0) for x in by_site], 0)
        low, high = np.nanmin(typical, 0), np.nanmax(typical, 0)
    return typical, ((low > 0) & (high > _OTHER_UNITS * low)) | ((spread > 0) & (high - low > _OTHER_ZERO * spread))


def lookalike_classes(train: Dataset, mixed_units: bool) -> Iterator[str]:
    """Warn of pairs of classes that no site holds together, and whose means are all but the same.

    Those are probably one class under two names. The distance between them is compared with that to the next class.
    """
    held = {name: rows for name, rows in rows_by_value(train.text["label"]).items() if len(rows) >= _COMPARED_ROWS[0]}
    sites = [set(train.text["site"][rows]) for rows in held.values()] if "site" in train.text else []
    if train.x.ndim != 2 or len(sites) < 3 or set.intersection(*sites):
        return
    samples = [rows[:: max(1, len(rows) // _COMPARED_ROWS[1])] for rows in held.values()]
    with warnings.catch_warnings(action="ignore"):  # About a column in which a class has only gaps.
        means = np.stack([np.nanmean(train.x[rows], 0, dtype=np.float64) for rows in samples])
        errors = np.nan_to_num([np.nanvar(train.x[rows], 0, dtype=np.float64) / (len(rows) - 1) for rows in samples])
        means = np.nan_to_num(means - np.nanmean(means, 0))
    if mixed_units:
        variance = means.var(0) + (errors.T * [len(rows) for rows in samples]).mean(1) + 1e-30
        means, errors = means / np.sqrt(variance), errors / variance
    lengths, noise = np.square(means).sum(1), errors.sum(1)[:, None] + errors.sum(1)
    # Squared distances, less what sampling alone would add to them.
    distances = lengths[:, None] + lengths - 2 * means @ means.T - noise + np.diag(np.full(len(held), np.inf))
    nearest, runner_up, names = distances.argmin(1), np.partition(distances, 1)[:, 1], list(held)
    pairs = [
        sorted((names[a], names[b]), key=lambda name: len(held[name]))
        for a, b in enumerate(nearest)
        if a < b
        and sites[a].isdisjoint(sites[b])
        and max(distances[a, b], noise[a, b] / 4) < _LOOKALIKE * min(runner_up[[a, b]])
    ]
    if pairs:
        described = "; ".join(f"'{rarer}' and '{commoner}'" for rarer, commoner in pairs[:10])
        flags = " ".join(f'--rename-class "{rarer}={commoner}"' for rarer, commoner in pairs[:10])
        yield f"These classes look alike, and no site has both: {described}. If each pair is one class, add {flags}."


def _rows_by_hash(hashes: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(hashes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(hashes[order])) + 1)


def _by_site(train: Dataset) -> Mapping[str, np.ndarray]:
    return rows_by_value(train.text["site"]) if "site" in train.text else {"": np.arange(len(train))}
