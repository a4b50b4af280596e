"""`fedgeom split`, which saves a study's split and label noise as a table."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedgeom.api import splitting
from fedgeom.cli import flags
from fedgeom.config.study import parse_assignments


def split(
    study: Path,
    out: Annotated[
        Path, Option(metavar="FILE.csv", help='The file to write. A study loads it with split.kind = "file".')
    ],
    assignments: flags.Set = None,
) -> None:
    """Save a study's split and wrong labels as a table.

    STUDY is a study file in TOML, or a name from `fedgeom presets`. It must have a single seed, and must not
    sweep the data, the split or the noise.
    """
    sites = splitting.split(study, out=out, settings=parse_assignments(assignments or ()))
    print(f"Wrote the split of {sum(sites.values()):,} rows among {len(sites):,} sites to {out}.")
