"""The first three exchanges of a private run: the mean, the whitening, and a first head from the class means.

Below, u is an embedding scaled to length 1, and z is the whitened row with a constant last entry for the bias.
"""

from __future__ import annotations

import math
from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Outcome, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.private_fedjoint.mechanism import Mechanism
from fedgeom.methods.stages.survey import Survey
from fedgeom.models.sphere_head import MATRIX, MEAN, to_sphere
from fedgeom.stats.gaussian_dp import clip
from fedgeom.utils.lazy import torch

BIAS = 0.15
"""The constant last entry of z."""
RADIUS = math.sqrt(1 - BIAS**2)
"""The length of the rest of z, which gives z the length 1."""
PSEUDO_COUNT = 0.5
"""Added to a noisy count once it is cut off at zero, so that its logarithm is finite."""
_RIDGE = 10
"""Added to every eigenvalue before whitening, in units of the mean eigenvalue."""
_FIRST_NOISE_RATE = 0.3
_LEAST_SQUARED_LENGTH = 0.001
_TINY = 1e-12


def bounded_inputs(visit: Visit) -> torch.Tensor:
    """Return the rows z, shaped (rows, width + 1). They are clipped here, in case a handout was withheld or forged."""
    return clip(visit.samples.x.double(), 1)


class _PrivateSurvey(Survey):
    def __init__(self, task: Task, mechanism: Mechanism) -> None:
        super().__init__(task)
        self.mechanism = mechanism


class PrivateMean(_PrivateSurvey):
    """Finds the number of rows and the mean of u."""

    name = "private mean"

    def __init__(self, task: Task, mechanism: Mechanism) -> None:
        super().__init__(task, mechanism)
        self.uploads = {
            "rows": Upload("sum", "number of rows, with noise"),
            "mean": Upload("sum", "sum of the embeddings, each scaled to length 1, with noise"),
        }

    def site_step(self, visit: Visit) -> Outcome:
        exact = {"rows": torch.tensor(len(visit.samples)), "mean": clip(visit.samples.x.double(), _TINY).sum(0)}
        return Outcome({name: self.mechanism.release(name, value) for name, value in exact.items()})

    def apply(self, state: State, number: int, replies: Record) -> Record:
        rows = max(float(replies["rows"]), len(self.task.classes))
        return {"rows": rows, "mean": replies["mean"] / rows}


class PrivateWhitening(_PrivateSurvey):
    """Finds the matrix that whitens u, and from then on replaces each site's rows by z."""

    name = "private whitening"

    def __init__(self, task: Task, mechanism: Mechanism) -> None:
        super().__init__(task, mechanism)
        self.uploads = {"moments": Upload("sum", "sum of the centred unit embeddings' outer products, with noise")}

    def question(self, state: State) -> Record:
        return {"mean": state[PrivateMean.name]["mean"]}

    def site_step(self, visit: Visit) -> Outcome:
        centred = clip(clip(visit.samples.x.double(), _TINY) - visit.message["mean"], _TINY)
        return Outcome({"moments": self.mechanism.release("moments", centred.T @ centred)})

    def apply(self, state: State, number: int, replies: Record) -> Record:
        first, moments = state[PrivateMean.name], replies["moments"]
        variances, axes = torch.linalg.eigh((moments + moments.T) / (2 * first["rows"]))
        variances = variances.clamp(min=0)
        damped = variances + _RIDGE / len(variances)
        whitened = variances / damped
        # The largest variance of z in any direction bounds the curvature of the loss, and so sets the step size.
        curvature = max(float(whitened.max() / whitened.sum().clamp(min=_TINY)), BIAS**2)
        return {"whitening": {MEAN: first["mean"], MATRIX: axes / damped.sqrt()}, "curvature": curvature}

    def model(self, state: State) -> Tensors:
        unscaled = {"input.shift": torch.zeros(self.task.shape), "input.scale": torch.ones(self.task.shape)}
        return unscaled | {name: tensor.float() for name, tensor in state[self.name]["whitening"].items()}

    def handout(self, state: State, site: str) -> Record:
        return state[self.name]["whitening"]

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        z = torch.nn.functional.pad(RADIUS * to_sphere(handout, samples.x.double()), (0, 1), value=BIAS)
        return replace(samples, x=z, second_view=None)


class PrivateStart(_PrivateSurvey):
    """Makes the nearest-class-mean head that descent starts from, and measures how much the sites' labels differ."""

    name = "private start"

    def __init__(self, task: Task, mechanism: Mechanism) -> None:
        super().__init__(task, mechanism)
        self.uploads = {
            "class_sums": Upload("sum", "sum of the whitened embeddings with each label, with noise"),
            "labels": Upload("sum", "number of rows with each label, with noise"),
            "label_entropy": Upload("sum", "entropy of those noisy numbers, times their total"),
            **confusion_uploads(),
        }

    def site_step(self, visit: Visit) -> Outcome:
        one_hot = torch.nn.functional.one_hot(visit.samples.y, len(self.task.classes)).double()
        class_sums = self.mechanism.release("class_sums", one_hot.T @ bounded_inputs(visit))
        labels = self.mechanism.release("labels", one_hot.sum(0)).clamp(min=0) + PSEUDO_COUNT
        independent = labels.outer(labels) / labels.sum()
        confusion = (1 - _FIRST_NOISE_RATE) * labels.diag() + _FIRST_NOISE_RATE * independent
        reply = {"class_sums": class_sums, "labels": labels, "label_entropy": labels.sum() * _entropy(labels)}
        return Outcome(reply | confusion_reply(confusion), {"confusion": confusion})

    def apply(self, state: State, number: int, replies: Record) -> Record:
        labels, classes = replies["labels"], len(self.task.classes)
        shares, means = labels / labels.sum(), replies["class_sums"][:, :-1] / labels[:, None]
        means = means - shares @ means
        noise = means.shape[1] * (self.mechanism.total_deviation("class_sums") / labels).square()
        squared_lengths = (means.square().sum(1) - noise).clamp(min=_LEAST_SQUARED_LENGTH)
        head = torch.column_stack([means, -squared_lengths / (2 * BIAS)])
        head = head * math.log(classes) / (shares @ squared_lengths)
        information = max(float(_entropy(labels) - replies["label_entropy"] / labels.sum()), 0)
        pooled = {name: replies[name] for name in confusion_uploads()}
        return {"head": head - head.mean(0), "site_information": information, **pooled}


def confusion_uploads() -> dict[str, Upload]:
    """Return the declarations of the fields of `confusion_reply`."""
    return {
        "confusion": Upload("sum", "estimated number of rows of each class with each label, with noise"),
        "class_rows": Upload("sum", "estimated number of rows of each class, from those noisy numbers"),
    }


def confusion_reply(confusion: torch.Tensor) -> Tensors:
    """Return a site's noisy confusion counts, shaped (label, class), and the rows of each class that they imply."""
    return {"confusion": confusion, "class_rows": confusion.clamp(min=0).sum(0) + PSEUDO_COUNT}


def _entropy(counts: torch.Tensor) -> torch.Tensor:
    return torch.special.entr(counts / counts.sum()).sum()
