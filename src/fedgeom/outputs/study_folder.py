"""The folder of a study: its plan, its table of results, its report, and a run folder for each run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.outputs.export_folder import ExportFolder
from fedgeom.outputs.run_folder import (
    RunFolder,
    folder_name,
    read_marker,
    remove_files,
    require_absent,
    require_remnant,
)
from fedgeom.utils.files import DamagedError, remove_partial_copies, write_json

FORMAT = 2
"""Version 2 of study.json may have shared folders, variants and tuning. A plan with none is written as version 1."""


class StudyFolder:
    """The paths of a study's files, and the reading, claiming and clearing of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "study.json"
        self.results = path / "results.csv"
        self.report = path / "report.html"
        self.exports = ExportFolder(path / "export")

    def run(self, name: str) -> RunFolder:
        """Return the folder for the run of this name."""
        return RunFolder(self.path / "runs" / folder_name(name))

    def runs(self) -> list[RunFolder]:
        """Return the folders of all runs that have been claimed, in the order of their names."""
        return [RunFolder(manifest.parent) for manifest in sorted(self.path.glob("runs/*/run.json"))]

    def candidate(self, name: str) -> RunFolder:
        """Return the folder for the tuning run of this name."""
        return RunFolder(self.path / "tuning" / folder_name(name))

    def claim(self) -> None:
        """Make this a study's folder. Files of ours from an earlier start stay, and others in the way are refused."""
        if self.manifest.exists():
            self.read_plan()
            for path in self._files():
                remove_partial_copies(path)
            return
        require_absent(self._files())
        self.record_plan("", [], [], {})

    def record_plan(
        self, description: str, swept: Sequence[str], runs: Sequence[Record], names: Mapping[str, str]
    ) -> bool:
        """Write study.json, and return whether it already had this plan.

        The plan lets a report show runs that have not begun, published figures, and the display `names`.
        """
        is_tuned = any("tuning_candidates" in run for run in runs)
        is_plain = len({run["run"] for run in runs}) == len(runs) and not names and not is_tuned
        plan = {"format": 1 if is_plain else FORMAT, "description": description, "swept": swept, "runs": runs}
        plan |= {"display_names": names} if names else {}
        if not (known := self.manifest.exists() and self.read_plan() == plan):
            write_json(self.manifest, plan)
        return known

    def read_plan(self) -> Record:
        """Return the content of study.json."""
        return read_marker(self.manifest, FORMAT, {"swept": list, "runs": list})

    def remove_run(self, run: RunFolder) -> None:
        """Remove what fedgeom wrote for one run, and its folder if that leaves it empty."""
        if run.manifest.exists() and run.sites_in_results() is None:
            try:
                run.read_manifest()
            except DamagedError:  # A run that had not begun. Within a study's folder, the file can only be ours.
                run.manifest.unlink()
        run.clear()
        remove_files([run.manifest], below=self.path)

    def clear(self) -> None:
        """Remove what fedgeom wrote here, and nothing else, even if study.json or a run.json is damaged."""
        if not self.manifest.exists():
            return
        runs = [*self.runs(), *(RunFolder(each.parent) for each in self.path.glob("tuning/*/run.json"))]
        try:
            self.read_plan()
        except DamagedError:
            if not any(run.sites_in_results() for run in runs):
                require_remnant(self.manifest)
                require_absent(self._files())  # Nothing shows that those are fedgeom's.
            self.manifest.unlink()
            self.record_plan("", [], [], {})  # So that the folder is still known as a study's after a kill.
        for run in runs:
            self.remove_run(run)
        remove_files([*self._files(), self.manifest], below=self.path)

    def _files(self) -> list[Path]:
        return [self.results, self.report, *self.exports.files()]
