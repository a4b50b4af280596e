"""A method of your own: generalised cross-entropy (Zhang and Sabuncu, 2018), with each site's update cut short.

fedgeom fit north/ south/ --method examples/own_method.py:Cautious --set method.cautious.q=0.5 --out run
"""

import torch
from pydantic import Field

from fedgeom.extend import Local, Method, Outcome, Rounds, Stage, Task, Visit, cross_entropy


class Cautious(Method):
    name = "cautious"
    summary = "A loss that gives up on unlikely labels, and a limit on how far one site can move the model."

    q: float = Field(0.7, gt=0, le=1, description="Near 0 the loss is cross-entropy. At 1 it is most tolerant.")
    reach: float = Field(5.0, gt=0, description="The greatest length of a site's update.")

    def stages(self, task: Task) -> list[Stage]:
        return [CautiousRounds(task, self)]


class CautiousRounds(Rounds):
    def __init__(self, task: Task, settings: Cautious) -> None:
        super().__init__(task)
        self.settings = settings

    def row_losses(self, logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        q = self.settings.q
        return (1 - torch.exp(-q * cross_entropy(logits, y))) / q

    def end(self, visit: Visit, trained: Local) -> Outcome:
        start = self.received(visit)
        update = {name: weight - start[name] for name, weight in self.parameters(trained.weights).items()}
        length = torch.stack([step.norm() for step in update.values()]).norm()
        kept = (self.settings.reach / length).clamp(max=1)
        shortened = {name: start[name] + kept * step for name, step in update.items()}
        return super().end(visit, Local(trained.weights | shortened, trained.rows, trained.carry))
