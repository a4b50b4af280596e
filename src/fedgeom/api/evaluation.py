"""`fedgeom.evaluate`, which scores a saved model on labelled data."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedgeom.api.model import Model, load
from fedgeom.api.training import named_sites
from fedgeom.config.data import DataSettings
from fedgeom.data import checks
from fedgeom.data.dataset import Dataset, concatenate
from fedgeom.data.names import in_natural_order
from fedgeom.evaluation.evaluator import Evaluator
from fedgeom.outputs.evaluation_folder import EvaluationFolder
from fedgeom.pipeline.read import read_held_out
from fedgeom.pipeline.summary import versions
from fedgeom.utils.errors import quote_names
from fedgeom.utils.files import require_writable
from fedgeom.utils.settings import parse

_TEST_KEYS = ("data.rename_classes", "data.domain_column", "data.test_rows")
"""The settings that test data has besides those of a model's reading."""


def evaluate(
    model: str | os.PathLike[str],
    data: Any,
    *,
    out: str | os.PathLike[str],
    label_column: str = "label",
    encoder: str | os.PathLike[str] | None = None,
    module: Any = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Score a saved model on labelled data, and write a summary and a report, as `fedgeom evaluate` does.

    Example:
        ```python
        summary = fedgeom.evaluate("orchard", ["autumn/", "spring/"], out="scores")
        print(summary["test"]["accuracy"])
        ```

    Args:
        model: A model's folder, or the run folder that holds it.
        data: One data set, a list of them, or each by a name, in the forms that `fit` takes for its sites. A source
            that has splits gives its test split.
        out: The output folder. An earlier evaluation in it is replaced.
        label_column: The column that holds a table's labels.
        encoder: A folder with a copy of the model's encoder, for a machine that cannot download it.
        module: Your own PyTorch module, or `FILE.py:NAME`, if the model was trained with one.
        settings: Keys that say how data is read, such as `data.decimal`, `data.rename_classes` and `encoder.device`.
        progress: Whether to show progress and warnings on standard error.

    Returns:
        The content of summary.json. Its `test` has the scores on all the data, as in the summary of a run, and its
        `sets` has the `name` and the same scores of each data set.

    Raises:
        InputError: If the model or the data cannot be read, or `out` holds a run or files of the same names.
    """
    folder, given = EvaluationFolder(Path(out)), {"data.label_column": label_column, **(settings or {})}
    require_writable(folder.path)
    folder.require_free()
    for_tests = {key.removeprefix("data."): given.pop(key) for key in _TEST_KEYS if key in given}
    loaded = load(model, encoder=encoder, module=module, settings=given, progress=progress)
    sets, warnings = _read(loaded, named_sites(data), for_tests)

    classifier = loaded._classifier
    evaluator = Evaluator(classifier.classes, {"test": concatenate([*sets.values()])})
    test = evaluator.test_scores(classifier)
    by_set = {
        name: Evaluator(classifier.classes, {"test": rows}).test_scores(classifier) if len(sets) > 1 else test
        for name, rows in sets.items()
    }
    summary = {
        "model": os.fspath(model),
        "classes": list(classifier.classes),
        "test": test,
        "sets": [{"name": name, **scores} for name, scores in by_set.items()],
        "warnings": warnings,
        "versions": versions(),
    }
    skipped = [(name, row.id, row.reason) for name, rows in sets.items() for row in rows.skipped]
    return folder.write(summary, evaluator.tallies({None: classifier}), skipped)


def _read(model: Model, sources: Mapping[str, Any], keys: Mapping[str, Any]) -> tuple[dict[str, Dataset], list[str]]:
    """Read and featurize each source by name, with the model's spelling of the classes, and show the warnings."""
    data = parse(DataSettings, {**dict(model._options), **keys, "site_tests": dict(sources)}, "data")
    raws, warnings = read_held_out(data, model._classifier.features, model.classes)
    for raw in raws.values():
        model._featurizer.check(raw)
    sets = {name: model._featurizer.transform(raw) for name, raw in zip(sources, raws.values(), strict=True)}
    for rows in sets.values():
        model._require_width(rows)
        warnings += [*checks.skipped_rows(rows), *rows.warnings]
        if unknown := in_natural_order(set(rows.text["label"]) - set(model.classes)):
            warnings.append(
                f"{rows.origin}: the model has no class {quote_names(unknown)}, so those rows count as wrong. "
                f"It has {quote_names(model.classes, 30)}. To match a name, add --rename-class OLD=NEW."
            )
    for warning in warnings:
        model._progress.warn(warning)
    return sets, warnings
