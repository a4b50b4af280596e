"""The folder of one run: where each file goes, whether the folder may be resumed, and what may be removed.

`pipeline/write.py` decides what is written here. Only files that fedgeom wrote are ever removed.
"""

import csv
import hashlib
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fedgeom.core.checkpoint import LEDGER
from fedgeom.core.record import Record
from fedgeom.outputs.export_folder import ExportFolder
from fedgeom.outputs.identity import CORRECTIONS, Identity
from fedgeom.outputs.model_folder import model_files
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import DamagedError, read_json, remove_partial_copies, write_bytes, write_json
from fedgeom.utils.spreadsheet import read_csv

FORMAT = 1
REPORT_WITHOUT_SIZES = 2
"""The format of report.json where sites keep their numbers of rows to themselves."""
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%\ud800-\udfff]|^[. ]|[. ]$')
_RESERVED = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")
_LONGEST_NAME = 120
_MANIFEST_TYPES = {"method": str, "seed": int, "swept": dict, "sites": list, "identity": dict}
_FIRST_LINES = re.compile(rb'\{\s+"format": \d+,\s+"(method|description)": ')


def folder_name(name: str) -> str:
    """Return `name` as a folder name that every system allows. Distinct names stay distinct."""
    safe = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
    if _RESERVED.fullmatch(safe) or not 0 < len(safe.encode()) <= _LONGEST_NAME:
        return f"%{safe[:24]}%{hashlib.sha256(safe.encode()).hexdigest()[:12]}"
    return safe


def refusal(folder: Path, reason: str) -> InputError:
    """Return the error for a folder that holds other work, with the two remedies."""
    return InputError(f"{folder} {reason}. Choose another --out, or pass --overwrite to replace it.")


def read_marker(path: Path, newest_format: int, types: Mapping[str, type]) -> Record:
    """Read the file that marks an output folder as fedgeom's, and check that it has entries of these `types`."""
    with suppress(DamagedError):
        content = read_json(path, newest_format)
        if all(isinstance(content.get(key), kind) for key, kind in types.items()):
            return content
    raise DamagedError(
        f"{path} is damaged, or was not written by fedgeom. Restore it, or pass --overwrite to start again."
    )


def require_remnant(marker: Path) -> None:
    """Raise an `InputError` unless a damaged marker is empty or begins as fedgeom's do, since it may be the user's."""
    content = marker.read_bytes().strip(b"\0")
    if content and not _FIRST_LINES.match(content):
        require_absent([marker])


