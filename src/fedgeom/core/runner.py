"""The one loop over stages and exchanges. It owns checkpoints, evaluation and traffic counts."""

import operator
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fedgeom.core.aggregation import add_reply
from fedgeom.core.checkpoint import COSTS, Checkpoint, Ledger
from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, is_finite, map_leaves, seal, size_in_bytes
from fedgeom.core.site import Engine, Request, handout_name
from fedgeom.core.stage import Exchange, Stage, State, model_of
from fedgeom.utils.errors import DivergedError


class Observer(Protocol):
    """Watches a run from outside. Nothing that it returns reaches a stage."""

    def score(self, model: Tensors) -> Record: ...

    def advanced(self, ledger: Ledger) -> None: ...

    def saved(self, ledger: Ledger) -> None: ...


class ResultCache(Protocol):
    """Keeps the results of reusable stages, from one run for another."""

    def find(self, stage: Stage) -> Record | None: ...

    def keep(self, stage: Stage, result: Record) -> None: ...


@dataclass(frozen=True)
class Runner:
    stages: Sequence[Stage]
    sites: Sequence[str]
    seed: int
    engine: Engine
    checkpoint: Checkpoint
    observer: Observer
    save_every: float
    """Seconds between checkpoints. A simulated exchange is often quicker than saving it."""
    shelf: ResultCache | None = None

    def run(self) -> State:
        """Carry on from the checkpoint to the end of the last stage."""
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
        return self.checkpoint.state

    def _advance(self, stage: Stage) -> None:
        """Make one exchange, or move on to the next stage."""
        ledger = self.checkpoint.ledger
        key = Key(self.seed, stage.name)
        if stage.name not in self.checkpoint.state:
            ledger.by_site = ledger.by_site or {site: dict.fromkeys(COSTS, 0) for site in self.sites}
            ledger.costs_before = ledger.costs()
            if self._reused(stage):
                return
            self.checkpoint.update(stage.name, stage.start(self.checkpoint.state, key.child("start")))
        state = self.checkpoint.state
        exchange = stage.plan(state, ledger.number, key.child(ledger.number))
        if exchange is None:
            if self.shelf:
                costs = map_leaves(operator.sub, ledger.costs(), ledger.costs_before)
                self.shelf.keep(stage, {"record": state[stage.name], "costs": costs})
            self._finish(stage)
            return

        record = stage.apply(state, ledger.number, self._collect(stage, exchange, state))
        if not is_finite(record):
            raise _diverged(stage, exchange, f"in the coordinator's update from {', '.join(exchange.cohort)}")
        ledger.number += 1
        ledger.exchanges += 1
        self.checkpoint.update(stage.name, record)
        if exchange.round is not None:
            scores = self.observer.score(model_of(self.stages, self.checkpoint.state))
            traffic = {"bytes_up": ledger.bytes_up, "bytes_down": ledger.bytes_down}
            ledger.rounds.append({"stage": stage.name, "round": exchange.round, **traffic, **scores})

    def _reused(self, stage: Stage) -> bool:
        """The run is charged what the stage first cost, so that methods still compare fairly."""
        if not (self.shelf and (result := self.shelf.find(stage))):
            return False
        self.checkpoint.update(stage.name, result["record"])
        self.checkpoint.ledger.charge(result["costs"])
        self._finish(stage)
        return True

    def _finish(self, stage: Stage) -> None:
        """Every site will get its handout, by the closing exchange at the latest, so it is counted now."""
        ledger, state = self.checkpoint.ledger, self.checkpoint.state
        for site in self.sites:
            ledger.charge_site(site, bytes_down=size_in_bytes(stage.handout(state, site) or {}))
        ledger.stage, ledger.number = ledger.stage + 1, 0

    def _collect(self, stage: Stage, exchange: Exchange, state: State) -> Record:
        ledger = self.checkpoint.ledger
        cohort = set(exchange.cohort)
        message = seal(exchange.message)
        requests = [
            Request(
                site=site,
                stage=stage.name,
                number=ledger.number,
                versions=ledger.sites.get(site, {}),
                message=message | seal(exchange.private.get(site, {})),
                handouts=seal(self._handouts_owed(site, state)),
            )
            for site in self.sites
            if site in cohort
        ]
        combined: Record = {}
        for request, response in zip(requests, self.engine.exchange(requests), strict=True):
            if response is None:
                continue
            reply, versions = response
            if not is_finite(reply):
                raise _diverged(stage, exchange, f"at site '{request.site}'")
            combined = add_reply(combined, stage, request.site, reply)
            ledger.sites[request.site] = versions
            ledger.charge_site(request.site, bytes_down=size_in_bytes(request.message), bytes_up=size_in_bytes(reply))
        for site, seconds in self.engine.seconds.items():
            ledger.charge_site(site, exchanges=1, seconds=seconds)
        return seal(combined)

    def _handouts_owed(self, site: str, state: State) -> Record:
        ledger = self.checkpoint.ledger
        held = ledger.sites.get(site, {})
        owing = (stage for stage in self.stages[: ledger.stage] if handout_name(stage.name) not in held)
        handouts = {stage.name: stage.handout(state, site) for stage in owing}
        return {name: handout for name, handout in handouts.items() if handout is not None}


def _diverged(stage: Stage, exchange: Exchange, where: str) -> DivergedError:
    when = f"stage '{stage.name}'" if exchange.round is None else f"round {exchange.round}"
    return DivergedError(
        f"Training diverged in {when} {where}: a number is no longer finite, and no model was written. "
        "Lower train.learning_rate, or check the scale of the data."
    )
