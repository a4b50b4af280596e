"""The base of the stages between two runs of rounds in which sites examine their rows with the model so far."""

from __future__ import annotations

from fedgeom.core.record import Record
from fedgeom.core.stage import State, Visit
from fedgeom.methods.stages.rounds import latest_weights, whole_model
from fedgeom.methods.stages.survey import Survey
from fedgeom.utils.lazy import torch


class Scoring(Survey):
    """Sends the latest shared weights to every site. A subclass's `site_step` calls `scores`."""

    def question(self, state: State) -> Record:
        return {"weights": self.task.network.having("averaged", latest_weights(state))}

    def scores(self, visit: Visit) -> torch.Tensor:
        """Return the logits of the site's rows under the weights that were sent, shaped (row, class)."""
        return self.task.network.scores(whole_model(visit, visit.message["weights"]), visit.samples.x)
