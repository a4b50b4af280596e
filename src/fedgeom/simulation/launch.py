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
from fedgeom.simulation.shards import Shard, Sharing
from fedgeom.utils.errors import InputError


def launch_study(study: Study, out: Path, options: RunOptions, executor: Executor, shard: Shard | None) -> list[Record]:
    """Returns the rows of results.csv. A run that diverges is recorded as failed, and the rest go on."""
    if shard and options.overwrite:
        raise InputError("With --shard, --overwrite would remove the other shards' work. Choose another --out.")
    runs, published = study.runs(), Published.of(study)
    partitions = prepare(study, runs, out, options)
    home, own = StudyFolder(out), shard.places(runs) if shard else range(len(runs))
    with Sharing(out, shard) as sharing, options.progress.bar("Study", len(own)) as show:
        with sharing.turn():
            make_way(out, options, other=RunFolder(out), kind="a single run, made by `fedgeom fit`")
            plan = Plan.laid(study, runs, published, partitions, home, alone=not sharing.others())
            jobs = [job for at in own if (job := claim(runs[at], partitions.of(runs[at]), plan.folders[at], options))]
        for at in (at for at in own if plan.folders[at].finished):
            RunWriter(runs[at], plan.folders[at], options.progress).close()
        if done := len(own) - len(jobs):
            options.progress.say(f"{done} of {len(own)} runs are already done.")
        show(done)
        with closing(executor.carry_out(jobs, options)) as outcomes:
            for (run, _, folder), error in outcomes:
                if not error:
                    RunWriter(run, folder, options.progress).close()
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
