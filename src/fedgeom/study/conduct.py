"""Carrying out a study in a folder: one run for `fit`, and for `run` all those that are missing."""

from collections.abc import Sequence
from pathlib import Path

from fedgeom.core.errors import DivergedError, InputError
from fedgeom.core.files import require_writable
from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.report.results import write_results
from fedgeom.study.execute import Options, execute
from fedgeom.study.federation import Federations
from fedgeom.study.folders import RunFolder, StudyFolder, locked, refusal
from fedgeom.study.growth import assign_folders
from fedgeom.study.identity import Identity
from fedgeom.study.published import Published
from fedgeom.study.reporting import report_study, row_of
from fedgeom.study.settings import RunSettings, dotted
from fedgeom.study.study import Study


def conduct_one(study: Study, out: Path, options: Options) -> RunFolder:
    run, *others = study.runs()
    if others:
        raise InputError("`fit` makes one run. For several methods or seeds, or a sweep, use `fedgeom run`.")
    federations = _prepare(study, [run], out, options)
    folder = RunFolder(out)
    with locked(out):
        corpus = federations.corpus(run)
        before = folder.figures_to_improve_on(Identity.of(run, corpus)) if corpus.review else None
        _make_way(out, options, other=StudyFolder(out), kind="a study, made by `fedgeom run`")
        if not _complete(run, federations, folder, options, before):
            options.progress.say(f"{out} is already done.")
    return folder


def conduct_all(study: Study, out: Path, options: Options) -> list[Record]:
    """Returns the rows of results.csv. A run that diverges is recorded as failed, and the rest go on."""
    runs, published = study.runs(), Published.of(study)
    federations = _prepare(study, runs, out, options)
    home = StudyFolder(out)
    with locked(out), options.progress.bar("Study", len(runs)) as show:
        _make_way(out, options, other=RunFolder(out), kind="a single run, made by `fedgeom fit`")
        home.claim()
        folders, earlier = assign_folders(study, runs, federations, home)
        swept = list(dict.fromkeys([*study.sweep, *(key for f in earlier for key in f.read_manifest()["swept"])]))
        plan = [
            {"method": run.method, "seed": run.seed, **_swept(run, swept), "run": f.path.name} | published.beside(run)
            for run, f in zip(runs, folders, strict=True)
        ]
        same_plan = home.record_plan(str(study.tables.get("description", "")), swept, plan)
        up_to_date = same_plan and all(folder.finished for folder in folders)
        if not up_to_date:
            home.report.unlink(missing_ok=True)
        rows = {folder.path: row_of(folder, {}, swept) for folder in earlier}
        rows |= {
            f.path: row_of(f, run.swept, swept) | published.beside(run)
            for run, f in zip(runs, folders, strict=True)
            if f.finished
        }
        order = [folder.path for folder in (*folders, *earlier)]

        def write() -> list[Record]:
            return write_results(home.results, swept, [rows[path] for path in order if path in rows])

        done = sum(folder.finished for folder in folders)
        if done:
            options.progress.say(f"{done} of {len(runs)} runs are already done.")
        for run, folder in zip(runs, folders, strict=True):
            show(done)
            try:
                if not _complete(run, federations, folder, options):
                    continue
                outcome = f"done in {folder.read_summary()['seconds']:.1f} s"
            except DivergedError as error:
                outcome = f"failed. {error}"
            done += 1
            options.progress.say(f"[{done}/{len(runs)}] {folder.path.name}: {outcome}")
            rows[folder.path] = row_of(folder, run.swept, swept) | published.beside(run)
            write()
        table = write()
        if any(run.report.pages for run in runs) and not (up_to_date and home.report.exists()):
            options.progress.say("Drawing the report.")
            report_study(home)
        return table


def _prepare(study: Study, runs: Sequence[RunSettings], out: Path, options: Options) -> Federations:
    """Meet every fault of the data or the splits now, not hours in, and before anything is written."""
    require_writable(out)
    for warning in study.warnings(runs):
        options.progress.warn(warning)
    federations = Federations(options.progress)
    built: set[str] = set()
    for run in runs:
        task = federations.of(run).task(run)
        run.recipe.check(task)
        if (kind := repr((run.model, run.pixels))) not in built:
            task.network.initial_weights(Key(run.seed))
            built.add(kind)
        corpus = federations.corpus(run)
        validation = corpus.held_out.get("validation")
        run.decision.check(corpus.classes, None if validation is None else list(validation.text["label"]))
        for warning in (*corpus.warnings, *run.recipe.cautions(task)):
            options.progress.warn(warning)
    return federations


def _make_way(out: Path, options: Options, other: RunFolder | StudyFolder, kind: str) -> None:
    if options.overwrite:
        StudyFolder(out).clear()
        RunFolder(out).clear()
    elif other.manifest.exists():
        raise refusal(out, f"holds {kind}")


def _complete(
    run: RunSettings, federations: Federations, folder: RunFolder, options: Options, before: Record | None = None
) -> bool:
    """Start or resume a run. Returns whether there was anything to do."""
    federation = federations.of(run)
    folder.claim(run, Identity.of(run, federation.corpus), list(federation.rows), {"before": before} if before else {})
    missing = not folder.finished
    if missing:
        execute(run, federation, folder, options)
    elif run.split is None and folder.evidence.exists() and folder.read_evidence()["report"] != run.report.described():
        options.progress.warn(f"{folder.path} was made with other [report] settings. To apply these, pass --overwrite.")
    folder.drop_checkpoint()
    for warning in folder.read_summary()["warnings"]:
        options.progress.warn(warning)
    return missing


def _swept(run: RunSettings, keys: Sequence[str]) -> Record:
    known = dotted(run.described()) | run.swept
    return {key: known.get(key) for key in keys}
