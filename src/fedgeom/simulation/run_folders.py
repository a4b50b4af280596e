"""Matches a study's runs to the folders that are there already, so that a study can grow. `Plan` calls it."""

from collections.abc import Callable, Iterator, Sequence

from fedgeom.config.run import RunSettings, dotted
from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.outputs.identity import Identity
from fedgeom.outputs.run_folder import RunFolder, refusal
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.identity import identify
from fedgeom.pipeline.partition import Partitions
from fedgeom.simulation.configurations import configuration, merged, places_by_configuration


def run_name(run: RunSettings) -> str:
    """Return a name such as `fedavg,noise.rate=0.4,seed=0`."""
    swept = [f"{key.removeprefix('method.')}={value}" for key, value in run.swept.items()]
    return ",".join([run.name, *swept, f"seed={run.seed}"]).replace(" ", "")


def assign_folders(
    study: Study, runs: Sequence[RunSettings], partitions: Partitions, study_folder: StudyFolder
) -> tuple[list[RunFolder], list[RunFolder]]:
    """Return a folder for each run, and the folders of runs that the study no longer lists but still agrees with.

    Runs of one configuration share a folder, unless each has one already. A folder that the study's present settings
    would not have made raises an `InputError` that names the difference.
    """

    def identity(run: RunSettings) -> Identity:
        data = partitions.loaded(run)
        return identify(run, data.digests, data.encoder)

    unclaimed = {folder: folder.read_manifest() for folder in study_folder.runs() if folder.has_work}
    taken = {folder.path.name.casefold() for folder in unclaimed}

    def claim(run: RunSettings, is_alike: Callable[[RunSettings, Record], bool]) -> RunFolder | None:
        for folder, manifest in unclaimed.items():
            is_named = (manifest["method"], manifest["seed"]) == (run.name, run.seed)
            if is_named and is_alike(run, manifest["swept"]) and not identity(run).difference(manifest["identity"]):
                del unclaimed[folder]
                return folder
        return None

    def new_folder(run: RunSettings) -> RunFolder:
        name = run_name(run)
        while study_folder.run(name).path.name.casefold() in taken:
            name += "+"
        taken.add(study_folder.run(name).path.name.casefold())
        return study_folder.run(name)

    found = [claim(run, lambda run, swept: swept == run.swept) for run in runs]
    found = [folder or claim(run, _agrees_in_common_keys) for run, folder in zip(runs, found, strict=True)]
    folders: dict[int, RunFolder] = {}
    for places in places_by_configuration(runs):
        run, existing = merged([runs[at] for at in places]), (found[at] for at in places)
        shared = next(filter(None, existing), None) or claim(run, _agrees_in_used_keys) or new_folder(run)
        folders |= {at: found[at] or shared for at in places}
    for manifest in unclaimed.values():
        if not study.knows(manifest["method"]):
            continue  # A variant or a user's own method that the study no longer names.
        as_now = study.run(manifest["method"], manifest["seed"], manifest["swept"])
        if difference := identity(as_now).difference(manifest["identity"]):
            raise refusal(study_folder.path, f"holds another study: {difference}")
    return [folders[at] for at in range(len(runs))], list(unclaimed)


def beside_earlier(
    study: Study, runs: Sequence[RunSettings], folders: Sequence[RunFolder], earlier: Sequence[RunFolder]
) -> Iterator[tuple[RunSettings, RunFolder]]:
    """Yield the listed runs that also stand for the swept values of `earlier` runs, with those values.

    When a value of one method's key leaves the sweep, its finished runs can thus still be compared with the others.
    """
    manifests = [folder.read_manifest() for folder in earlier]
    has_row = {repr((each["method"], each["seed"], each["swept"])) for each in manifests}
    has_row |= {repr((run.name, run.seed, run.swept)) for run in runs}
    listed = {configuration(run): folder for run, folder in zip(runs, folders, strict=True)} if earlier else {}
    for manifest in (each for each in manifests if each["swept"].keys() == study.sweep.keys()):
        seed, swept = manifest["seed"], {key: manifest["swept"][key] for key in study.sweep}
        for method in dict.fromkeys(run.name for run in runs if run.name != manifest["method"]):
            if (row := repr((method, seed, swept))) not in has_row:
                has_row.add(row)
                if folder := listed.get(configuration(run := study.run(method, seed, swept))):
                    yield run, folder


def _agrees_in_common_keys(run: RunSettings, swept: Record) -> bool:
    """Sweeping other keys gives a run another name, though with equal settings it is the same run."""
    return all(swept[key] == run.swept[key] for key in swept.keys() & run.swept)


def _agrees_in_used_keys(run: RunSettings, swept: Record) -> bool:
    """The folder may have been made when a key that means nothing to this run had one other value."""
    used = dotted(run.described() | {"report": run.report.described()})
    return _agrees_in_common_keys(run, {key: value for key, value in swept.items() if key in used})
