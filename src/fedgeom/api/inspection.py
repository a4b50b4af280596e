"""How sites would be read, for `fedgeom inspect`. No encoder is loaded, and PyTorch is not imported."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedgeom.api.training import named_sites
from fedgeom.config.data import parse_data
from fedgeom.config.study import Study
from fedgeom.pipeline import read
from fedgeom.pipeline.overview import overview
from fedgeom.utils.errors import InputError


def inspect(
    sites: Any,
    *,
    test: Any = None,
    label_column: str = "label",
    text_column: str | None = None,
    site_column: str | None = None,
    group_column: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return how `fit` would read these sites, as `fedgeom inspect --json` prints it.

    The arguments have the same meaning as for `fit`. No encoder is loaded and only a few images are opened, so this is
    quick, but it does not find broken images.

    Returns:
        A dictionary with `sites`, `held_out` and `warnings`. Each entry of the first two has its `name`, `source`,
        `input` ("images", "texts", "embeddings" or "features"), the `columns` that hold those, `labels_from`, the
        `splits` that are read, its number of usable `rows`, the rows of each of its `classes`, and `left_out`: a
        `reason`, a `count` and an `example` for each kind of row or file that is not used. A table with gaps,
        categories or units has `treatment` too, which says in words what is done to each such column.

    Raises:
        InputError: If a site cannot be read, or could be read in two ways.
    """
    columns = {"label_column": label_column, "site_column": site_column, "group_column": group_column}
    study = Study({"data": {"sites": named_sites(sites), "test": test, "text_column": text_column, **columns}}, Path())
    data = parse_data(study.with_overrides(settings or {}).tables["data"], Path())
    sources, warnings = read.read_sources(data, data.site_column)
    records = overview(read.training(sources))
    try:
        read.require_classes((name for record in records for name in record["classes"]), ())
    except InputError as error:
        warnings.append(str(error))
    return {"sites": records, "held_out": overview(read.held_out(sources)), "warnings": warnings}
