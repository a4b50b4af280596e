"""A stage between runs of rounds, in which every site scores its own rows with the model so far."""

from __future__ import annotations

from fedgeom.core.record import Record
from fedgeom.core.stage import State, Visit
from fedgeom.methods.stages.rounds import latest_weights, whole_model
from fedgeom.methods.stages.survey import Survey
from fedgeom.utils.lazy import torch


class Scoring(Survey):
    def question(self, state: State) -> Record:
        return {"weights": self.task.network.having("averaged", latest_weights(state))}

    def scores(self, visit: Visit) -> torch.Tensor:
        return self.task.network.scores(whole_model(visit, visit.message["weights"]), visit.samples.x)
