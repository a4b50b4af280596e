"""`fedgeom.split`, which saves a study's split and label noise as a table."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedgeom.data.synthetic.split_file import SavedSplit, write_split
from fedgeom.pipeline.partition import Partitions
from fedgeom.simulation.presets import open_study
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import require_writable
from fedgeom.utils.progress import Progress


def split(
    study: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, int]:
    """Save which site has each row of a study's data, and with which label, as `fedgeom split` does.

    Another study loads the file with `split.kind = "file"`, and other tools can read it as plain CSV.

    Example:
        ```python
        fedgeom.split("study.toml", out="split.csv", settings={"seeds": [0]})
        ```

    Args:
        study: A study file, a name from `list_presets`, or a dictionary with the shape of a study file.
        out: The CSV file to write.
        settings: Keys that take precedence over the study's. They must leave it one seed, split and noise.
        progress: Whether to show progress and warnings on standard error.

    Returns:
        The number of rows at each site, by its name.

    Raises:
        InputError: If the study has several splits or none, its data cannot be used, or another file is in the way.
    """
    base, path = open_study(study if isinstance(study, Mapping) else Path(study)), Path(out)
    runs = base.with_overrides(settings or {}).runs()
    if path.suffix.lower() != ".csv":
        raise InputError(f"A split is saved as CSV, so the name {path} should end in .csv.")
    if runs[0].split is None:
        raise InputError("These sites are real, so there is no split to save.")
    if (count := len({repr((run.data.described(), run.split, run.noise, run.seed)) for run in runs})) > 1:
        raise InputError(
            f"The study has {count} splits, and a file holds one. Choose the seed and any swept value, as with "
            f"--set seeds={runs[0].seed}."
        )
    require_writable(path.parent)
    partition = Partitions(Progress(progress)).loaded(runs[0]).split(runs[0])
    saved = SavedSplit(partition.rows, partition.given, partition.by_domain)
    write_split(path, saved, partition.train, partition.classes)
    return {site: len(rows) for site, rows in partition.rows.items()}
