"""Carrying out a study in a folder: one run for `fit`, and for `run` all those that are missing."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from fedgeom.config.run import RunSettings
from fedgeom.config.study import Study
from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.outputs.identity import Identity
from fedgeom.outputs.report_files import report_study
from fedgeom.outputs.run_folder import RunFolder, StudyFolder, refusal
from fedgeom.pipeline.lifecycle import RunOptions, execute
from fedgeom.pipeline.partition import Federations
from fedgeom.simulation.executor import Executor, Job
from fedgeom.simulation.plan import Plan
from fedgeom.simulation.published import Published
from fedgeom.simulation.shards import Shard, Sharing
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import require_writable
from fedgeom.utils.locks import locked


def conduct_one(study: Study, out: Path, options: RunOptions) -> RunFolder:
    run, *others = study.runs()
    if others:
        raise InputError("`fit` makes one run. For several methods or seeds, or a sweep, use `fedgeom run`.")
    federations = _prepare(study, [run], out, options)
    folder = RunFolder(out)
    with locked(out):
        corpus = federations.corpus(run)
        before = folder.figures_to_improve_on(Identity.of(run, corpus)) if corpus.review else None
        _make_way(out, options, other=StudyFolder(out), kind="a study, made by `fedgeom run`")
        if job := _claim(run, federations, folder, options, before):
            execute(*job, options)
        else:
            options.progress.say(f"{out} is already done.")
        _close(folder, options)
    return folder


def conduct_all(study: Study, out: Path, options: RunOptions, spreading: Executor, shard: Shard | None) -> list[Record]:
    """Returns the rows of results.csv. A run that diverges is recorded as failed, and the rest go on."""
    if shard and options.overwrite:
        raise InputError("With --shard, --overwrite would remove the other shards' work. Choose another --out.")
    runs, published = study.runs(), Published.of(study)
    federations = _prepare(study, runs, out, options)
    home, own = StudyFolder(out), shard.places(runs) if shard else range(len(runs))
    with Sharing(out, shard) as sharing, options.progress.bar("Study", len(own)) as show:
        with sharing.turn():
            _make_way(out, options, other=RunFolder(out), kind="a single run, made by `fedgeom fit`")
            plan = Plan.laid(study, runs, published, federations, home, alone=not sharing.others())
            jobs = [job for at in own if (job := _claim(runs[at], federations, plan.folders[at], options))]
        for folder in (plan.folders[at] for at in own if plan.folders[at].finished):
            _close(folder, options)
        if done := len(own) - len(jobs):
            options.progress.say(f"{done} of {len(own)} runs are already done.")
        show(done)
        with closing(spreading.carry_out(jobs, options)) as outcomes:
            for (_, _, folder), error in outcomes:
                if not error:
                    _close(folder, options)
                outcome = f"failed. {error}" if error else f"done in {folder.read_summary()['seconds']:.1f} s"
                show(done := done + 1)
                options.progress.say(f"[{done}/{len(own)}] {folder.path.name}: {outcome}")
                with sharing.turn():
                    plan.write_results()
        with sharing.turn():
            rows = plan.write_results()
            if not plan.has_ended:
                options.progress.say("Other shards have runs left. The last to finish draws the report.")
            elif any(run.report.pages for run in runs) and not home.report.exists():
                options.progress.say("Drawing the report.")
                report_study(home)
        return rows


def _prepare(study: Study, runs: Sequence[RunSettings], out: Path, options: RunOptions) -> Federations:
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


def _make_way(out: Path, options: RunOptions, other: RunFolder | StudyFolder, kind: str) -> None:
    if options.overwrite:
        StudyFolder(out).clear()
        RunFolder(out).clear()
    elif other.manifest.exists():
        raise refusal(out, f"holds {kind}")


def _claim(
    run: RunSettings, federations: Federations, folder: RunFolder, options: RunOptions, before: Record | None = None
) -> Job | None:
    """What is to be started or resumed, or None if the run is done."""
    federation = federations.of(run)
    folder.claim(run, Identity.of(run, federation.corpus), list(federation.rows), {"before": before} if before else {})
    if not folder.finished:
        return Job(run, federation, folder)
    if run.split is None and folder.evidence.exists() and folder.read_evidence()["report"] != run.report.described():
        options.progress.warn(f"{folder.path} was made with other [report] settings. To apply these, pass --overwrite.")
    return None


def _close(folder: RunFolder, options: RunOptions) -> None:
    folder.drop_checkpoint()
    for warning in folder.read_summary()["warnings"]:
        options.progress.warn(warning)
