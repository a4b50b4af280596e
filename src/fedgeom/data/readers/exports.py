"""Turns the JSON of annotation tools into a table with a row for each image, for `json_lines.py`.

To add a tool, write a function that returns its table, or None for JSON of another shape, and list it in `read_export`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedgeom.data.images.files import has_image_suffix
from fedgeom.data.readers.table import Columns, plain
from fedgeom.utils.errors import InputError, quote_names

_MOSTLY = 0.9


def read_export(origin: str, objects: Sequence[Any]) -> Columns | None:
    """Return the table of a file's top-level `objects`, or None if they are in no tool's format."""
    if not objects or not isinstance(objects[0], dict):
        return None
    readers = {"Label Studio": _label_studio, "FiftyOne": _fiftyone, "COCO": _coco, "label map": _label_map}
    for form, read in readers.items():
        try:
            table = read(origin, objects)
        except InputError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"{origin} starts as a {form} file does, but is not one ({error!r}).") from None
        if table is not None:
            table.note(form=form)
            return table
    return None


def _label_studio(origin: str, tasks: Sequence[Any]) -> Columns | None:
    """Each `Choices` control is a column, and also `label` if it is the only one. Predictions are not labels."""
    if not (isinstance(tasks[0].get("data"), dict) and isinstance(tasks[0].get("annotations"), list)):
        return None
    answers = [_choices(task["annotations"]) for task in tasks]
    controls = list(dict.fromkeys(control for chosen in answers for control in chosen))
    columns = {key: [task["data"].get(key) for task in tasks] for key in tasks[0]["data"]}
    columns["id"] = [task.get("id") for task in tasks]
    warnings: list[str] = []
    for control in controls:
        labels, disputed = _one_each(origin, columns["id"], [chosen.get(control, set()) for chosen in answers])
        columns[control], warnings = labels, warnings + disputed
    if len(controls) == 1 and plain(controls[0]) != "label":
        columns["label"] = columns[controls[0]]
    table = Columns(origin, columns)
    table.note(*warnings)
    return table


def _choices(annotations: Iterable[Any]) -> dict[str, set[str]]:
    """Return what a task's annotators chose with each control. An annotation marked as ground truth overrules."""
    finished = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    chosen: dict[str, set[str]] = {}
    for annotation in [annotation for annotation in finished if annotation.get("ground_truth")] or finished:
        for result in annotation["result"]:
            value = result.get("value", {})
            paths = ["/".join(path) for path in value.get("taxonomy", ())]
            if labels := value.get("choices") or paths:
                chosen.setdefault(str(result["from_name"]), set()).update(labels)
    return chosen


def _fiftyone(origin: str, objects: Sequence[Any]) -> Columns | None:
    labels = objects[0].get("labels")
    if len(objects) > 1 or not isinstance(labels, dict):
        return None
    values = [label.get("label") if isinstance(label, dict) else label for label in labels.values()]
    table = Columns(origin, {"image": list(labels), "label": values})
    if classes := objects[0].get("classes"):
        table.class_names = {"label": list(classes)}
    return table


def _coco(origin: str, objects: Sequence[Any]) -> Columns | None:
    if len(objects) > 1 or not {"images", "annotations", "categories"} <= objects[0].keys():
        return None
    names = {category["id"]: category["name"] for category in objects[0]["categories"]}
    classes: dict[Any, set[str]] = {image["id"]: set() for image in objects[0]["images"]}
    for annotation in objects[0]["annotations"]:
        classes[annotation["image_id"]].add(names[annotation["category_id"]])
    files = [image["file_name"] for image in objects[0]["images"]]
    labels, warnings = _one_each(origin, files, list(classes.values()))
    table = Columns(origin, {"image": files, "label": labels})
    table.note(*warnings)
    return table


def _label_map(origin: str, objects: Sequence[Any]) -> Columns | None:
    """One object from file names to labels."""
    if len(objects) > 1 or not objects[0] or not all(map(has_image_suffix, objects[0])):
        return None
    return Columns(origin, {"image": list(objects[0]), "label": list(objects[0].values())})


def _one_each(origin: str, ids: Sequence[Any], classes: Sequence[set[str]]) -> tuple[list[str | None], list[str]]:
    """Return each image's one class, or None, and a warning about those that have several. Many are an error."""
    several: Mapping[Any, set[str]] = {name: found for name, found in zip(ids, classes, strict=True) if len(found) > 1}
    labels = [next(iter(found)) if len(found) == 1 else None for found in classes]
    if not several:
        return labels, []
    name, found = next(iter(several.items()))
    problem = f"{origin}: {len(several):,} images have several labels, as '{name}' has {quote_names(sorted(found))}."
    if len(several) > (1 - _MOSTLY) * sum(map(bool, classes)) + 5:
        raise InputError(f"{problem} fedgeom learns one class for each image. Settle them, and export again.")
    return labels, [f"{problem} They are skipped."]
