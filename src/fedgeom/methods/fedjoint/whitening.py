"""fedjoint's first exchange, which makes features on which one penalty suits any data, and sums to start from."""

from __future__ import annotations

from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Outcome, State, Upload, Visit
from fedgeom.methods.base import WIDE, Task
from fedgeom.methods.fedjoint.folds import FOLDS, fewest_in_a_fold, folds_of
from fedgeom.methods.stages.scaling import deviations, varying
from fedgeom.methods.stages.survey import Survey
from fedgeom.models.network import rescale
from fedgeom.stats.constants import FEDJOINT
from fedgeom.utils.lazy import torch

_BLOCK_ROWS = 8192


class Whitening(Survey):
    """Pools the inputs' mean and covariance, and shows later stages centred, uncorrelated features z.

    The mean of ‖z‖² is 1, and a constant is appended in place of a bias. The stage's record holds `inputs` and
    `transform`, which map x to z; `mean_squares`, the pooled mean of each z²; `class_sums`, the sums of z by label
    without each fold in turn, shaped (fold, class, feature); and the label counts.

    A table with more than `WIDE` inputs is only standardised. Its covariance and its transform's matrix are then
    diagonal, and are held as vectors.
    """

    name = "whitening"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.uploads = {
            "labels": Upload("sum", "number of rows with each label"),
            "real_labels": Upload("sum", "the same, without rows that an add-on made up"),
            "moments": Upload("sum", "sum of the inputs and of their outer products"),
            "class_sums": Upload("sum", "sum of the inputs with each label, without each fold in turn"),
        }

    def site_step(self, visit: Visit) -> Outcome:
        classes, width = len(self.task.classes), visit.samples.x.shape[1]
        y = {"labels": visit.samples.y, "real_labels": visit.samples.y[: visit.samples.real]}
        counts = {name: labels.bincount(minlength=classes) for name, labels in y.items()}
        cells = folds_of(visit.samples) * classes + visit.samples.y
        is_diagonal = self.task.mixed_units and width > WIDE
        second = torch.zeros(width if is_diagonal else (width, width), dtype=torch.float64)
        sums = torch.zeros(FOLDS * classes, width + 1).double()
        for block, block_cells in zip(visit.samples.x.split(_BLOCK_ROWS), cells.split(_BLOCK_ROWS), strict=True):
            x = block.double()
            second = second.add_(x.square().sum(0)) if is_diagonal else second.addmm_(x.T, x)
            sums.index_add_(0, block_cells, torch.nn.functional.pad(x, (0, 1), value=1))
        by_fold = sums.unflatten(0, (FOLDS, classes))
        moments = {"first": sums[:, :-1].sum(0), "second": second}
        return Outcome({**counts, "moments": moments, "class_sums": by_fold.sum(0) - by_fold})

    def fewest_rows(self, visit: Visit) -> int:
        return fewest_in_a_fold(visit.samples)

    def apply(self, state: State, number: int, replies: Record) -> Record:
        rows = replies["labels"].sum()
        mean = replies["moments"]["first"] / rows
        second = replies["moments"]["second"] / rows
        variance = varying((second if second.ndim == 1 else second.diag()) - mean.square(), mean)
        per_feature = self.task.scaling == "per-feature"
        scale = deviations(variance if per_feature else variance.mean().expand_as(mean))

        if second.ndim == 1:
            strengths, directions = variance / scale.square(), torch.ones_like(mean)
        else:
            strengths, directions = torch.linalg.eigh((second - mean.outer(mean)) / scale.outer(scale))
        strengths = strengths.clamp(min=0)
        gains = 1 / (strengths + FEDJOINT.shrinkage * strengths.mean())
        gains /= (gains * strengths).sum()  # So that the mean of ‖z‖² is 1.
        constant, matrix = 3 / len(mean) ** 0.5, directions * gains.sqrt()
        sums, counts = replies["class_sums"].split([len(mean), 1], -1)
        class_sums = torch.cat([_times((sums - counts * mean) / scale, matrix), counts * constant], -1)
        return {
            "inputs": {"input.shift": mean.float(), "input.scale": scale.float()},
            "transform": {"matrix": matrix.float(), "constant": constant},
            "mean_squares": torch.cat([gains * strengths, torch.tensor([constant**2])]).float(),
            "class_sums": class_sums.float(),
            "labels": replies["labels"],
            "real_labels": replies["real_labels"],
        }

    def label_counts_in(self, record: Record) -> torch.Tensor | None:
        return record.get("real_labels")

    def model(self, state: State) -> Tensors:
        return {} if self.task.from_pixels else state[self.name]["inputs"]

    def handout(self, state: State, site: str) -> Record:
        return {name: state[self.name][name] for name in ("inputs", "transform")}

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        x, transform = rescale(handout["inputs"], samples.x), handout["transform"]
        z = torch.nn.functional.pad(_times(x, transform["matrix"]), (0, 1), value=transform["constant"])
        return replace(samples, x=z, second_view=None, replaced=samples.inputs if self.task.from_pixels else x)


def as_linear_layer(weights: torch.Tensor, offsets: torch.Tensor, state: State, task: Task) -> Tensors:
    """Return a head on the whitened features as a layer on the rescaled inputs, or on a network's features.

    `weights` is shaped (class, feature), and `offsets` is added to the logits.
    """
    inputs, transform = (state[Whitening.name][name] for name in ("inputs", "transform"))
    weight = _times(weights[:, :-1], transform["matrix"].t())
    bias = weights[:, -1] * transform["constant"] + offsets
    if task.from_pixels:
        weight = weight / inputs["input.scale"]
        bias = bias - weight @ inputs["input.shift"]
    return {"classifier.weight": weight, "classifier.bias": bias}


def _times(x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    """Return the product with a matrix, or with a diagonal one that is held as a vector."""
    return x * matrix if matrix.ndim == 1 else x @ matrix
