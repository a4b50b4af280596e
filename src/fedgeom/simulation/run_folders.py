"""Matches a study's runs to the folders that are there already, so that a study can grow. `Plan` calls it."""

from collections.abc import Sequence

from fedgeom.config.run import RunSettings
from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.outputs.identity import Identity
from fedgeom.outputs.run_folder import RunFolder, refusal
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.identity import identify
from fedgeom.pipeline.partition import Partitions


def run_name(run: RunSettings) -> str:
    """Return a name such as `fedavg,noise.rate=0.4,seed=0`."""
    swept = [f"{key.removeprefix('method.')}={value}" for key, value in run.swept.items()]
    return ",".join([run.method, *swept, f"seed={run.seed}"]).replace(" ", "")


def assign_folders(
    study: Study, runs: Sequence[RunSettings], partitions: Partitions, study_folder: StudyFolder
) -> tuple[list[RunFolder], list[RunFolder]]:
    """Return a folder for each run, and the folders of runs that the study no longer lists but still agrees with.

    A folder that the study's present settings would not have made raises an `InputError` that names the difference.
    """

    def identity(run: RunSettings) -> Identity:
        data = partitions.loaded(run)
        return identify(run, data.digests, data.encoder)

    unclaimed = {folder: folder.read_manifest() for folder in study_folder.runs() if folder.has_work}
    taken = {folder.path.name.casefold() for folder in unclaimed}

    def claim(run: RunSettings, same_keys: bool) -> RunFolder | None:
        for folder, manifest in unclaimed.items():
            if _is_named_alike(run, manifest, same_keys) and not identity(run).difference(manifest["identity"]):
                del unclaimed[folder]
                return folder
        return None

    def new_folder(run: RunSettings) -> RunFolder:
        name = run_name(run)
        while study_folder.run(name).path.name.casefold() in taken:
            name += "+"
        taken.add(study_folder.run(name).path.name.casefold())
        return study_folder.run(name)

    found = [claim(run, same_keys=True) for run in runs]
    found = [folder or claim(run, same_keys=False) for run, folder in zip(runs, found, strict=True)]
    for manifest in unclaimed.values():
        if not all(name in study.registry for name in manifest["method"].split("+")):
            continue  # A user's own method that the study no longer names.
        as_now = study.run(manifest["method"], manifest["seed"], manifest["swept"])
        if difference := identity(as_now).difference(manifest["identity"]):
            raise refusal(study_folder.path, f"holds another study: {difference}")
    return [folder or new_folder(run) for run, folder in zip(runs, found, strict=True)], list(unclaimed)


def _is_named_alike(run: RunSettings, manifest: Record, same_keys: bool) -> bool:
    """Sweeping other keys gives a run another name, though with equal settings it is the same run."""
    swept = manifest["swept"]
    if (manifest["method"], manifest["seed"]) != (run.method, run.seed):
        return False
    return swept == run.swept if same_keys else all(swept[key] == run.swept[key] for key in swept.keys() & run.swept)
