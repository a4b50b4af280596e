"""`fedgeom inspect`, which shows how each site would be read."""

import json
from typing import Annotated, Any

from typer import Option

from fedgeom.api import inspection
from fedgeom.cli import flags
from fedgeom.config.study import parse_assignments
from fedgeom.utils.errors import quote_names
from fedgeom.utils.text import printable

_MOST_CLASSES = 30


def inspect(
    sites: flags.Sites,
    test: flags.TestData = None,
    label_column: flags.LabelColumn = "label",
    text_column: flags.TextColumn = None,
    site_column: flags.SiteColumn = None,
    group_column: flags.GroupColumn = None,
    rename_class: flags.RenameClass = None,
    assignments: flags.SetData = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, which lists every class.")] = False,
) -> None:
    """Show how each site would be read, without training.

    Each SITE is PATH or NAME=PATH, as for `fit`.
    """
    settings = {"data.rename_classes": flags.renamings(rename_class)} | parse_assignments(assignments or ())
    found = inspection.inspect(
        sites,
        test=test,
        label_column=label_column,
        text_column=text_column,
        site_column=site_column,
        group_column=group_column,
        settings=settings,
    )
    if as_json:
        print(json.dumps(found, indent=2))
        return
    blocks = [_described(record) for record in (*found["sites"], *found["held_out"])]
    blocks += [[f"Warning: {warning}" for warning in found["warnings"]]]
    print("\n\n".join("\n".join(map(printable, block)) for block in blocks if block))


def _described(record: dict[str, Any]) -> list[str]:
    columns = f" in {quote_names(record['columns'], 30)}" if record["columns"] else ""
    example = f", such as '{record['example']}'" if "example" in record else ""
    classes = [f"{count:>9,}  {name}" for name, count in record["classes"].items()]
    if len(classes) > _MOST_CLASSES:
        classes[_MOST_CLASSES:] = [f"and {len(classes) - _MOST_CLASSES:,} more classes"]
    left_out = [
        f"{entry['count']:>9,}  {entry['reason']}" + (f", such as '{entry['example']}'" if entry["example"] else "")
        for entry in record["left_out"]
    ]
    fields = {
        "Input": [record["input"] + columns + example],
        "Columns": [f"{name}: {text}" for name, text in record.get("treatment", {}).items()][:30],
        "Labels": [record["labels_from"]],
        "Split": [quote_names(record["splits"])] if record["splits"] else [],
        "Rows": [f"{record['rows']:>9,}  in all", *classes],
        "Left out": left_out,
    }
    lines = [f"  {'' if at else title:<10}{text}" for title, texts in fields.items() for at, text in enumerate(texts)]
    return [f"{record['name']} ({record['source']})", *lines]
