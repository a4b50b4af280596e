"""The one loop over stages and exchanges, which is the coordinator's side of every run.

The runner owns checkpoints, evaluation after each round, and the count of traffic. `pipeline/train.py` starts it.
"""

import operator
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fedgeom.core.aggregation import PLAIN, Aggregation
from fedgeom.core.checkpoint import COSTS, Checkpoint, Ledger
from fedgeom.core.engine import Engine, Request
from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, is_finite, map_leaves, on_cpu, seal, size_in_bytes
from fedgeom.core.site import handout_name
from fedgeom.core.stage import Exchange, Stage, StageRecords, State, model_of
from fedgeom.utils.errors import DivergedError


class Observer:
    """Watches a run from outside. Nothing that it returns reaches a stage. As it stands, it does nothing."""

    def score(self, model: Tensors) -> Record:
        """Evaluate the model after a round, and return the entries for that round's line in the ledger."""
        return {}

    def advanced(self, ledger: Ledger) -> None:
        """Take note that an exchange or a stage has ended."""

    def saved(self, ledger: Ledger) -> None:
        """Take note that a checkpoint has been committed."""


class ResultCache(Protocol):
    """Keeps the results of reusable stages from one run for another."""

    def find(self, stage: Stage) -> Record | None:
        """Return the stage's final `record`, `costs` and `rounds` if an earlier run left them, and otherwise None."""

    def keep(self, stage: Stage, result: Record) -> None:
        """Store the finished stage's `record`, `costs` and `rounds`, if it is reusable."""


