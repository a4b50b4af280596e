"""Rounds in which no weights leave the sites. The yardstick `solo` and the original FedProto use them."""

from __future__ import annotations

from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.core.stage import Exchange, Outcome, State, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.learner import Local
from fedgeom.utils.errors import InputError


class Alone(Rounds):
    """Rounds in which every site trains a model of its own."""

    _local_policies = ("averaged", "local")

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.uploads = {name: upload for name, upload in self.uploads.items() if name != "weights"}
        if task.pretraining_rounds:
            raise InputError("This method shares no weights, so it cannot start from Stage I. Remove pixels.pretrain.")

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        """Put every site in the cohort, because one that never trained would have no model."""
        exchange = super().plan(state, number, key)
        return exchange and replace(exchange, cohort=self.task.sites)

    def broadcast(self, state: State, number: int) -> Record:
        return {name: value for name, value in super().broadcast(state, number).items() if name != "weights"}

    def end(self, visit: Visit, trained: Local) -> Outcome:
        reply, memory = super().end(visit, trained)
        return Outcome({name: value for name, value in reply.items() if name != "weights"}, memory)
