"""Helpers for the functions that read data without training on it, such as `embed` and `Model.predict`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgeom.config.run import encoder_settings
from fedgeom.config.study import Study
from fedgeom.data.readers.options import ReadOptions
from fedgeom.models.encoders import EncoderSettings
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import remove_partial_copies, require_writable
from fedgeom.utils.progress import Progress
from fedgeom.utils.settings import parse, require_known
from fedgeom.utils.spreadsheet import write_csv


def reading_settings(settings: Mapping[str, Any]) -> tuple[ReadOptions, EncoderSettings]:
    """Check dotted keys of the `data` and `encoder` tables, and return both tables. Any other key is an error."""
    tables = Study({}, Path()).with_overrides(settings).tables
    require_known({name: table for name, table in tables.items() if table != {}}, ("data", "encoder"), "")
    return parse(ReadOptions, tables.get("data", {}), "data"), encoder_settings(tables.get("encoder", {}), Path())


def prepare_output(out: Path, suffix: str, data: Any = None) -> None:
    """Refuse an output file that cannot be written or is the `data` itself, and clear away earlier attempts at it.

    The `suffix` guards against a slip that would replace a file of another kind.
    """
    if out.suffix.lower() != suffix or out.is_dir():
        raise InputError(f"--out must name a {suffix} file, not {out}.")
    if isinstance(data, str | Path) and out.resolve() == Path(data).resolve():
        raise InputError(f"{out} is the data itself. Choose another --out.")
    require_writable(out)
    remove_partial_copies(out)


def report_skipped(out: Path, skipped: Sequence[tuple[str, str]], progress: Progress) -> None:
    """List the id and reason of each skipped row beside `out`, in place of any earlier list, and warn of them."""
    path = out.with_suffix(".skipped.csv")
    path.unlink(missing_ok=True)
    if skipped:
        write_csv(path, ("id", "reason"), skipped)
        progress.warn(
            f"{len(skipped):,} skipped and listed in {path}, such as '{skipped[0][0]}', because {skipped[0][1]}."
        )
