"""The base classes of stages that take one exchange, or none."""

from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.core.stage import Exchange, Outcome, Stage, State, Visit
from fedgeom.methods.base import Task


class Survey(Stage):
    """A stage that asks every site one question, for example to pool class counts.

    A subclass sets `name` and `uploads`, and defines `site_step`. By default, the combined replies become the stage's
    record, which later stages find in the state under its name.

    Attributes:
        task (Task): The task that the stage was built with.
    """

    def __init__(self, task: Task) -> None:
        self.task = task

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        return Exchange(self.task.sites, self.question(state)) if number == 0 else None

    def question(self, state: State) -> Record:
        """Return the message that every site receives."""
        return {}

    def apply(self, state: State, number: int, replies: Record) -> Record:
        return replies


class Silent(Survey):
    """A stage that makes no exchange. Its handout travels with each site's next message."""

    length = 0

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.uploads = {}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        return None

    def site_step(self, visit: Visit) -> Outcome:
        return Outcome({})
