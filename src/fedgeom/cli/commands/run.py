"""`fedgeom run`, which simulates a study, and the tables that it prints."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from fedgeom.api import training
from fedgeom.cli import display, flags
from fedgeom.config.study import Study, parse_assignments
from fedgeom.core.record import Record
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.pipeline.lifecycle import CHECKPOINT_SECONDS
from fedgeom.simulation.configurations import distinct
from fedgeom.simulation.estimate import data_needed, estimate
from fedgeom.simulation.presets import open_study
from fedgeom.simulation.published import Published
from fedgeom.simulation.run_folders import run_name
from fedgeom.simulation.shards import Shard
from fedgeom.simulation.tuning import candidates_of
from fedgeom.utils.errors import DivergedError, InputError
from fedgeom.utils.progress import Progress
from fedgeom.utils.text import columns

_STUDY_COLUMNS = {
    "accuracy, %": ("accuracy", 100, 1),
    "last rounds": ("last_rounds_accuracy", 100, 1),
    "published": ("published_accuracy", 100, 2),
    "mean of domains": ("domain_avg", 100, 1),
    "published mean": ("published_domain_avg", 100, 2),
    "detection F1": ("detection_f1", 1, 2),
}
"""For each title of the table, its column of results.csv, its scale and its decimal places."""


def run(
    study: Path,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The output folder. Repeat the command to resume an interrupted run.")
    ] = None,
    assignments: flags.Set = None,
    engine: Annotated[
        str, Option(metavar="local|ray", help="Run in this process (local), or use Ray for several cores or machines.")
    ] = "local",
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster.", show_default="start Ray on this machine")
    ] = None,
    workers: Annotated[
        int | None,
        Option(metavar="N", help="The maximum number of Ray workers.", show_default="one for each core or GPU"),
    ] = None,
    spread: Annotated[
        str | None,
        Option(
            metavar="runs|sites",
            help="Give each Ray worker whole runs, or some of the sites of one run.",
            show_default="runs, if there are several",
        ),
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Do only part I of N of the runs, as one task of a job array.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the study, and list its runs, their data and a time estimate.")
    ] = False,
    overwrite: flags.Overwrite = False,
    checkpoint_seconds: flags.CheckpointSeconds = CHECKPOINT_SECONDS,
    tensorboard: flags.TensorBoard = None,
) -> None:
    """Simulate sites and wrong labels, and compare methods.

    STUDY is a study file in TOML, or a name from `fedgeom presets`.
    """
    settings = parse_assignments(assignments or ())
    if dry_run:
        _show_plan(open_study(study).with_overrides(settings), None if shard is None else Shard.named(shard))
        return
    if out is None:
        raise InputError("Name an output folder with --out DIR, or use --dry-run to check the study without training.")
    rows = training.run(
        study,
        out=out,
        settings=settings,
        engine=engine,
        address=address,
        workers=workers,
        spread=spread,
        shard=shard,
        overwrite=overwrite,
        checkpoint_seconds=checkpoint_seconds,
        tensorboard=tensorboard,
    )
    _show_study(rows, out)
    runs = {row["run"]: row for row in rows}
    if failed := [row for row in runs.values() if row["status"] == "failed"]:
        raise DivergedError(f"{len(failed)} of {len(runs)} runs failed. {failed[0]['run']}: {failed[0]['error']}")


def _show_study(rows: Sequence[Record], out: Path) -> None:
    """Print each setting's means over the seeds, with their standard deviations."""
    if not rows:  # A shard may have none.
        return
    names = list(rows[0])
    keys = ["method", *names[names.index("seed") + 1 : names.index("accuracy")]]
    groups: dict[tuple[str, ...], list[Record]] = {}
    for row in rows:
        groups.setdefault(tuple("-" if row[key] is None else str(row[key]) for key in keys), []).append(row)
    filled = {name for row in rows for name, value in row.items() if value is not None}
    shown = {title: column for title, column in _STUDY_COLUMNS.items() if column[0] in filled}
    tuned = [name for name in names if name.startswith("tuned.")]
    table = [[*keys, *(["chosen by tuning"] if tuned else []), "runs", *shown]]
    for setting, repeats in groups.items():
        done = sum(row["status"] == "done" for row in repeats)
        count = str(done) if done == len(repeats) else f"{done} of {len(repeats)}"
        chosen = [_choices(repeats, tuned)] if tuned else []
        table.append([*setting, *chosen, count, *(_mean(repeats, *column) for column in shown.values())])
    print(columns(table, text_columns=len(keys) + bool(tuned)))
    print(f"\nResults: {StudyFolder(out).results}")
    display.show_report(StudyFolder(out).report)


def _choices(rows: Sequence[Record], names: Sequence[str]) -> str:
    """Return the values that tuning chose for each of these columns. Those of different seeds are joined by "/"."""
    chosen = {name: dict.fromkeys(str(row[name]) for row in rows if row.get(name) is not None) for name in names}
    return (
        " ".join(f"{name.removeprefix('tuned.')}={'/'.join(values)}" for name, values in chosen.items() if values)
        or "-"
    )


def _mean(rows: Sequence[Record], name: str, scale: int, digits: int) -> str:
    values = [row[name] * scale for row in rows if row.get(name) is not None]
    if not values:
        return "-"
    deviation = (
        f" +/- {statistics.stdev(values):.{digits}f}" if len(values) > 1 and not name.startswith("published") else ""
    )
    return f"{statistics.mean(values):.{digits}f}{deviation}"


def _show_plan(study: Study, shard: Shard | None) -> None:
    """Print the runs to standard output, one to a line, and the data and time that they need to standard error."""
    runs, progress = study.runs(), Progress(shown=True)
    Published.of(study)
    for warning in study.warnings(runs):
        progress.warn(warning)
    if shard and not (runs := [runs[place] for place in shard.places(runs)]):
        progress.say("This shard has no runs.")
        return
    runs = distinct(runs)
    tuning = [(each.name(run_name(run)), each.run) for run in runs for each in candidates_of(study, run)]
    print(*(f"tuning/{name}" for name, _ in tuning), *map(run_name, runs), sep="\n", flush=True)
    progress.say("\n".join(["", "Data:", *(f"  {line}" for line in data_needed(runs))]))
    progress.say(f"\n{estimate([*(run for _, run in tuning), *runs])}")
    if tuning:
        progress.say(f"Of those runs, {len(tuning):,} are for tuning.")
