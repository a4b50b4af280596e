"""The stage that asks every site one question."""

from fedgeom.core.random import Key
from fedgeom.core.stage import Exchange, Stage, State
from fedgeom.methods.base import Task


class Survey(Stage):
    def __init__(self, task: Task) -> None:
        self.task = task

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        return Exchange(self.task.sites) if number == 0 else None
