"""What follows a review: taking the corrected data away, and checking the next batch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgeom.api.model import load
from fedgeom.api.training import named_sites
from fedgeom.config.data import DataSettings, parse_data
from fedgeom.config.report import ReportSettings
from fedgeom.config.study import Study
from fedgeom.outputs.audit_csv import read_audit
from fedgeom.outputs.audit_folder import AuditFolder
from fedgeom.utils.errors import InputError
from fedgeom.utils.progress import Progress
from fedgeom.utils.settings import parse, require_known


def clean(
    data: str | os.PathLike[str],
    *,
    corrections: Any,
    out: str | os.PathLike[str],
    label_column: str = "label",
    text_column: str | None = None,
    site_column: str | None = None,
    new_classes: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Write a copy of the data with the corrections applied, as `fedgeom clean` does. The data is never changed.

    Args:
        data: The path of one site's folder or table, or `"NAME=PATH"` if the corrections call the site otherwise.
        corrections: A file that a review page saved, a table with its columns, or a list of either.
        out: A new or empty folder for the copy, which has the form that the data came in.
        label_column: The column of labels.
        text_column: The column of free text, if `fit` was given one.
        site_column: The column that names each row's site, if the table has several.
        new_classes: Classes that the data lacks, and whose names could be taken for misspellings of its own.
        settings: The keys of `[data]` with which the data was fitted, such as `data.rename_classes`.
        overwrite: Whether to replace an earlier copy in `out`. Only files that fedgeom wrote are removed.
        progress: Whether to show progress and warnings on standard error.

    Returns:
        A dictionary with the path to give to `fit` as `data`, and the numbers of `rows` that remain, of those that
        were `relabelled`, and of those that were `excluded`.

    Raises:
        InputError: If any correction cannot be applied, or the data is in a form that cannot be written.
    """
    from fedgeom.pipeline import cleaning

    files = list(corrections) if isinstance(corrections, list | tuple) else [corrections]
    if not files or corrections is None:
        raise InputError("Name the file that the review page saved, with --corrections FILE.")
    given = {
        "sites": named_sites([data]),
        "corrections": files,
        "label_column": label_column,
        "text_column": text_column,
        "site_column": site_column,
    }
    tables = Study({"data": given}, Path()).with_overrides(settings or {}).tables
    require_known({name: table for name, table in tables.items() if table != {}}, ["data"], "")
    return cleaning.clean(parse_data(tables["data"], Path()), Path(out), new_classes, overwrite, Progress(progress))


def audit(
    model: str | os.PathLike[str],
    data: Any,
    *,
    out: str | os.PathLike[str],
    label_column: str = "label",
    encoder: str | os.PathLike[str] | None = None,
    module: Any = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Check the labels of new data against a saved model, without a new fit, as `fedgeom audit` does.

    The batch's own rate and pattern of errors are estimated from the model's predictions. Rows on which the model
    was trained look more trustworthy than they are, so audit those with `fit`.

    Args:
        model: A model's folder, or the run folder that holds it.
        data: Labelled data in any form that `fit` takes for one site. `"NAME=PATH"` names it for the corrections.
        out: The folder for `audit.csv` and the review page `audit.html`.
        label_column: The column of labels.
        encoder: A folder with a copy of the model's encoder, as for `load`.
        module: Your own PyTorch module, if the model was trained with one.
        settings: The keys that `load` takes, and `data.rename_classes` and `report.pictures`.
        overwrite: Whether to replace the audit of another model or other data in `out`.
        progress: Whether to show progress and warnings on standard error.

    Returns:
        A dictionary with the batch's `name`, its number of `samples`, how many are `flagged`, the estimated
        `noise_rate`, the verdict in `trust`, and `rows`: the lines of audit.csv, most suspect first.

    Raises:
        InputError: If the data cannot be read or does not suit the model, or `out` holds something else.
    """
    from fedgeom.pipeline.batch_audit import BatchAuditor
    from fedgeom.pipeline.review_pages import PICTURES_AT_REAL_SITES

    others = ({} if label_column == "label" else {"data.label_column": label_column}) | dict(settings or {})
    chosen = {
        key: others.pop(key) for key in list(others) if key.startswith(("data.rename_classes", "report.pictures"))
    }
    tables = Study({}, Path()).with_overrides(chosen).tables
    renames = {old: str(new) for old, new in parse(DataSettings, tables.get("data", {}), "data").rename_classes.items()}
    pictures = parse(ReportSettings, tables.get("report", {}), "report").pictures
    most = PICTURES_AT_REAL_SITES if pictures is None else pictures

    loaded = load(model, encoder=encoder, module=module, settings=others, progress=progress)
    auditor = BatchAuditor(loaded._classifier, loaded._options, loaded._featurizer, renames, most, loaded._progress)
    ((name, source),), folder = named_sites([data]).items(), AuditFolder(Path(out))
    summary = auditor.audit(name, source, folder, overwrite)
    return summary | {"rows": read_audit(folder.audit, summary["samples"])}
