"""The life cycle of a run, from its settings to its finished folder. Start reading at `launch_run`, which is `fit`.

`simulation/launch.py` takes many runs through the same steps. A coordinator calls `train_and_write` with its own
trainer, and a real site gives its result to the same writer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fedgeom.config.run import RunSettings
from fedgeom.config.study import Study
from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.engines.local import LocalEngine
from fedgeom.outputs.run_folder import RunFolder, refusal
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.earlier_corrections import dropped_corrections
from fedgeom.pipeline.identity import identify, is_of_first_release
from fedgeom.pipeline.local_trainer import LocalTrainer
from fedgeom.pipeline.partition import Partition, Partitions
from fedgeom.pipeline.tracking import Callback
from fedgeom.pipeline.train import Trainer, cautions_for, check_run
from fedgeom.pipeline.write import RunWriter
from fedgeom.utils import resources
from fedgeom.utils.errors import DivergedError, InputError
from fedgeom.utils.files import require_writable
from fedgeom.utils.locks import locked
from fedgeom.utils.progress import Progress

CHECKPOINT_SECONDS = 10.0


@dataclass(frozen=True)
class RunOptions:
    """How a command behaves. None of it changes a result."""

    progress: Progress
    overwrite: bool = False
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    callback: Callback | None = None
    """It is told of each round."""


class Job(NamedTuple):
    """A run that is ready to start or resume: its data is partitioned, and its folder is claimed."""

    run: RunSettings
    partition: Partition
    folder: RunFolder


def launch_run(study: Study, out: Path, options: RunOptions) -> RunFolder:
    """Make, resume or find finished the one run of `study` in the folder `out`."""
    run, *others = study.runs()
    if others:
        raise InputError("`fit` makes one run. For several methods or seeds, or a sweep, use `fedgeom run`.")
    if run.tuning:
        raise InputError("`fit` does not tune. Use `fedgeom run`, whose study may name real sites in [data.sites].")
    partition, folder = prepare(study, [run], out, options).of(run), RunFolder(out)
    with locked(out):
        identity = identify(run, partition.digests, partition.encoder)
        before = folder.figures_before_corrections(identity) if partition.review else None
        for warning in dropped_corrections(folder, partition) if options.overwrite else ():
            options.progress.warn(warning)
            partition = replace(partition, warnings=[*partition.warnings, warning])
        make_way(out, options, other=StudyFolder(out), kind="a study, made by `fedgeom run`")
        if job := claim(run, partition, folder, options, before):
            execute(job, options)
        else:
            options.progress.say(f"{out} is already done.")
        RunWriter(run, folder, options.progress).close()
    return folder


def prepare(study: Study, runs: Sequence[RunSettings], out: Path, options: RunOptions) -> Partitions:
    """Read, featurize and partition the data of all `runs`, so that faults appear before anything is written."""
    require_writable(out)
    for warning in study.warnings(runs):
        options.progress.warn(warning)
    first_release = not options.overwrite and is_of_first_release(out)
    partitions = Partitions(options.progress, any(run.reads_layers for run in runs), first_release)
    built: set[str] = set()
    for run in runs:
        partition = partitions.of(run)
        task = partition.task(run)
        check_run(run, task, partition.held_out)
        if (kind := repr((run.model, run.pixels))) not in built:
            task.network.initial_weights(Key(run.seed))
            built.add(kind)
        for warning in (*partition.warnings, *cautions_for(run, task, partition.train.x)):
            options.progress.warn(warning)
    return partitions


def make_way(out: Path, options: RunOptions, other: RunFolder | StudyFolder, kind: str) -> None:
    """Clear `out` if it is to be overwritten. Otherwise refuse if it holds the `other` kind of output."""
    if options.overwrite:
        StudyFolder(out).clear()
        RunFolder(out).clear()
    elif other.manifest.exists():
        raise refusal(out, f"holds {kind}")


def claim(
    run: RunSettings, partition: Partition, folder: RunFolder, options: RunOptions, before: Record | None = None
) -> Job | None:
    """Claim the folder, and return the job unless the run is done. `before` has the figures before corrections."""
    identity = identify(run, partition.digests, partition.encoder)
    RunWriter(run, folder, options.progress).claim(identity, list(partition.rows), before=before)
    if not folder.finished:
        return Job(run, partition, folder)
    is_comparable = run.split is None and folder.report_data.exists()
    if is_comparable and folder.read_report_data()["report"] != run.report.described():
        options.progress.warn(f"{folder.path} was made with other [report] settings. To apply these, pass --overwrite.")
    return None


def execute(job: Job, options: RunOptions, make_engine: Callable[..., LocalEngine] = LocalEngine) -> None:
    """Train the job's run on this machine's data, and write its folder."""
    resources.limit_threads()
    trainer = LocalTrainer(*job, options.progress, options.checkpoint_seconds, make_engine)
    trainer.callback = options.callback
    train_and_write(trainer)


def train_and_write(trainer: Trainer) -> None:
    """Train to a result, and write it into the trainer's folder, which must have been claimed."""
    writer = RunWriter(trainer.run, trainer.folder, trainer.progress)
    writer.started(trainer.report_data())
    try:
        result = trainer.train(on_rounds=trainer.folder.write_rounds)
    except DivergedError as error:
        writer.failed(error, trainer.report_data(), trainer.checkpoint.ledger)
        raise
    writer.finished(result)
