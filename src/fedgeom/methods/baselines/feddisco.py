"""FedDisco (Ye et al., "FedDisco: Federated Learning with Discrepancy-Aware Collaboration", ICML 2023).

Each site reports once how far its labels are from a uniform distribution. In the average, a site's weight rises with
its size and falls with that discrepancy.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pydantic import Field

from fedgeom.core.record import Record
from fedgeom.core.stage import Outcome, Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds, size_of
from fedgeom.methods.stages.survey import Survey
from fedgeom.train.learner import Local
from fedgeom.utils.lazy import np, torch
from fedgeom.utils.settings import NonNegative


class FedDisco(Method):
    """The settings of FedDisco, and its stages."""

    name = "feddisco"
    summary = "Weighs each site by its size, less the skew of its labels."
    paper = "Ye et al., ICML 2023"
    basis = "official code"

    a: NonNegative = Field(0.5, description="How strongly a site's label skew lowers its weight in the average.")
    b: NonNegative = Field(0.1, description="A constant added to every site's weight in the average.")

    def cautions(self, task: Task) -> list[str]:
        return super().cautions(task) + ["with one site in a round it is FedAvg."] * (task.cohort_size == 1)

    def stages(self, task: Task) -> list[Stage]:
        return [Discrepancies(task), DiscountedRounds(task, self)]


class Discrepancies(Survey):
    """Asks each site for its size, and for the KL divergence of its labels from a uniform distribution."""

    name = "discrepancies"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.uploads = {"sites": Upload("each", "its size, and the divergence of its labels from even, once")}

    def site_step(self, visit: Visit) -> Outcome:
        classes = len(self.task.classes)
        shares = visit.samples.y.bincount(minlength=classes).double() / len(visit.samples)
        skew = max(0.0, float(torch.xlogy(shares, classes * shares).sum()))
        return Outcome({"sites": {"size": size_of(visit, self.task), "skew": skew}})


class DiscountedRounds(Rounds):
    """Rounds in which each site is told its weight, so that the replies can still be summed."""

    def __init__(self, task: Task, settings: FedDisco) -> None:
        super().__init__(task)
        self.settings = settings

    def private(self, state: State, cohort: Sequence[str]) -> Mapping[str, Record]:
        known = state[Discrepancies.name]["sites"]
        sizes, skews = (np.array([known[site][name] for site in cohort]) for name in ("size", "skew"))
        plain = sizes / sizes.sum()
        shares = (plain - self.settings.a * skews / max(skews.sum(), 1e-12) + self.settings.b).clip(min=0)
        shares = shares / shares.sum() if shares.any() else plain
        return {site: {"share": share} for site, share in zip(cohort, shares.tolist(), strict=True)}

    def share(self, visit: Visit, trained: Local) -> float:
        return visit.message["share"]
