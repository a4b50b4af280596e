"""The stage that fills the gaps in a table. `Recipe` puts it first if the training data has gaps or categories."""

from __future__ import annotations

from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Outcome, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.stages.survey import Survey
from fedgeom.models.network import FILL
from fedgeom.utils.lazy import torch


class Imputation(Survey):
    """Pools the mean of each input over the rows that have it, and replaces every NaN by that mean from then on."""

    name = "imputation"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.uploads = {
            "counts": Upload("sum", "number of rows that have a value in each column of a table"),
            "sums": Upload("sum", "sum of those values, or the number of rows in each category"),
        }

    def site_step(self, visit: Visit) -> Outcome:
        x = visit.samples.x
        return Outcome({"counts": (~x.isnan()).sum(0), "sums": x.nansum(0, dtype=torch.float64)})

    def fewest_rows(self, visit: Visit) -> int:
        counts = (~visit.samples.x.isnan()).sum(0)
        return min(counts[counts > 0].tolist(), default=len(visit.samples))

    def apply(self, state: State, number: int, replies: Record) -> Record:
        return {FILL: (replies["sums"] / replies["counts"].clamp(min=1)).float()}

    def model(self, state: State) -> Tensors:
        return state[self.name]

    def handout(self, state: State, site: str) -> Record:
        return state[self.name]

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        return replace(samples, x=torch.where(samples.x.isnan(), handout[FILL], samples.x))
