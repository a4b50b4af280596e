"""The first stage from pixels: each colour's mean and deviation, and the network's starting weights."""

from __future__ import annotations

from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Outcome, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.stages.scaling import Scaling, deviations, varying
from fedgeom.methods.stages.survey import Survey
from fedgeom.models.architectures import ImageArchitecture
from fedgeom.models.network import class_shares
from fedgeom.utils.lazy import torch


class PixelScaling(Survey):
    """Pools the sites' histograms of levels and labels, and hands out the tensors that no round carries."""

    name = Scaling.name

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.uploads = {
            "labels": Upload("sum", "number of rows with each label"),
            "levels": Upload("sum", "number of pixels at each level of each colour"),
        }

    def start(self, state: State, key: Key) -> Record:
        return {"weights": self.task.network.initial_weights(key)}

    def site_step(self, visit: Visit) -> Outcome:
        levels = [colour.flatten().bincount(minlength=256) for colour in visit.samples.x.unbind(-1)]
        labels = visit.samples.y.bincount(minlength=len(self.task.classes))
        return Outcome({"labels": labels, "levels": torch.stack(levels)})

    def apply(self, state: State, number: int, replies: Record) -> Record:
        shares, levels = replies["levels"].double() / replies["levels"][0].sum(), torch.arange(256).double()
        mean = shares @ levels
        deviation = deviations(varying(shares @ levels.square() - mean.square(), mean))
        if isinstance(self.task.model, ImageArchitecture) and (expected := self.task.model.normalisation()):
            mean, deviation = 255 * torch.tensor(expected)
        inputs = {"input.shift": mean.float(), "input.scale": deviation.float()}
        return {"weights": state[self.name]["weights"] | inputs, "labels": replies["labels"]}

    def model(self, state: State) -> Tensors:
        return state[self.name]["weights"] | class_shares(state[self.name]["labels"])

    def handout(self, state: State, site: str) -> Record:
        """Return the frozen tensors, and the starting values of the personal ones."""
        network, weights = self.task.network, state[self.name]["weights"]
        return {"unshared": network.having("frozen", weights) | network.having("local", weights)}

    def fixed_weights_in(self, handout: Record) -> Tensors:
        return handout["unshared"]

    def label_counts_in(self, record: Record) -> torch.Tensor | None:
        return record.get("labels")

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        """Move the site's images to the device, once and as bytes."""
        return replace(samples, x=samples.x.to(self.task.hardware.device))
