"""The folder that `fedgeom audit` fills: its files, and whether they may be replaced."""

from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.outputs.audit_csv import COLUMNS
from fedgeom.outputs.review_files import ReviewFiles
from fedgeom.outputs.run_folder import read_marker, refusal, remove_files, require_absent
from fedgeom.utils.files import DamagedError, write_json

FORMAT = 1


class AuditFolder:
    """The paths of one batch's audit. audit.json marks the other files as fedgeom's."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "audit.json"
        self.audit = path / "audit.csv"
        self.skipped = path / "skipped.csv"
        self.review = ReviewFiles(path / "audit.html", path / "review.json")
        self._files = [self.audit, self.skipped, self.review.page, self.review.record]

    def require_free(self, overwrite: bool) -> None:
        """Raise an `InputError` if a file that is not from an earlier audit is in the way."""
        if not self.manifest.exists():
            require_absent(self._files)
            return
        try:
            self._digests()
        except DamagedError:
            if not overwrite:
                raise
            if not (self.audit.is_file() and ",".join(COLUMNS).encode() in self.audit.read_bytes()[:200]):
                require_absent([self.manifest])

    def claim(self, digests: Record, summary: Record, overwrite: bool) -> None:
        """Clear the folder for the audit of the `model` and `data` with these digests, or refuse if it has another."""
        if self.manifest.exists() and not overwrite:
            recorded = self._digests()
            if changed := [name for name in digests if recorded.get(name) != digests[name]]:
                raise refusal(self.path, f"holds another audit: the {' and the '.join(changed)} changed")
        remove_files(self._files, below=self.path)
        write_json(self.manifest, {"format": FORMAT, **summary, "digests": digests})

    def _digests(self) -> Record:
        return read_marker(self.manifest, FORMAT, {"digests": dict})["digests"]
