"""What federating costs, and what it gains: FedAvg's training on all the data, and on each site's alone."""

from __future__ import annotations

from fedgeom.core.stage import Stage
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.alone import Alone
from fedgeom.methods.stages.rounds import Rounds


class Pooled(Method):
    name = "pooled"
    summary = "Yardstick: FedAvg's training, with every site's rows in one place."
    needs = "all the data in one place"
    pools = True

    def cautions(self, task: Task) -> list[str]:
        return []  # Neither yardstick takes an average of several sites, so restarts make no difference.

    def passes(self, task: Task) -> float:
        return task.rounds * task.train.epochs

    def stages(self, task: Task) -> list[Stage]:
        return [Rounds(task)]


class Solo(Pooled):
    name = "solo"
    summary = "Yardstick: each site trains a model of its own."
    needs = ""
    pools = False

    def stages(self, task: Task) -> list[Stage]:
        return [Alone(task)]