class RunFolder:
    """The paths of a run's files, and the reading, claiming and clearing of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "run.json"
        self.summary = path / "summary.json"
        self.rounds = path / "rounds.jsonl"
        self.report = path / "report.html"
        self.report_data = path / "report.json"
        self.exports = ExportFolder(path / "export")
        self.model = path / "model"
        self.skipped_elsewhere = path / "skipped.csv"
        self.checkpoint = path / ".checkpoint"
        self.state = path / ".state"
        """A real site's memory, in a folder for each run that it has begun."""
        self.outgoing = path / "outgoing.jsonl"
        """A real site's log of what it sent. Nothing ever clears it."""

    def audit(self, site: str) -> Path:
        """Return the path of a site's audit.csv."""
        return self.path / "sites" / folder_name(site) / "audit.csv"

    def review(self, site: str) -> Path:
        """Return the path of a site's review page."""
        return self.audit(site).with_suffix(".html")

    def review_record(self, site: str) -> Path:
        """Return the path of the record from which a site's review page can be written again."""
        return self.audit(site).with_name("review.json")

    def changes(self, site: str) -> Path:
        """Return the path of the list of a site's applied corrections."""
        return self.audit(site).with_name("changes.csv")

    def site_report(self, site: str) -> Path:
        """Return the path of a site's report."""
        return self.audit(site).with_name("report.html")

    def site_model(self, site: str) -> Path:
        """Return the folder of a site's adapted or personal model."""
        return self.audit(site).with_name("model")

    def skipped(self, site: str) -> Path:
        """Return the path of the list of a site's unusable rows."""
        return self.audit(site).with_name("skipped.csv")

    @property
    def finished(self) -> bool:
        """Whether the run has finished. The summary is the last file that a run writes."""
        return self.manifest.exists() and self.summary.exists()

    @property
    def has_ended(self) -> bool:
        """Whether the run has finished or failed."""
        return self.finished or (self.rounds.exists() and "error" in self.read_manifest())

    @property
    def has_work(self) -> bool:
        """Whether starting afresh here would lose anything."""
        return self.finished or (self.checkpoint / LEDGER).exists()

    def read_manifest(self, salvage: bool = False) -> Record:
        """Return the content of run.json. If it is damaged, `salvage` returns what is needed to clear the folder."""
        try:
            return read_marker(self.manifest, FORMAT, _MANIFEST_TYPES)
        except DamagedError:
            if not salvage:
                raise
            if (sites := self.sites_in_results()) is None:
                require_remnant(self.manifest)
            return {"sites": sites, **self._role_in_deployment()}

    def sites_in_results(self) -> list[str] | None:
        """Return the sites that the summary or the report's data names, or None if fedgeom wrote neither here."""
        for read in (self.read_summary, self.read_report_data):
            with suppress(FileNotFoundError, DamagedError, KeyError, TypeError):
                if "fedgeom" in (content := read())["versions"]:
                    return [str(site["name"]) for site in content["sites"]]
        return None

    def _role_in_deployment(self) -> Record:
        """Return an empty `deployment` of the type that run.json has at a site or a coordinator, if this is either."""
        if self.outgoing.exists():
            return {"deployment": ""}
        for read in (self.read_summary, self.read_report_data):
            with suppress(FileNotFoundError, DamagedError, KeyError, TypeError):
                if "federation" in read()["settings"]:
                    return {"deployment": {}}
        return {}

    def read_summary(self) -> Record:
        """Return the content of summary.json."""
        return read_json(self.summary, FORMAT)

    def read_report_data(self) -> Record:
        """Return the content of report.json."""
        return read_json(self.report_data, REPORT_WITHOUT_SIZES)

    def read_changes(self, site: str) -> list[dict[str, str]]:
        """Return the lines of a site's changes.csv, of which there are none if it had no corrections."""
        path = self.changes(site)
        with suppress(ValueError, csv.Error):
            lines = read_csv(path) if path.exists() else []
            if all({"id", "old_label", "label", "change"} <= line.keys() for line in lines):
                return lines
        raise InputError(f"{path} is damaged, or was edited. Restore it, or remove it.")

    def claim(self, identity: Identity, header: Record) -> None:
        """Make this the folder of a run. If it already is, it stays as it is, to be resumed.

        `header` goes into run.json, and has at least `method`, `seed`, `swept` and `sites`. A folder with work of
        another identity raises an `InputError` that names the difference.
        """
        sites, swept = header["sites"], header["swept"]
        if self.has_work:
            manifest = self.read_manifest()
            if difference := identity.difference(manifest["identity"]):
                raise refusal(self.path, f"holds another run: {difference}")
            if not swept.keys() <= manifest["swept"].keys():  # The study file now holds those only as a sweep.
                write_json(self.manifest, manifest | {"swept": manifest["swept"] | swept})
        else:
            self.clear()
            self.require_free(sites)
            write_json(self.manifest, {"format": FORMAT, **header, "identity": identity.values})
        self.remove_partial_files(sites)

    def remove_partial_files(self, sites: Sequence[str]) -> None:
        """Remove the unfinished files that a killed process left. No other process may be writing the run."""
        for path in (self.manifest, *self._files(sites)):
            remove_partial_copies(path)

    def require_free(self, sites: Sequence[str]) -> None:
        """Raise an `InputError` if a file exists where a run of these sites would write one."""
        require_absent([*self._files(sites), self.checkpoint])

    def write_rounds(self, rounds: Sequence[Record]) -> None:
        """Replace rounds.jsonl by these rounds."""
        write_bytes(self.rounds, "".join(json.dumps(each) + "\n" for each in rounds).encode())

    def drop_reports(self) -> None:
        """Remove the report and its exports, which are of the unfinished run when a run finishes."""
        self.exports.replace({})
        self.report.unlink(missing_ok=True)

    def figures_before_corrections(self, identity: Identity) -> Record | None:
        """Return the accuracy and flags of the finished run here, if it differs from `identity` only in corrections."""
        if not self.finished:
            return None
        try:
            recorded, summary = self.read_manifest()["identity"], self.read_summary()
        except DamagedError:  # That must not stand in the way of replacing the run.
            return None
        corrections = identity.values.get(CORRECTIONS)
        if corrections in (None, recorded.get(CORRECTIONS)) or identity.difference(
            recorded | {CORRECTIONS: corrections}
        ):
            return None
        before = {"accuracy": summary["test"]["accuracy"]} if "test" in summary else {}
        flags = [site["flagged"] for site in summary["sites"] if "flagged" in site]
        return before | ({"flagged": sum(flags)} if flags else {})

    def record_failure(self, error: str) -> None:
        """Note the error in run.json, and remove the checkpoint, from which the run would only fail again."""
        write_json(self.manifest, self.read_manifest() | {"error": error})
        self.drop_checkpoint()

    def drop_checkpoint(self) -> None:
        """Remove the checkpoint."""
        # The ledger goes first, so that a kill cannot leave one whose files are gone.
        (self.checkpoint / LEDGER).unlink(missing_ok=True)
        shutil.rmtree(self.checkpoint, ignore_errors=True)

    def clear(self) -> None:
        """Remove what fedgeom wrote here, and nothing else, even if run.json is damaged."""
        if not self.manifest.exists():
            return
        if (sites := self.read_manifest(salvage=True)["sites"]) is None:
            self.manifest.unlink()  # Nothing shows that any other file here is fedgeom's.
            return
        self.drop_checkpoint()
        # report.json can stand in for a damaged run.json, so it goes last in case the process is killed.
        files = sorted(self._files([*map(str, sites)]), key=lambda path: path == self.report_data)
        remove_files([*files, self.manifest], below=self.path)

    def _files(self, sites: Sequence[str]) -> list[Path]:
        per_site = [path(site) for site in sites for path in (self.audit, self.review, self.skipped, self.changes)]
        per_site += [*map(self.review_record, sites), *map(self.site_report, sites)]
        reports = [self.report, self.report_data, *self.exports.files()]
        models = [path for model in (self.model, *map(self.site_model, sites)) for path in model_files(model)]
        return [self.summary, self.rounds, self.skipped_elsewhere, *reports, *models, *per_site]


def require_absent(paths: Sequence[Path]) -> None:
    """Raise an `InputError` if any of these paths exists."""
    for path in paths:
        if path.exists():
            raise InputError(f"{path} was not written by fedgeom, and is in the way. Move it, or change --out.")


def remove_files(paths: Sequence[Path], below: Path) -> None:
    """Remove files, and the folders under `below` that this leaves empty."""
    for path in paths:
        remove_partial_copies(path)
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for parent in path.relative_to(below).parents[:-1]:
                (below / parent).rmdir()
