"""Finds a source's splits, which are named by folders, files, arrays or a column, and chooses among them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping

from fedgeom.data.names import in_natural_order, loosely
from fedgeom.data.readers import cells
from fedgeom.data.readers.layout.request import Request
from fedgeom.data.readers.table import Table, plain
from fedgeom.data.readers.views import Selection
from fedgeom.utils.errors import InputError, quote_names

_WORDS = {
    "train": ("train", "training", "trainval"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing", "eval", "evaluation", "holdout"),
    "prediction": ("pred", "predict", "prediction", "inference"),
}
_ROLES = {word + end: role for role, words in _WORDS.items() for word in words for end in ("", "set", "data")}
_COLUMNS = ("split", "set", "subset", "data_set", "dataset", "partition", "usage", "phase", "data_split", "train_test")
_STAND_INS = {"test": "validation", "validation": "test"}


def words_in(name: str) -> list[str]:
    """Return the words of a name such as `ISIC2018_TrainingInput`, in lower case and without numbers."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def role_of(name: str) -> str | None:
    """Return `train`, `validation`, `test` or `prediction` if a name such as `seg_train` says so, or else None."""
    roles = {_ROLES[word] for word in words_in(name) if word in _ROLES}
    return "train" if roles == {"train", "validation"} else roles.pop() if len(roles) == 1 else None


def is_only_a_split(name: str) -> bool:
    """Return whether a name has no word but a split's, unlike `train station`."""
    return len(words_in(name)) == 1 and role_of(name) is not None


def choose(origin: str, splits: Collection[str], request: Request) -> list[str]:
    """Return those of a source's `splits` that are to be read: the ones that `data.split` names, or else by role."""
    names, asked = in_natural_order(splits), request.options.split
    if asked == ["all"] or not (asked or request.split):
        return names
    if not asked and len(names) == 1:
        return names
    chosen = []
    for word in asked or [str(request.split)]:
        role = role_of(word)
        found = [name for name in names if asked and loosely(name) == loosely(word)]
        for each in filter(None, (role, None if asked else _STAND_INS.get(word))):
            found = found or [name for name in names if role_of(name) == each]
        if not found:
            raise InputError(
                f"{origin} has the splits {quote_names(names)}, and none is '{word}'. Choose with --set "
                f"data.split={names[0]}, or read them all with --set data.split=all."
            )
        if len({re.sub(r"\d+", "", name).casefold() for name in found}) > 1:  # Numbered parts are one split.
            raise InputError(
                f"{origin}: either of '{found[0]}' and '{found[1]}' could be the {role} split. Choose with --set "
                f"data.split={found[0]} or --set data.split={found[1]}, or take both with data.split={','.join(found)}."
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def record(table: Table, chosen: Collection[str], sizes: Mapping[str, int], request: Request) -> None:
    """Note in a table which splits it holds, given the `sizes` of all, and warn of any that were left out unasked."""
    left_out = {name: sizes[name] for name in in_natural_order(sizes) if name not in chosen}
    table.note(splits=[*table.layout.splits, *chosen], left_out={**table.layout.left_out, **left_out})
    if left_out and request.split == "train" and not request.options.split:
        is_scorable = any(role_of(name) in _STAND_INS for name in left_out)
        table.note(
            f"{table.origin}: only the split {quote_names([*chosen])} is read, and not {quote_names([*left_out])}. "
            f"To choose others, set data.split.{' To score on one, give the same path as --test.' * is_scorable}"
        )


def by_column(table: Table, request: Request) -> Table:
    """Return the rows of the wanted split, if a column names each row's split.

    A table that the user gave is read whole unless `data.split` is set, since its splits may be from other work.
    """
    taken = {*map(plain, request.other_names), *map(plain, request.label_names)}
    for column in (name for name in table.names if plain(name) in _COLUMNS and plain(name) not in taken):
        if not len(table) or table.layout.splits or not isinstance(next(table.stream(column, 1)), str):
            continue
        values = cells.texts(table, column, len(table))
        sizes = Counter(values)
        if len(sizes) < 2 or len(set(map(role_of, sizes)) - {None}) < 2:
            continue
        if table.tree is None and not request.options.split:
            if request.split:
                table.note(
                    f"{table.origin}: its column '{column}' names the splits {quote_names(in_natural_order(sizes))}, "
                    "and all of them are read. To train on one and test on another, add --set data.split=train."
                )
            return table
        chosen = choose(table.origin, sizes, request)
        record(table := Selection(table, [value in chosen for value in values]), chosen, sizes, request)
    return table
