"""What the commands share that read data without training on it."""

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
    tables = Study({}, Path()).with_overrides(settings).tables
    require_known({name: own for name, own in tables.items() if own != {}}, ("data", "encoder"), "")
    return parse(ReadOptions, tables.get("data", {}), "data"), encoder_settings(tables.get("encoder", {}), Path())


def prepare_output(out: Path, suffix: str, data: Any = None) -> None:
    """The suffix guards against a slip that would replace a file of another kind."""
    if out.suffix.lower() != suffix or out.is_dir():
        raise InputError(f"--out must name a {suffix} file, not {out}.")
    if isinstance(data, str | Path) and out.resolve() == Path(data).resolve():
        raise InputError(f"{out} is the data itself. Choose another --out.")
    require_writable(out)
    remove_partial_copies(out)


def report_skipped(out: Path, skipped: Sequence[tuple[str, str]], progress: Progress) -> None:
    """List what could not be used beside the output, in place of any such list from before."""
    path = out.with_suffix(".skipped.csv")
    path.unlink(missing_ok=True)
    if skipped:
        write_csv(path, ("id", "reason"), skipped)
        progress.warn(
            f"{len(skipped):,} skipped and listed in {path}, such as '{skipped[0][0]}', because {skipped[0][1]}."
        )
