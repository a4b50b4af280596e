"""The stage that adds up the sites' sizes. SCAFFOLD and FedDyn need it to weigh the sites outside a cohort."""

from __future__ import annotations

from fedgeom.core.stage import Outcome, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.stages.rounds import size_of
from fedgeom.methods.stages.survey import Survey


class Census(Survey):
    """Asks every site for its weight in the average, and records the sum as `total`."""

    name = "census"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.uploads = {"total": Upload("sum", "the site's weight in the average, once")}

    def site_step(self, visit: Visit) -> Outcome:
        return Outcome({"total": size_of(visit, self.task)})
