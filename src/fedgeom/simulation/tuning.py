"""Tunes a study's runs: each candidate of a run's grid is trained without some rows, and scored on those.

A candidate is an ordinary run in a folder under `tuning/`. The run that is tuned has the grid in its identity, and not
the choice, so its folder is known before anything is trained. `launch.py` makes the candidates first.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fedgeom.config.report import ReportSettings
from fedgeom.config.run import RunSettings
from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.models.decision import DecisionSettings
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.lifecycle import Job
from fedgeom.simulation.configurations import places_by_configuration
from fedgeom.utils.files import write_json
from fedgeom.utils.progress import Progress

ALL_DIVERGED = "Every candidate of its grid diverged. Give it lower learning rates to choose from."


class Candidate(NamedTuple):
    """One point of a run's grid, and the run that tries it."""

    settings: Record
    run: RunSettings

    def name(self, tuned: str) -> str:
        """Return its name, given that of the run which it is a candidate for."""
        return ",".join([tuned, *(f"{key}={value}" for key, value in self.settings.items())]).replace(" ", "")

    def folder(self, tuned: RunFolder, study_folder: StudyFolder) -> RunFolder:
        """Return its folder, given that of the run which it is a candidate for."""
        return study_folder.candidate(self.name(tuned.path.name))


def candidates_of(study: Study, run: RunSettings) -> list[Candidate]:
    """Return the run's distinct candidates in the order of its grid. A run that is not tuned has none."""
    if run.tuning is None:
        return []
    grid = run.tuning["grid"][run.name]
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    runs = [
        replace(
            study.run(run.name, run.seed, run.swept, point),
            tuning=None,
            validation_share=run.tuning["validation_share"],
            decision=DecisionSettings(),  # A threshold would look at labels, and the choice is by plain accuracy.
            report=ReportSettings(pages=False, papers=False, gains=False),
        )
        for point in points
    ]
    return [Candidate(points[first], runs[first]) for first, *_ in places_by_configuration(runs)]


def choose(candidates: Sequence[Candidate], folders: Sequence[RunFolder]) -> Record | None:
    """Return the `choice`, its `accuracy` and all the `candidates` with theirs, or None if all diverged.

    The candidates must have ended, in these `folders`. Of equally accurate ones, the first wins.
    """
    scores = [folder.read_summary()["validation"]["accuracy"] if folder.finished else None for folder in folders]
    tried = [{"settings": each.settings, "accuracy": score} for each, score in zip(candidates, scores, strict=True)]
    if (best := max((score for score in scores if score is not None), default=None)) is None:
        return None
    return {"choice": candidates[scores.index(best)].settings, "accuracy": best, "candidates": tried}


def with_choice(study: Study, job: Job, study_folder: StudyFolder, progress: Progress) -> Job | None:
    """Return the job with its chosen settings, which are recorded in its run.json. A resumed job keeps its choice.

    If every candidate diverged, the run is recorded as failed, and None is returned.
    """
    run, _, folder = job
    if run.tuning is None:
        return job
    if "tuning" not in folder.read_manifest():
        candidates = candidates_of(study, run)
        outcome = choose(candidates, [each.folder(folder, study_folder) for each in candidates])
        if outcome is None:
            folder.write_rounds([])
            folder.record_failure(ALL_DIVERGED)
            progress.say(f"{folder.path.name}: failed. {ALL_DIVERGED}")
            return None
        write_json(folder.manifest, folder.read_manifest() | {"tuning": outcome})
        for key in _at_an_end(outcome):
            best = f"{key} = {outcome['choice'][key]}"
            progress.warn(f"{run.name} did best with {best}, at an end of its grid. A wider grid may do better.")
    choice = folder.read_manifest()["tuning"]["choice"]
    return job._replace(run=replace(study.run(run.name, run.seed, run.swept, choice), tuning=run.tuning))


def _at_an_end(outcome: Record) -> list[str]:
    """Return the keys with three or more numbers to choose from, of which the least or the greatest was chosen."""
    tried = {key: [each["settings"][key] for each in outcome["candidates"]] for key in outcome["choice"]}
    numbers = {key: set(values) for key, values in tried.items() if all(type(v) in (int, float) for v in values)}
    return [key for key, seen in numbers.items() if len(seen) > 2 and outcome["choice"][key] in (min(seen), max(seen))]
