"""Local training from pixels: to the device, through the loop, and back. `Rounds` calls it for one site or several."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.train.batches import image_steps
from fedgeom.train.hardware import Hardware
from fedgeom.train.learner import Learner, Local
from fedgeom.train.loop import Loop, PlainStepper, train
from fedgeom.train.settings import PixelSettings, TrainSettings
from fedgeom.train.views import View
from fedgeom.utils.lazy import torch


class SiteJob(NamedTuple):
    """What one site is to train on in one visit."""

    start: Local
    batches: Tensors
    key: Key


@dataclass(frozen=True)
class ImageTrainer:
    """Trains sites on random views of their images."""

    learner: Learner
    settings: TrainSettings
    views: Mapping[str, View]
    pixels: PixelSettings
    hardware: Hardware

    def train(self, jobs: Sequence[SiteJob], weights_to: str) -> list[Local]:
        """Train the sites, and return their weights on the device `weights_to`, and their carry on the CPU."""
        with jobs[0].key.child("dropout").as_global_generator(self.hardware.device):
            results = self._side_by_side(jobs) if self.hardware.tuned else [*map(self._plain, jobs)]
        return [
            Local(
                _copied(result.weights, weights_to),
                job.start.rows | _copied({name: result.rows[name] for name in self.learner.rewritten}, "cpu"),
                _copied(result.carry, "cpu"),
                result.log,
            )
            for job, result in zip(jobs, results, strict=True)
        ]

    def _plain(self, job: SiteJob) -> Local:
        weights, rows, carry = map(self._placed, (job.start.weights, job.start.rows, job.start.carry))
        stepper = PlainStepper(self.learner, self.settings, weights, carry)
        return train(self.learner, stepper, rows, self._steps(job, rows["x"]))

    def _side_by_side(self, jobs: Sequence[SiteJob]) -> list[Local]:
        """Give each site a stream. The longest site sets the round's time, so its stream has the highest priority."""
        from fedgeom.train.graphs import parallel_streams
        from fedgeom.train.tuned import tuned_stepper

        order = sorted(range(len(jobs)), key=lambda site: -len(jobs[site].batches["numbers"]))
        loops, steps = [], []
        for rank, job in enumerate(jobs[site] for site in order):
            rows = self._placed(job.start.rows)
            stepper = tuned_stepper(self.learner, self.settings, job.start, self.hardware, rank)
            loops.append(Loop(self.learner, stepper, rows))
            steps.append(self._steps(job, rows["x"]))
        with parallel_streams(self.hardware.device, len(jobs)) as streams:
            for rank in interleaved([len(jobs[site].batches["numbers"]) for site in order]):
                with streams[rank]:
                    if step := next(steps[rank], None):  # There is none for a batch of one image.
                        loops[rank].step(step)
        return [loops[order.index(site)].result() for site in range(len(jobs))]

    def _steps(self, job: SiteJob, images: torch.Tensor) -> Iterator[Tensors]:
        return image_steps(job.batches, images, self.views, self.pixels, job.key.child("views"))

    def _placed(self, tensors: Record) -> Record:
        return map_leaves(lambda tensor: tensor.to(self.hardware.device), tensors)


def interleaved(lengths: Sequence[int]) -> list[int]:
    """Return each index as often as its length says, spread evenly so that all finish together."""
    turns = [((step + 1) / length, index) for index, length in enumerate(lengths) for step in range(length)]
    return [index for _, index in sorted(turns)]


def _copied(tensors: Record, device: str) -> Record:
    return map_leaves(lambda tensor: tensor.to(device, memory_format=torch.contiguous_format, copy=True), tensors)
