"""The two yardsticks, which train as FedAvg does and come from no paper.

`pooled` has all the data in one place, so the gap to it is what federating costs. `solo` leaves each site alone, so
the gap to it is what federating gains.
"""

from __future__ import annotations

from fedgeom.core.stage import Stage
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.alone import Alone
from fedgeom.methods.stages.rounds import Rounds


class Pooled(Method):
    """Trains one model on the rows of all sites together."""

    name = "pooled"
    summary = "Reference: centralised training on all sites' rows, with FedAvg's settings."
    needs = "all the data in one place"
    pools = True

    def cautions(self, task: Task) -> list[str]:
        return []  # Neither yardstick takes an average of several sites, so restarts make no difference.

    def passes(self, task: Task) -> float:
        return task.rounds * task.train.epochs

    def stages(self, task: Task) -> list[Stage]:
        return [Rounds(task)]


class Solo(Pooled):
    """Trains a model at each site, on that site's rows alone."""

    name = "solo"
    summary = "Reference: each site trains its own model, with no averaging."
    needs = ""
    pools = False

    def stages(self, task: Task) -> list[Stage]:
        return [Alone(task)]
