"""The stage that puts every site's inputs on one scale, so that one learning rate suits any encoder.

`Recipe` puts it before every method that trains on embeddings or features, unless the method scales them itself.
"""

from __future__ import annotations

from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Outcome, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.stages.survey import Survey
from fedgeom.models.network import class_shares, rescale
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import torch

_MEAN_LENGTH = 10  # About that of CLIP's embeddings, for which GGEUR's settings were chosen.


class Scaling(Survey):
    """Pools the mean and variance of the inputs, and shifts and scales them for all later stages."""

    name = "scaling"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.uploads = {
            "labels": Upload("sum", "number of rows with each label"),
            "sums": Upload("sum", "sum of the inputs, of their squares and of their lengths"),
        }

    def site_step(self, visit: Visit) -> Outcome:
        x = visit.samples.x.double()
        sums = {"x": x.sum(0), "square": x.square().sum(0), "length": x.norm(dim=1).sum()}
        return Outcome({"labels": visit.samples.y.bincount(minlength=len(self.task.classes)), "sums": sums})

    def apply(self, state: State, number: int, replies: Record) -> Record:
        means = {name: total / replies["labels"].sum() for name, total in replies["sums"].items()}
        mean = means["x"]
        variance = varying(means["square"] - mean.square(), mean)
        zero, one = torch.zeros_like(mean), torch.ones_like(mean)
        shift, scale = {
            "standard": (mean, one * variance.mean().sqrt()),
            "per-feature": (mean, deviations(variance)),
            "length": (zero, one * means["length"] / _MEAN_LENGTH),
            "none": (zero, one),
        }[self.task.scaling]
        inputs = {"input.shift": shift.float(), "input.scale": scale.float()}
        return {"inputs": inputs, "centre": ((mean - shift) / scale).float(), "labels": replies["labels"]}

    def model(self, state: State) -> Tensors:
        return state[self.name]["inputs"] | class_shares(state[self.name]["labels"])

    def handout(self, state: State, site: str) -> Record:
        return {name: state[self.name][name] for name in ("inputs", "centre")}

    def label_counts_in(self, record: Record) -> torch.Tensor | None:
        return record.get("labels")

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        second = None if samples.second_view is None else rescale(handout["inputs"], samples.second_view)
        return replace(samples, x=rescale(handout["inputs"], samples.x), second_view=second)


def varying(variance: torch.Tensor, mean: torch.Tensor) -> torch.Tensor:
    """Return the variances with rounding error set to 0, or raise an `InputError` if no feature varies."""
    variance = torch.where(variance > 1e-13 * mean.square(), variance, 0)
    if not variance.any():
        raise InputError("Every row has the same values, so there is nothing to learn. Check the data.")
    return variance


def deviations(variance: torch.Tensor) -> torch.Tensor:
    """Return the standard deviation by which to divide each feature, which is 1 for a constant feature."""
    return torch.where(variance > 0, variance.sqrt(), 1)
