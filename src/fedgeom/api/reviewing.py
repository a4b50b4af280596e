"""What follows a review: taking the corrected data away, and checking the next batch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgeom.api.training import named_sites
from fedgeom.config.data import parse_data
from fedgeom.config.study import Study
from fedgeom.utils.errors import InputError
from fedgeom.utils.progress import Progress
from fedgeom.utils.settings import require_known


def clean(
    data: str | os.PathLike[str],
    *,
    corrections: Any,
    out: str | os.PathLike[str],
    label_column: str = "label",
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
        site_column: The column that names each row's site, if the table has several.
        new_classes: Classes that the data lacks, and whose names could be taken for misspellings of its own.
        settings: The keys of `[data]` with which the data was fitted, such as `data.rename_classes`.
        overwrite: Replace an earlier copy in `out`. Only files that fedgeom wrote are removed.
        progress: Show progress and warnings on standard error.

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
        "site_column": site_column,
    }
    tables = Study({"data": given}, Path()).with_overrides(settings or {}).tables
    require_known({name: table for name, table in tables.items() if table != {}}, ["data"], "")
    return cleaning.clean(parse_data(tables["data"], Path()), Path(out), new_classes, overwrite, Progress(progress))
