"""Says how each site was read. `fedgeom inspect` shows all of it, and `fit` and `site` print a line for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from fedgeom.core.record import Record
from fedgeom.data.groups import rows_by_value
from fedgeom.data.names import in_natural_order
from fedgeom.data.readers.inputs import Images, Texts
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.pipeline.read import role_in_words
from fedgeom.utils.errors import quote_names
from fedgeom.utils.text import printable

_MOST_LINES = 50
_EXAMPLE_LETTERS = 60
_UNITS = {"images": "images", "texts": "texts", "embeddings": "embeddings", "features": "rows of features"}


def overview(sources: Mapping[str, RawDataset]) -> list[Record]:
    """Return a record for each site of these sources. A source that names no site goes by its key, such as `test`."""
    records = []
    for key, raw in sources.items():
        sites = rows_by_value(raw.text["site"]) if "site" in raw.text else {role_in_words(key): range(len(raw))}
        problems, is_whole = raw.problems, len(sites) == 1
        for site in filter(None, sites):
            rows = list(map(int, sites[site]))
            classes = Counter(raw.text["label"][row] for row in rows if row not in problems)
            skipped = [(raw.text["id"][row], problems[row]) for row in rows if row in problems]
            records.append(
                {
                    "name": site,
                    "source": raw.origin,
                    **_inputs(raw, next((row for row in rows if row not in problems), rows[0])),
                    "labels_from": _labels_from(raw),
                    "splits": list(raw.table.layout.splits),
                    "rows": classes.total(),
                    "classes": {name: classes[name] for name in in_natural_order(classes)},
                    "left_out": _left_out(raw, skipped) if is_whole else _by_reason(skipped),
                }
            )
    return records


def lines(records: list[Record]) -> str:
    """Return a line for each record, such as "north: 36 images in 3 classes, labelled by its subfolders."."""
    shown = list(map(_line, records[:_MOST_LINES]))
    hidden = [f"`fedgeom inspect` shows the other {len(records) - _MOST_LINES:,} sites."]
    return "\n".join(shown + hidden * (len(records) > _MOST_LINES))


def _line(record: Record) -> str:
    split = f" of the split {quote_names(record['splits'])}" if record["splits"] else ""
    split += f" from the column '{record['columns'][0]}'" if record["input"] == "texts" else ""
    left_out = "; ".join(f"{entry['count']:,} ({entry['reason']})" for entry in record["left_out"][:4])
    return printable(
        f"{record['name']}: {record['rows']:,} {_UNITS[record['input']]}{split} in {len(record['classes']):,} "
        f"class{'es' * (len(record['classes']) != 1)}, labelled by {record['labels_from']}."
        + (f" Left out: {left_out}." if left_out else "")
    )


def _inputs(raw: RawDataset, example: int) -> Record:
    if isinstance(raw.inputs, Texts):
        text = " ".join(raw.inputs.values[example].split())
        shown = text[:_EXAMPLE_LETTERS] + "…" * (len(text) > _EXAMPLE_LETTERS)
        return {"input": "texts", "columns": [raw.inputs.column], "example": shown}
    if not isinstance(raw.inputs, Images):
        features = list(raw.features or ())
        treated = raw.features.treatments() if raw.features else {}
        inputs = {"input": "features" if features else "embeddings", "columns": features or ["embedding"]}
        return inputs | ({"treatment": treated} if treated else {})
    columns = [] if raw.table.tree else [raw.inputs.column]
    return {"input": "images", "columns": columns, "example": (raw.inputs.names or raw.text["id"])[example]}


def _labels_from(raw: RawDataset) -> str:
    layout = raw.table.layout
    if layout.class_level:
        return "its subfolders" if layout.class_level == 1 else f"the folders {layout.class_level} levels down"
    files = f" of {quote_names([file.name for file in layout.files], 2)}" if layout.files else ""
    files += f" ({layout.form})" if layout.form not in ("table", "memory") else ""
    kind = "one-hot columns" if len(layout.label_columns) > 1 else "column"
    return f"the {kind} {quote_names(layout.label_columns)}{files}"


def _left_out(raw: RawDataset, skipped: Iterable[tuple[str, str]]) -> list[Record]:
    splits = raw.table.layout.left_out.items()
    in_splits = [{"reason": f"it is in the split '{name}'", "count": count, "example": None} for name, count in splits]
    return in_splits + _by_reason([*skipped, *raw.table.passed_over])


def _by_reason(skipped: Iterable[tuple[str, str]]) -> list[Record]:
    entries: dict[str, Record] = {}
    for name, reason in skipped:
        entries.setdefault(reason, {"reason": reason, "count": 0, "example": name})["count"] += 1
    return sorted(entries.values(), key=lambda entry: -entry["count"])
