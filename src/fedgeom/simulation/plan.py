"""A study's runs in their folders, and the table of those that have ended. `launch.py` uses it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedgeom.config.run import RunSettings, dotted
from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.outputs.report_files import row_of
from fedgeom.outputs.results_csv import with_display_names, write_results
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.partition import Partitions
from fedgeom.simulation.configurations import merged
from fedgeom.simulation.published import Published
from fedgeom.simulation.run_folders import assign_folders, beside_earlier
from fedgeom.simulation.tuning import candidates_of
from fedgeom.utils.errors import FedgeomError


@dataclass(frozen=True)
class Plan:
    """Which folder each run of a study has, and which keys are columns of results.csv."""

    study_folder: StudyFolder
    runs: Sequence[RunSettings]
    """One for each row of results.csv, in the order of `Study.runs`. Those of one configuration share a folder."""
    folders: Sequence[RunFolder]
    earlier: Sequence[Record]
    """The rows of runs that the study no longer lists."""
    swept: Sequence[str]
    published: Published
    display_names: Mapping[str, str]
    _rows: dict[int, Record] = field(default_factory=dict)

    @classmethod
    def record(
        cls,
        study: Study,
        runs: Sequence[RunSettings],
        published: Published,
        partitions: Partitions,
        study_folder: StudyFolder,
        alone: bool,
    ) -> Plan:
        """Assign a folder to each run, and write study.json.

        Unless this process is `alone` in the study's folder, that must already hold this same plan.
        """
        study_folder.claim()
        folders, earlier = assign_folders(study, runs, partitions, study_folder)
        for run, folder in list(beside_earlier(study, runs, folders, earlier)):
            runs, folders = [*runs, run], [*folders, folder]
        swept = list(dict.fromkeys([*study.sweep, *(key for f in earlier for key in f.read_manifest()["swept"])]))
        entries = [
            {"method": run.name, "seed": run.seed, **_swept(run, swept), "run": f.path.name}
            | published.beside(run)
            | ({"tuning_candidates": len(candidates_of(study, run))} if run.tuning else {})
            for run, f in zip(runs, folders, strict=True)
        ]
        if not alone and (recorded := study_folder.read_plan()["runs"]) and recorded != entries:
            raise FedgeomError(f"Shards of another study are using {study_folder.path}. Wait for them to end.")
        planned = {folder.path for folder in folders}
        for folder in study_folder.runs():
            if not folder.has_work and folder.path not in planned:
                study_folder.remove_run(folder)
        names = {run.name: run.name for run in runs if run.variant} | study.display_names
        same_plan = study_folder.record_plan(str(study.tables.get("description", "")), swept, entries, names)
        if not (same_plan and all(folder.finished for folder in folders)):
            study_folder.report.unlink(missing_ok=True)
        rows = [row_of(folder, {}, swept) for folder in earlier]
        return cls(study_folder, runs, folders, rows, swept, published, study.display_names)

    def work(self, places: Iterable[int]) -> list[tuple[RunSettings, RunFolder]]:
        """Return each folder of the runs at these positions once, with the run that is to be made in it."""
        sharing: dict[Path, list[RunSettings]] = {}
        for at in places:
            sharing.setdefault(self.folders[at].path, []).append(self.runs[at])
        return [(merged(runs), RunFolder(path)) for path, runs in sharing.items()]

    def write_results(self) -> list[Record]:
        """Write results.csv with a row for every run that has ended, in whichever process, and return the rows."""
        for at, (run, folder) in enumerate(zip(self.runs, self.folders, strict=True)):
            if self._rows.get(at, {}).get("status") != "done" and folder.has_ended:
                self._rows[at] = row_of(folder, run.swept, self.swept) | self.published.beside(run)
        ended = [*(self._rows[at] for at in sorted(self._rows)), *self.earlier]
        return write_results(self.study_folder.results, self.swept, with_display_names(ended, self.display_names))

    @property
    def has_ended(self) -> bool:
        """Whether every run had ended at the last `write_results`."""
        return len(self._rows) == len(self.runs)


def _swept(run: RunSettings, keys: Sequence[str]) -> Record:
    known = dotted(run.described()) | run.swept
    return {key: known.get(key) for key in keys}
