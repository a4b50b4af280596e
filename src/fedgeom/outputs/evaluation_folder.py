"""The folder of `fedgeom evaluate`: summary.json, report.html, and skipped.csv if some rows could not be used."""

from collections.abc import Sequence
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.outputs.run_folder import require_absent
from fedgeom.reports.evaluation_page import write_evaluation_page
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import read_json, write_json
from fedgeom.utils.locks import locked
from fedgeom.utils.spreadsheet import write_csv

FORMAT = 1
_KIND = "evaluation"


class EvaluationFolder:
    """The paths of an evaluation's files. Only an earlier evaluation is ever replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary, self.report, self.skipped = path / "summary.json", path / "report.html", path / "skipped.csv"

    def require_free(self) -> None:
        """Raise an `InputError` if the folder holds a run, a study, or a file that an evaluation would replace."""
        if any((self.path / name).exists() for name in ("run.json", "study.json")):
            raise InputError(f"{self.path} holds a run or a study, whose report would be lost. Choose another --out.")
        if not (self.summary.exists() and read_json(self.summary, FORMAT).get("kind") == _KIND):
            require_absent([self.summary, self.report, self.skipped])

    def write(self, summary: Record, tallies: Record, skipped: Sequence[tuple[str, str, str]]) -> Record:
        """Write the files, and return the summary as it was stored. `skipped` has each row's set, id and reason."""
        summary = {"format": FORMAT, "kind": _KIND, **summary}
        with locked(self.path):
            write_json(self.summary, summary)  # First, since it marks the other files as an evaluation's.
            self.skipped.unlink(missing_ok=True)
            if skipped:
                write_csv(self.skipped, ("data", "id", "reason"), skipped)
            write_evaluation_page(self.report, summary, tallies)
        return summary
