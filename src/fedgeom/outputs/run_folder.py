"""Output folders: where each file goes, whether a folder may be resumed, and what may be removed."""

import hashlib
import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedgeom.config.run import RunSettings
from fedgeom.core.checkpoint import LEDGER
from fedgeom.core.record import Record
from fedgeom.models import classifier
from fedgeom.outputs.export_folder import ExportFolder
from fedgeom.outputs.identity import CORRECTIONS, Identity
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import read_json, remove_partial_copies, write_bytes, write_json

FORMAT = 1
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%\ud800-\udfff]|^[. ]|[. ]$')
_RESERVED = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")
_LONGEST_NAME = 120


def folder_name(name: str) -> str:
    """`name` as one folder that every system allows. Distinct names stay distinct."""
    safe = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
    if _RESERVED.fullmatch(safe) or not 0 < len(safe.encode()) <= _LONGEST_NAME:
        return f"%{safe[:24]}%{hashlib.sha256(safe.encode()).hexdigest()[:12]}"
    return safe


def refusal(folder: Path, reason: str) -> InputError:
    return InputError(f"{folder} {reason}. Choose another --out, or pass --overwrite to replace it.")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "run.json"
        self.summary = path / "summary.json"
        self.rounds = path / "rounds.jsonl"
        self.report = path / "report.html"
        self.evidence = path / "report.json"
        self.exports = ExportFolder(path / "export")
        self.model = path / "model"
        self.skipped_elsewhere = path / "skipped.csv"
        self.checkpoint = path / ".checkpoint"
        self.state = path / ".state"
        """A real site's memory, in a folder for each run that it has begun."""
        self.outgoing = path / "outgoing.jsonl"
        """A real site's log of what it sent. Nothing ever clears it."""

    def audit(self, site: str) -> Path:
        return self.path / "sites" / folder_name(site) / "audit.csv"

    def review(self, site: str) -> Path:
        return self.audit(site).with_suffix(".html")

    def changes(self, site: str) -> Path:
        return self.audit(site).with_name("changes.csv")

    def own_model(self, site: str) -> Path:
        return self.audit(site).with_name("model")

    def skipped(self, site: str) -> Path:
        return self.audit(site).with_name("skipped.csv")

    @property
    def finished(self) -> bool:
        return self.manifest.exists() and self.summary.exists()

    @property
    def has_ended(self) -> bool:
        """Finished, or failed."""
        return self.finished or (self.rounds.exists() and "error" in self.read_manifest())

    @property
    def has_work(self) -> bool:
        """Whether starting afresh here would lose anything."""
        return self.finished or (self.checkpoint / LEDGER).exists()

    def read_manifest(self) -> Record:
        return read_json(self.manifest, FORMAT)

    def read_summary(self) -> Record:
        return read_json(self.summary, FORMAT)

    def read_evidence(self) -> Record:
        return read_json(self.evidence, FORMAT)

    def claim(self, run: RunSettings, identity: Identity, sites: Sequence[str], notes: Record) -> None:
        """Make this the folder of `run`, with `notes` in its manifest. One that already is stays, to be resumed."""
        if self.has_work:
            manifest = self.read_manifest()
            if difference := identity.difference(manifest["identity"]):
                raise refusal(self.path, f"holds another run: {difference}")
            if not run.swept.keys() <= manifest["swept"].keys():  # The study file now holds those only as a sweep.
                write_json(self.manifest, manifest | {"swept": manifest["swept"] | run.swept})
            for path in (self.manifest, *self._files(sites)):
                remove_partial_copies(path)
            return
        self.clear()
        self.require_free(sites)
        manifest = {"method": run.method, "seed": run.seed, "swept": run.swept, "sites": sites}
        write_json(self.manifest, {"format": FORMAT, **manifest, **notes, "identity": identity.values})

    def require_free(self, sites: Sequence[str]) -> None:
        _require_absent([*self._files(sites), self.checkpoint])

    def write_rounds(self, rounds: Sequence[Record]) -> None:
        write_bytes(self.rounds, "".join(json.dumps(each) + "\n" for each in rounds).encode())

    def drop_reports(self) -> None:
        """Any that are there as a run finishes are of the unfinished one."""
        self.exports.replace({})
        self.report.unlink(missing_ok=True)

    def figures_to_improve_on(self, identity: Identity) -> Record | None:
        """Those of the finished run here, if nothing but corrections sets it apart from this one."""
        if not self.finished:
            return None
        recorded, summary = self.read_manifest()["identity"], self.read_summary()
        corrections = identity.values.get(CORRECTIONS)
        if corrections in (None, recorded.get(CORRECTIONS)) or identity.difference(
            recorded | {CORRECTIONS: corrections}
        ):
            return None
        before = {"accuracy": summary["test"]["accuracy"]} if "test" in summary else {}
        flags = [site["flagged"] for site in summary["sites"] if "flagged" in site]
        return before | ({"flagged": sum(flags)} if flags else {})

    def record_failure(self, error: str) -> None:
        """The run would only fail again, so its checkpoint is of no use."""
        write_json(self.manifest, self.read_manifest() | {"error": error})
        self.drop_checkpoint()

    def drop_checkpoint(self) -> None:
        # The ledger goes first, so that a kill cannot leave one whose files are gone.
        (self.checkpoint / LEDGER).unlink(missing_ok=True)
        shutil.rmtree(self.checkpoint, ignore_errors=True)

    def clear(self) -> None:
        """Remove what fedgeom wrote here, and nothing else."""
        if not self.manifest.exists():
            return
        sites = self.read_manifest()["sites"]
        self.drop_checkpoint()
        _remove([*self._files(sites), self.manifest], below=self.path)

    def _files(self, sites: Sequence[str]) -> list[Path]:
        per_site = [path(site) for site in sites for path in (self.audit, self.review, self.skipped, self.changes)]
        reports = [self.report, self.evidence, *self.exports.files()]
        models = [path for own in (self.model, *map(self.own_model, sites)) for path in classifier.model_files(own)]
        return [self.summary, self.rounds, self.skipped_elsewhere, *reports, *models, *per_site]


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "study.json"
        self.results = path / "results.csv"
        self.report = path / "report.html"
        self.exports = ExportFolder(path / "export")

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.path / "runs" / folder_name(name))

    def runs(self) -> list[RunFolder]:
        return [RunFolder(manifest.parent) for manifest in sorted(self.path.glob("runs/*/run.json"))]

    def claim(self) -> None:
        if self.manifest.exists():
            read_json(self.manifest, FORMAT)
            for path in self._files():
                remove_partial_copies(path)
            return
        _require_absent(self._files())
        self.record_plan("", [], [])

    def record_plan(self, description: str, swept: Sequence[str], runs: Sequence[Record]) -> bool:
        """So that a report can show runs that have not begun, and published figures. Returns whether it was known."""
        plan = {"format": FORMAT, "description": description, "swept": swept, "runs": runs}
        if not (known := self.manifest.exists() and self.read_plan() == plan):
            write_json(self.manifest, plan)
        return known

    def read_plan(self) -> Record:
        return read_json(self.manifest, FORMAT)

    def remove_run(self, run: RunFolder) -> None:
        run.clear()
        _remove([run.manifest], below=self.path)

    def clear(self) -> None:
        if self.manifest.exists():
            read_json(self.manifest, FORMAT)
            for run in self.runs():
                self.remove_run(run)
            _remove([*self._files(), self.manifest], below=self.path)

    def _files(self) -> list[Path]:
        return [self.results, self.report, *self.exports.files()]


def _require_absent(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} was not written by fedgeom, and is in the way. Move it, or change --out.")


def _remove(paths: Sequence[Path], below: Path) -> None:
    """Remove files, and the folders under `below` that this leaves empty."""
    for path in paths:
        remove_partial_copies(path)
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for parent in path.relative_to(below).parents[:-1]:
                (below / parent).rmdir()
