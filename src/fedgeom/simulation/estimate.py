"""What a study needs before it starts, for `run --dry-run`: its data, and roughly how long it will take here."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fedgeom.config.run import RunSettings
from fedgeom.core.random import Key
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Visit
from fedgeom.data.public import PUBLIC_SETS, prepared_files, whereabouts
from fedgeom.data.readers.inputs import Vectors
from fedgeom.data.synthetic.splits import IID, FromFile
from fedgeom.methods.base import Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.pipeline import read
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import torch
from fedgeom.utils.progress import Progress

_PRETRAINING_PASSES = 2.2
"""Stage I trains on two views, through a projector too."""
_USUAL_WIDTH = 512
_LEAST_SECONDS = 0.3
"""Timed visits are made longer until one takes this long, so that their fixed costs do not count."""


class _Size(NamedTuple):
    rows: int
    held_out: int
    classes: int
    sites: int
    width: int | None
    """None for images."""


def data_needed(runs: Sequence[RunSettings]) -> list[str]:
    """Return a line for each source and encoder that the runs need, saying whether it is at hand."""
    lines = []
    for run in runs:
        data = run.data
        if data.name is not None and (data.train is None or data.test is None):
            lines += whereabouts(data.name, data.folder, data.download)
        sources = [data.train, *(data.sites or {}).values(), data.test, data.validation]
        lines += [f"{at}: {'found' if at.exists() else 'missing'}" for at in sources if isinstance(at, Path)]
        if isinstance(run.split, FromFile):
            lines.append(f"{run.split.path}: {'found' if Path(run.split.path).exists() else 'missing'}")
        if run.encoder.name:
            lines.append(f"For images, the encoder {run.encoder.name}")
    return list(dict.fromkeys(lines))


def estimate(runs: Sequence[RunSettings]) -> str:
    """Return a sentence on the time that the runs will take.

    It comes from timing FedAvg on synthetic rows, and from each method's stated cost relative to FedAvg.
    """
    sizes: dict[str, _Size] = {}
    speeds: dict[str, tuple[float, float]] = {}
    pretrained: set[str] = set()
    seconds, devices, to_embed = [], set(), set()
    for run in runs:
        if (source := repr((run.data.described(), run.site_column))) not in sizes:
            try:
                sizes[source] = _size(run)
            except InputError as error:
                return f"Time: unknown until the data can be read. {error}"
        size = sizes[source]
        task = _task(run, size)
        if (kind := repr((task.shape, size.classes, run.model, run.train.batch_size, task.hardware))) not in speeds:
            speeds[kind] = _seconds_per_row(task)
        training, scoring = speeds[kind]
        rows = size.rows
        for add_on in run.recipe.add_ons:
            rows = add_on.rows_after(rows, task)
        passes = run.recipe.host.passes(task)
        stage_one = repr((source, run.split, run.seed, run.model, run.train, run.pixels))
        if not (run.pixels.reuse and stage_one in pretrained):
            passes += _PRETRAINING_PASSES * task.pretraining_rounds * task.train.fraction * task.train.epochs
        pretrained.add(stage_one)
        seconds.append(passes * rows * training + task.rounds * size.held_out * scoring)
        devices.add(task.hardware.device)
        if size.width is None and not task.from_pixels:
            to_embed.add(size)

    embedded = sum(size.rows + size.held_out for size in to_embed)
    return (
        f"Time on this machine ({', '.join(sorted(devices))}): roughly {_duration(sum(seconds))} for "
        f"{len(runs):,} run{'s' * (len(runs) > 1)}, and {_duration(max(seconds))} for the longest."
        + (f" Embedding {embedded:,} images or texts comes on top, once." if embedded else "")
    )


def _size(run: RunSettings) -> _Size:
    data = run.data
    if data.name is not None and data.train is None and not prepared_files(data.folder):
        known = PUBLIC_SETS[data.name]
        rows, tests = min(known.train, data.train_rows or known.train), min(known.test, data.test_rows or known.test)
        return _Size(rows, tests, known.classes, known.domains, width=None)
    data = data.model_copy(update={"name": data.name if prepared_files(data.folder) else None})
    sources, _ = read.read_sources(read.with_public_set(data, Progress(shown=False)), run.site_column)
    training, held_out = list(read.training(sources).values()), read.held_out(sources)
    return _Size(
        rows=sum(map(len, training)),
        held_out=sum(map(len, held_out.values())),
        classes=len({label for raw in training for label in raw.text["label"]}),
        sites=len(read.label_counts(sources)) - len(held_out),
        width=training[0].inputs.views[0].shape[1] if isinstance(training[0].inputs, Vectors) else None,
    )


def _task(run: RunSettings, size: _Size) -> Task:
    side = run.image_size
    shape = (side, side, 3) if side else (size.width or _USUAL_WIDTH,)
    counts = (run.split.sites if isinstance(run.split, IID) else size.sites, size.classes)
    sites, classes = (tuple(map(str, range(count))) for count in counts)
    return Task(sites, classes, shape, run.model.without_weights(), run.train, pixels=run.pixels)


def _seconds_per_row(task: Task) -> tuple[float, float]:
    """Return the seconds that one row takes in training, and in scoring."""
    task = replace(task, train=task.train.model_copy(update={"epochs": 1, "restart": True}))
    stage, network, key = Rounds(task), task.network, Key("estimate")
    weights = network.initial_weights(key)
    if task.from_pixels:
        weights |= {"input.shift": torch.zeros(3), "input.scale": torch.full((3,), 255.0)}

    def inputs(rows: int) -> torch.Tensor:
        one = key.uniform(1, 1, *task.shape).abs()
        return ((255 * one).byte() if task.from_pixels else one).repeat_interleave(rows, 0).to(task.hardware.device)

    def visit(rows: int) -> None:
        labels = torch.zeros(rows, dtype=torch.int64)
        stage.site_step(Visit(Samples(inputs(rows), labels, labels), {"weights": weights}, {}, {}, key))

    def scoring(rows: int) -> None:
        network.classify(weights, network.scan(weights, inputs(rows)))

    return _timed(visit, min(task.train.batch_size, 1024)), _timed(scoring, 16)


def _timed(work: Callable[[int], None], rows: int) -> float:
    work(rows)  # The first call also loads code and chooses kernels.
    while True:
        began = time.perf_counter()
        work(rows)
        if (taken := time.perf_counter() - began) >= _LEAST_SECONDS or rows >= 2**14:
            return taken / rows
        rows *= 4


def _duration(seconds: float) -> str:
    units = (("day", 86_400), ("hour", 3_600), ("minute", 60))
    unit, length = next(((unit, length) for unit, length in units if seconds >= 2 * length), ("second", 1))
    count = float(f"{math.ceil(seconds / length):.2g}")
    return f"{count:,.0f} {unit}{'s' * (count != 1)}"
