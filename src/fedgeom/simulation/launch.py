"""Carries out a study for `fedgeom run`: every run that its folder lacks, and then the table and the report."""

from contextlib import closing
from pathlib import Path

from fedgeom.config.study import Study
from fedgeom.core.record import Record
from fedgeom.outputs.report_files import report_study
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.lifecycle import RunOptions, claim, make_way, prepare
from fedgeom.pipeline.write import RunWriter
from fedgeom.simulation.executor import Executor
from fedgeom.simulation.plan import Plan
from fedgeom.simulation.published import Published
from fedgeom.simulation.shards import Shard, StudyLock
from fedgeom.utils.errors import InputError


def launch_study(study: Study, out: Path, options: RunOptions, executor: Executor, shard: Shard | None) -> list[Record]:
    """Make the study's missing runs in `out`, or those of one `shard`, and return the rows of results.csv.

    A run that diverges is recorded as failed, and the others go on.
    """
    if shard and options.overwrite:
        raise InputError("With --shard, --overwrite would remove the other shards' work. Choose another --out.")
    runs, published = study.runs(), Published.of(study)
    partitions = prepare(study, runs, out, options)
    study_folder, places = StudyFolder(out), shard.places(runs) if shard else range(len(runs))
    with StudyLock(out, shard) as lock, options.progress.bar("Study", len(places)) as show:
        with lock.exclusive():
            make_way(out, options, other=RunFolder(out), kind="a single run, made by `fedgeom fit`")
            plan = Plan.record(study, runs, published, partitions, study_folder, alone=not lock.other_shards())
            jobs = [
                job for at in places if (job := claim(runs[at], partitions.of(runs[at]), plan.folders[at], options))
            ]
        for at in (at for at in places if plan.folders[at].finished):
            RunWriter(runs[at], plan.folders[at], options.progress).close()
        if done := len(places) - len(jobs):
            options.progress.say(f"{done} of {len(places)} runs are already done.")
        show(done)
        with closing(executor.execute_all(jobs, options)) as outcomes:
            for (run, _, folder), error in outcomes:
                if not error:
                    RunWriter(run, folder, options.progress).close()
                outcome = f"failed. {error}" if error else f"done in {folder.read_summary()['seconds']:.1f} s"
                show(done := done + 1)
                options.progress.say(f"[{done}/{len(places)}] {folder.path.name}: {outcome}")
                with lock.exclusive():
                    plan.write_results()
        with lock.exclusive():
            rows = plan.write_results()
            if not plan.has_ended:
                options.progress.say("Other shards have runs left. The last to finish draws the report.")
            elif any(run.report.pages for run in runs) and not study_folder.report.exists():
                options.progress.say("Drawing the report.")
                report_study(study_folder)
        return rows
