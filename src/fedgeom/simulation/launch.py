"""Carries out a study for `fedgeom run`: every run that its folder lacks, and then the table and the report."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.outputs.report_files import report_study
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.lifecycle import Job, RunOptions, claim, make_way, prepare
from fedgeom.pipeline.partition import Partitions
from fedgeom.pipeline.write import RunWriter
from fedgeom.simulation.configurations import distinct
from fedgeom.simulation.executor import Executor
from fedgeom.simulation.plan import Plan
from fedgeom.simulation.published import Published
from fedgeom.simulation.shards import Shard, StudyLock
from fedgeom.simulation.tuning import candidates_of, with_choice
from fedgeom.utils.errors import InputError


def launch_study(study: Study, out: Path, options: RunOptions, executor: Executor, shard: Shard | None) -> list[Record]:
    """Make the study's missing runs in `out`, or those of one `shard`, and return the rows of results.csv.

    A run that diverges is recorded as failed, and the others go on. A shard tunes its own runs, so none waits for
    another.
    """
    if shard and options.overwrite:
        raise InputError("With --shard, --overwrite would remove the other shards' work. Choose another --out.")
    runs, published = study.runs(), Published.of(study)
    candidates = [each.run for run in distinct(runs) for each in candidates_of(study, run)]
    partitions = prepare(study, [*runs, *candidates], out, options)
    study_folder, places = StudyFolder(out), shard.places(runs) if shard else range(len(runs))
    with StudyLock(out, shard) as lock:
        with lock.exclusive():
            make_way(out, options, other=RunFolder(out), kind="a single run, made by `fedgeom fit`")
            plan = Plan.record(study, runs, published, partitions, study_folder, alone=not lock.other_shards())
            work = plan.work(places)
            jobs = [job for run, folder in work if (job := claim(run, partitions.of(run), folder, options))]
        for run, folder in work:
            if folder.finished:
                RunWriter(run, folder, options.progress).close()
        if candidates:
            _try_candidates(study, jobs, partitions, study_folder, executor, options)
        jobs = [chosen for job in jobs if (chosen := with_choice(study, job, study_folder, options.progress))]
        total = len(jobs) + sum(folder.finished for _, folder in work)

        def write_results() -> None:
            with lock.exclusive():
                plan.write_results()

        _execute("Study", jobs, total, executor, options, after_each=write_results)
        with lock.exclusive():
            rows = plan.write_results()
            if not plan.has_ended:
                options.progress.say("Other shards have runs left. The last to finish draws the report.")
            elif any(run.report.pages for run in runs) and not study_folder.report.exists():
                options.progress.say("Drawing the report.")
                report_study(study_folder)
        return rows


def _try_candidates(
    study: Study,
    jobs: Sequence[Job],
    partitions: Partitions,
    study_folder: StudyFolder,
    executor: Executor,
    options: RunOptions,
) -> None:
    """Make the missing tuning runs of those jobs whose settings have not been chosen yet."""
    work = [
        (each.run, each.folder(folder, study_folder))
        for run, _, folder in jobs
        if "tuning" not in folder.read_manifest()
        for each in candidates_of(study, run)
    ]
    missing = [job for run, folder in work if (job := claim(run, partitions.of(run), folder, options))]
    if work:
        options.progress.say(f"Tuning: {len(work)} runs, each scored on rows that the sites hold out.")
        _execute("Tuning", missing, len(work), executor, options, after_each=lambda: None)


def _execute(
    title: str, jobs: Sequence[Job], total: int, executor: Executor, options: RunOptions, after_each: Callable[[], None]
) -> None:
    """Make the `jobs`, which are what is left of `total` runs, and say how each ended."""
    with options.progress.bar(title, total) as show, closing(executor.execute_all(jobs, options)) as outcomes:
        if done := total - len(jobs):
            options.progress.say(f"{done} of {total} runs are already done.")
        show(done)
        for (run, _, folder), error in outcomes:
            if not error:
                RunWriter(run, folder, options.progress).close()
            outcome = f"failed. {error}" if error else f"done in {folder.read_summary()['seconds']:.1f} s"
            show(done := done + 1)
            options.progress.say(f"[{done}/{total}] {folder.path.name}: {outcome}")
            after_each()
