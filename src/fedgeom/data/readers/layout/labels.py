"""Finds a table's labels if no column has the expected name, and says which labels mean that a row has none."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

from fedgeom.data.names import in_natural_order
from fedgeom.data.readers import cells
from fedgeom.data.readers.layout.codes import are_codes
from fedgeom.data.readers.layout.request import Request, UnclearLabelsError
from fedgeom.data.readers.table import Table, plain
from fedgeom.data.readers.views import View
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.lazy import np

_USUAL_NAME = re.compile(
    r"(?:.*_)?(?:labels?|class(?:es)?|category|target|y|diagnosis|dx|choice|species|breed|grade|outcome|finding)"
    r"(?:_(?:name|id|index))?"
)
_STUDIO_COLUMNS = {"annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"}
_BINARY = re.compile(r"(?i)(?:(1)|0)(?:[.,]0*)?(?:e[+-]?0+)?|(true)|false|")
_MOSTLY = 0.9
_HEAD = 20

_NO_LABEL = re.compile(
    r"nan|NaN|NAN|<NA>|#N/A|(?i:[\W_]*(?:no[\W_]?labels?|(?:un|not[\W_]?)(?:label?led|annotated))(?:[\W_].*)?)"
)
_PERHAPS_NO_LABEL = re.compile(
    r"NA|None|[-?.]|-9+|\\N|(?i:n/a|null|todo|un(?:known|defined|sorted|assigned|classified|categori[sz]ed))"
)


def named_column(table: Table, request: Request) -> str | None:
    """Return the column that has one of the names that are expected for the labels, or None."""
    return next(filter(None, map(table.find, request.label_names)), None)


def likely_columns(table: Table) -> list[str]:
    """Return the columns that are named as labels often are, such as `class` and `diagnosis`."""
    return [name for name in table.names if _USUAL_NAME.fullmatch(plain(name)) or name in table.class_names]


def is_label_studio(table: Table) -> bool:
    """Return whether a table has the columns that Label Studio adds to a flat export."""
    return len({*map(plain, table.names)} & _STUDIO_COLUMNS) >= 3


def find_labels(table: Table, request: Request, inputs: Collection[str]) -> tuple[Table, str | None]:
    """Return the table, with a new column if its labels are one-hot, and the column of labels, or None.

    A column's name alone is never enough, as `grade` may be a feature. `inputs` are the columns that hold the table's
    pictures or embeddings, and are empty if it is a table of features.
    """
    if not request.label_names:
        return table, None
    taken = {*map(plain, [*request.other_names, *request.options.ignore_columns, *inputs])}
    free = [name for name in table.names if plain(name) not in taken]
    one_hot = [found for name in request.options.one_hot_columns or () if (found := table.find(name))]
    column = None if one_hot else named_column(table, request)
    if one_hot and len(one_hot) < len(asked := request.options.one_hot_columns or ()):
        raise InputError(table.lacks(next(n for n in asked if not table.find(n)), "Correct data.one_hot_columns."))
    if not (column or one_hot):
        column = _stated_by_the_file(table, free, request) or _holding_known_classes(table, free, request)
    if column:
        table.note(label_columns=[column])
        return table, column
    if one_hot or (one_hot := _one_hot_columns(table, free, request, bool(inputs))):
        return _from_one_hot(table, one_hot, request.options.label_column), request.options.label_column
    return table, None


def no_labels(table: Table, request: Request, setting: str) -> UnclearLabelsError:
    """Return the error for a table whose labels were not found, which suggests the columns that could be them."""
    remedy = f"Name the right one with {setting}." if setting else "Rename the right one."
    if likely := likely_columns(table):
        remedy += f" Perhaps {' or '.join(f'--label-column {name}' for name in likely[:3])}."
    elif len(binary := [name for name in table.names[:200] if _as_binary(table, name, _HEAD) is not None]) > 1:
        remedy += (
            f" If {quote_names(binary)} are a column for each class, list them in data.one_hot_columns. fedgeom learns "
            "one class for each row, so of findings that can occur together, name one."
        )
    return UnclearLabelsError(table.lacks(request.label_names[0], remedy))


def means_no_label(name: str, missing: Collection[str] | None) -> bool:
    """Return whether a label or a folder's name is among the `missing` labels, or by default is such as `unlabeled`."""
    return bool(_NO_LABEL.fullmatch(name)) if missing is None else name in missing


def missing_labels(names: Collection[str]) -> tuple[list[str], list[str]]:
    """Return those of all sites' labels that mean no label, and those that may.

    `-1` is no label beside words or the codes 0, 1, 2, but a class beside `1`. `NA` is a class beside `EU` and `SA`.
    """
    missing = {name for name in names if _NO_LABEL.fullmatch(name)}
    doubtful = {name for name in names if _PERHAPS_NO_LABEL.fullmatch(name)}
    minus_one = {"-1", "-1.0"} & set(names)
    others = set(names) - missing - doubtful - minus_one
    numbers = {float(name) for name in others if re.fullmatch(r"[+-]?\d+(\.\d*)?", name)}
    if others and all(re.fullmatch("[A-Z]{2,3}", name) for name in others):
        doubtful.discard("NA")
    if len(others) > 1 and (not numbers or (min(numbers) >= 0 and max(numbers) >= 2)):
        missing |= minus_one
    elif numbers == {0, 1}:
        doubtful |= minus_one
    return in_natural_order(missing), in_natural_order(doubtful)


