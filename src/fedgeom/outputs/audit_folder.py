"""The folder that `fedgeom audit` fills: its files, and whether they may be replaced."""

from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.outputs.review_files import ReviewFiles
from fedgeom.outputs.run_folder import refusal, remove_files, require_absent
from fedgeom.utils.files import read_json, write_json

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

    def require_free(self) -> None:
        """Raise an `InputError` if a file that is not from an earlier audit is in the way."""
        if self.manifest.exists():
            read_json(self.manifest, FORMAT)
        else:
            require_absent(self._files)

    def claim(self, digests: Record, summary: Record, overwrite: bool) -> None:
        """Clear the folder for the audit of the `model` and `data` with these digests, or refuse if it has another."""
        if self.manifest.exists() and not overwrite:
            recorded = read_json(self.manifest, FORMAT).get("digests", {})
            if changed := [name for name in digests if recorded.get(name) != digests[name]]:
                raise refusal(self.path, f"holds another audit: the {' and the '.join(changed)} changed")
        remove_files(self._files, below=self.path)
        write_json(self.manifest, {"format": FORMAT, **summary, "digests": digests})