@dataclass(frozen=True)
class Runner:
    """Runs stages in order on an engine's sites, starting from wherever the checkpoint stands."""

    stages: Sequence[Stage]
    sites: Sequence[str]
    seed: int
    engine: Engine
    checkpoint: Checkpoint
    observer: Observer
    save_every: float
    """Seconds between checkpoints. A simulated exchange is often quicker than saving it."""
    cache: ResultCache | None = None
    aggregation: Aggregation = PLAIN
    """It must be the counterpart of the one with which the engine's sites encode their replies."""

    @property
    def state(self) -> State:
        """The records of the stages that have begun."""
        return StageRecords(self.stages, self.checkpoint.state)

    def run(self) -> State:
        """Carry on to the end of the last stage, and return the final state.

        Raises:
            DivergedError: If a reply or a record holds a number that is not finite.
        """
        ledger = self.checkpoint.ledger
        saved = time.monotonic()
        while ledger.stage < len(self.stages):
            began = time.monotonic()
            self._advance(self.stages[ledger.stage])
            ledger.seconds += time.monotonic() - began
            if time.monotonic() - saved >= self.save_every:
                self.checkpoint.commit(self.engine)
                self.observer.saved(ledger)
                saved = time.monotonic()
            self.observer.advanced(ledger)
        return self.state

    def _advance(self, stage: Stage) -> None:
        """Make the stage's next exchange, or move on to the next stage if it has none."""
        ledger = self.checkpoint.ledger
        key = Key(self.seed, stage.name)
        if stage.name not in ledger.coordinator:
            ledger.by_site = ledger.by_site or {site: dict.fromkeys(COSTS, 0) for site in self.sites}
            ledger.costs_before = ledger.costs()
            if self._take_from_cache(stage):
                return
            self.checkpoint.update(stage.name, stage.start(self.state, key.child("start")))
        state = self.state
        exchange = stage.plan(state, ledger.number, key.child(ledger.number))
        if exchange is None:
            if stage.keeps_on_device:
                self.checkpoint.update(stage.name, on_cpu(state[stage.name]))
            if self.cache:
                costs = map_leaves(operator.sub, ledger.costs(), ledger.costs_before)
                rounds = [line for line in ledger.rounds if line["stage"] == stage.name]
                self.cache.keep(stage, {"record": state[stage.name], "costs": costs, "rounds": rounds})
            self._finish(stage)
            return

        record = stage.apply(state, ledger.number, self._collect(stage, exchange, state))
        if not is_finite(record):
            raise _diverged(stage, exchange, f"in the coordinator's update from {', '.join(exchange.cohort)}")
        ledger.number += 1
        ledger.exchanges += 1
        self.checkpoint.update(stage.name, record)
        if exchange.round is not None:
            scores = self.observer.score(model_of(self.stages, self.state)) if exchange.scored else {}
            loss = {} if self.engine.training_loss is None else {"loss": self.engine.training_loss}
            traffic = {"bytes_up": ledger.bytes_up, "bytes_down": ledger.bytes_down}
            ledger.rounds.append({"stage": stage.name, "round": exchange.round, **traffic, **loss, **scores})

    def _take_from_cache(self, stage: Stage) -> bool:
        """Finish the stage with a cached result if there is one, and return whether there was.

        The run is charged what the stage first cost, so that methods still compare fairly.
        """
        if not (self.cache and (result := self.cache.find(stage))):
            return False
        self.checkpoint.update(stage.name, result["record"])
        self.checkpoint.ledger.charge(result["costs"])
        self.checkpoint.ledger.rounds += result.get("rounds", [])  # Older entries have none.
        self._finish(stage)
        return True

    def _finish(self, stage: Stage) -> None:
        """Move on to the next stage. Handouts are counted now, since every site gets its own before the run ends."""
        ledger, state = self.checkpoint.ledger, self.state
        for site in self.sites:
            ledger.charge_site(site, bytes_down=size_in_bytes(stage.handout(state, site) or {}))
        ledger.stage, ledger.number = ledger.stage + 1, 0

    def _collect(self, stage: Stage, exchange: Exchange, state: State) -> Record:
        """Send the exchange's requests, count their costs, and return the combined replies."""
        ledger, requests = self.checkpoint.ledger, self._requests(stage, exchange, state)
        total: Record = {}
        for request, response in zip(requests, self.engine.exchange(requests), strict=True):
            if response is None:
                continue
            reply, versions = response
            if not is_finite(reply):
                raise _diverged(stage, exchange, f"at site '{request.site}'")
            total = self.aggregation.add(stage, total, request.site, reply)
            ledger.sites[request.site] = versions
            ledger.charge_site(request.site, bytes_down=size_in_bytes(request.message), bytes_up=size_in_bytes(reply))
        for site, seconds in self.engine.seconds.items():
            ledger.charge_site(site, exchanges=1, seconds=seconds)
        return seal(self.aggregation.decode(stage, total))

    def _requests(self, stage: Stage, exchange: Exchange, state: State) -> list[Request]:
        """Return a request for each site of the cohort, in the run's order of sites."""
        ledger, chosen = self.checkpoint.ledger, set(exchange.cohort)
        cohort = [site for site in self.sites if site in chosen]
        message, setup = seal(exchange.message), seal(self.aggregation.setup(stage, cohort))
        return [
            Request(
                site=site,
                stage=stage.name,
                number=ledger.number,
                versions=ledger.sites.get(site, {}),
                message=message | seal(exchange.private.get(site, {})),
                handouts=seal(self._undelivered_handouts(site, state)),
                aggregation=setup,
            )
            for site in cohort
        ]

    def _undelivered_handouts(self, site: str, state: State) -> Record:
        """Return the handouts of the finished stages that the site does not hold yet, by stage name."""
        ledger = self.checkpoint.ledger
        held = ledger.sites.get(site, {})
        pending = (stage for stage in self.stages[: ledger.stage] if handout_name(stage.name) not in held)
        handouts = {stage.name: stage.handout(state, site) for stage in pending}
        return {name: handout for name, handout in handouts.items() if handout is not None}


def _diverged(stage: Stage, exchange: Exchange, where: str) -> DivergedError:
    """Return the error for a number that is not finite, naming the round and the place."""
    when = f"stage '{stage.name}'" if exchange.round is None else f"round {exchange.round}"
    return DivergedError(
        f"Training diverged in {when} {where}: a number is no longer finite, and no model was written. "
        "Lower train.learning_rate, or check the scale of the data."
    )