def _stated_by_the_file(table: Table, free: Sequence[str], request: Request) -> str | None:
    """Return the one column for which the file has class names, or which Label Studio's annotators filled in."""
    if request.options.label_column != "label":
        return None
    if not is_label_studio(table):
        candidates = [name for name in free if name in table.class_names]
    else:
        answers = [name for name in free if plain(name) not in _STUDIO_COLUMNS]
        candidates = [name for name in answers if plain(name) == "choice"] or answers
    return candidates[0] if len(candidates) == 1 else None


def _holding_known_classes(table: Table, free: Sequence[str], request: Request) -> str | None:
    """Return the column whose values are the classes of other sites. Any column may hold 0 and 1, so not for those."""
    likely, found = likely_columns(table), []
    for name in free if request.classes else ():
        if not isinstance(first := next(table.stream(name, 1)), str | int | None) and name not in likely:
            continue
        with suppress(InputError):  # It holds lists.
            counts = Counter(filter(None, cells.texts(table, name, len(table))))
            known = sum(counts[label] for label in request.known(counts))
            is_telling = isinstance(first, str | None) and not are_codes(counts)
            if 2 * known > counts.total() and (is_telling or name in likely):
                found.append(name)
    if len(found) > 1:
        raise InputError(
            f"{table.origin} has no column '{request.label_names[0]}', and both '{found[0]}' and '{found[1]}' hold the "
            f"other sites' classes. Choose with --set data.label_column={found[0]} or data.label_column={found[1]}."
        )
    if found:
        table.note(
            f"{table.origin} has no column '{request.label_names[0]}'. Its labels are taken from '{found[0]}', which "
            "holds the same classes as the other sites' labels."
        )
    return found[0] if found else None


def _one_hot_columns(table: Table, free: Sequence[str], request: Request, has_inputs: bool) -> list[str]:
    """Return the columns of 0 and 1 that give nearly every row one class, unless they could be something else.

    Among features, or beside a column that is named like labels, they must be named after it, as `label_cat` is.
    """
    prefix = plain(request.options.label_column) + "_"
    named = [name for name in free if plain(name).startswith(prefix)]
    if len(named) < 2 and (not has_inputs or request.options.label_column != "label"):
        return []
    candidates = [name for name in (named if len(named) > 1 else free) if _as_binary(table, name, _HEAD) is not None]
    binary = {name: found for name in candidates if (found := _as_binary(table, name, len(table))) is not None}
    if len(binary) < 2 or np.mean(sum(binary.values()) == 1) < _MOSTLY:
        return []
    others = [name for name in free if name not in binary]
    if len(named) < 2 and others:
        if set(others) & set(likely_columns(table)):
            return []
        table.note(
            f"{table.origin} has no column 'label', so the classes are taken from the one-hot columns "
            f"{quote_names(list(binary))}. If the labels are among {quote_names(others)}, use --label-column."
        )
    return list(binary)


def _as_binary(table: Table, name: str, rows: int) -> np.ndarray | None:
    """Return a column's first rows as 0 and 1, or None if it holds anything else."""
    values = []
    for cell in table.stream(name, min(rows, len(table))):
        if getattr(cell, "ndim", 0) or isinstance(cell, bytes | dict | list):
            return None
        if not (found := _BINARY.fullmatch("" if cell is None else str(cell).strip())):
            return None
        values.append(int(any(found.groups())))
    return np.array(values)


def _from_one_hot(table: Table, columns: Sequence[str], label_column: str) -> Table:
    binary = [_as_binary(table, name, len(table)) for name in columns]
    for name, values in zip(columns, binary, strict=True):
        if values is None:
            raise InputError(f"{table.origin}: '{name}' holds values other than 0 and 1. Correct data.one_hot_columns.")
    marks = np.stack([values for values in binary if values is not None], axis=1)
    names = [re.sub(rf"(?i)^{re.escape(label_column)}[ _-]", "", name.strip()) for name in columns]
    labels = np.where(marks.sum(1) == 1, np.array(names, object)[marks.argmax(1)], "")
    view = View(table, {label_column: labels}, hidden=[*columns, *filter(None, [table.find(label_column)])])
    view.note(label_columns=list(columns))
    if unclear := int((marks.sum(1) != 1).sum()):
        view.note(
            f"{table.origin}: {unclear:,} rows have no 1, or several, in {quote_names(columns)}, and are skipped."
        )
    return view
