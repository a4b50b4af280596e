"""The engine for sites on other machines: who is asked again, and what happens when one does not answer."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Protocol

from pydantic import Field

from fedgeom.core.checkpoint import FORMAT, Ledger
from fedgeom.core.engine import Request, Response
from fedgeom.core.record import Record, encode
from fedgeom.core.stage import Stage
from fedgeom.core.store import Versions
from fedgeom.engines.remote import validation
from fedgeom.engines.remote.messages import FAULTS, TRANSIENT_FAULTS, Kind, header_of, parse_message
from fedgeom.utils.errors import FedgeomError, InputError, quote_names
from fedgeom.utils.files import read_json, write_json
from fedgeom.utils.settings import NonNegative, Settings
from fedgeom.utils.version import installed_version

_TRIES = 3
"""How often a site is asked on one connection. After that, only its restart can help."""
_PAUSE = 0.1
_GOODBYE_SECONDS = 15


class MissingRule(Settings):
    """The keys of `[federation]` that say what to do about a site that does not answer."""

    missing: Literal["wait", "quorum", "stop"] = Field(
        "wait", description="What to do about a site that does not answer."
    )
    patience: NonNegative = Field(
        600.0, description="Seconds that an exchange waits before `quorum` or `stop` applies."
    )
    quorum: Annotated[float, Field(gt=0, le=1)] = Field(
        0.5, description="The least share of those asked that must answer."
    )


class Presence(NamedTuple):
    """Whether a site can be reached."""

    state: Literal["not approved", "revoked", "not connected", "connected"]
    connection: str = ""
    """It changes whenever the site connects anew, and so may have lost a message."""


class Transport(Protocol):
    """Carries bytes, which it may lose or repeat. It knows a site by its key, never by what the site says."""

    def presence(self) -> Mapping[str, Presence]:
        """Return the presence of every site on the roster, by name."""

    def send(self, site: str, content: bytes) -> None:
        """Start sending a message to a connected site."""

    def receive(self) -> Iterable[tuple[str, bytes | None]]:
        """Return the answers since the last call, each with its site. None means that a message will get no answer."""


@dataclass
class _Pending:
    """One message to each of some sites, and how far each has got."""

    messages: Mapping[str, bytes]
    header: Record
    began: float
    sent_on: dict[str, str] = field(default_factory=dict)
    answers: dict[str, Record] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    tries: Counter[str] = field(default_factory=Counter)

    @property
    def awaited(self) -> list[str]:
        return [site for site in self.messages if site not in self.answers]

    def reject(self, site: str, fault: str) -> None:
        self.answers.pop(site, None)
        self.faults[site] = fault
        self.tries[site] += 1
        if self.tries[site] < _TRIES:
            self.sent_on.pop(site, None)

    def reset_tries(self) -> None:
        """Give every site new tries once one has reconnected, since its fault may have cast doubt on the others."""
        self.sent_on = {site: connection for site, connection in self.sent_on.items() if not self.gave_up_on(site)}
        self.tries.clear()

    def gave_up_on(self, site: str) -> bool:
        return self.tries[site] >= _TRIES


@dataclass
class Messenger:
    """Sends a run's messages until they are answered. A site does the work of each once, however often it comes."""

    transport: Transport
    run: str
    plan: Record
    """Every message carries it, so that a site that has just started needs nothing else."""
    waiting: Callable[[Mapping[str, str]], None]
    """A callback that is told which sites are awaited, and why."""

    def handshake(self, sites: Sequence[str]) -> dict[str, Record]:
        """Return every site's description of itself. The wait has no limit, since a site may embed for hours."""

        def all_here(pending: _Pending, presence: Mapping[str, Presence]) -> bool:
            for site in [name for name in pending.answers if presence[name].connection != pending.sent_on.get(name)]:
                del pending.answers[site]  # It may come back with other data.
            if hopeless := [site for site in pending.awaited if presence[site].state == "revoked"]:
                raise InputError(f"The site '{hopeless[0]}' was revoked. Start again, to leave it out.")
            return not pending.awaited

        answers = self.ask("hello", 0, {site: {} for site in sites}, all_here)
        return {site: answers[site].get("about", {}) for site in sites}

    def say_goodbye(self, sites: Sequence[str]) -> None:
        """Tell the connected sites that the run is complete, and wait briefly for them to confirm it."""

        def all_told(pending: _Pending, presence: Mapping[str, Presence]) -> bool:
            anyone = any(presence[site].state == "connected" for site in pending.awaited)
            return not anyone or time.monotonic() - pending.began > _GOODBYE_SECONDS

        with suppress(FedgeomError):  # The run is complete, and a site that hears nothing leaves by itself.
            self.ask("goodbye", 0, {site: {} for site in sites}, all_told)

    def ask(
        self,
        kind: Kind,
        number: int,
        bodies: Mapping[str, Record],
        enough: Callable[[_Pending, Mapping[str, Presence]], bool],
        fault_in: Callable[[str, Record], str | None] = lambda site, answer: None,
    ) -> dict[str, Record]:
        """Send each site its entry of `bodies` until `enough` is satisfied, and return the answers by site.

        An answer in which `fault_in` finds a fault is discarded and asked for again.
        """
        header = {"kind": kind, "run": self.run, "turn": number}
        common = header | {"version": installed_version(), "plan": self.plan}
        pending = _Pending({site: encode(common | body) for site, body in bodies.items()}, header, time.monotonic())
        while True:
            for site, content in self.transport.receive():
                if site in pending.awaited:
                    self._take(pending, site, content, fault_in)
            presence = self.transport.presence()
            if enough(pending, presence):
                self.waiting({})
                return pending.answers
            for site in pending.awaited:
                state, connection = presence[site]
                if state == "connected" and pending.sent_on.get(site) != connection:
                    if site in pending.sent_on:
                        pending.reset_tries()
                    pending.sent_on[site] = connection
                    self.transport.send(site, pending.messages[site])
            self.waiting({site: _reason(pending, site, presence) for site in pending.awaited})
            time.sleep(_PAUSE)

    def _take(
        self, pending: _Pending, site: str, content: bytes | None, fault_in: Callable[[str, Record], str | None]
    ) -> None:
        if content is None:
            pending.sent_on.pop(site, None)
        elif (answer := parse_message(content)) is None:
            pending.reject(site, "its reply could not be read")
        elif header_of(answer) != pending.header:
            return  # It is late, and the run has gone on.
        elif answer["version"] != installed_version():
            theirs, ours = answer["version"][:40], installed_version()
            raise InputError(f"The site '{site}' has fedgeom {theirs}, and this is {ours}. Install the same.")
        elif "fault" in answer:
            code = str(answer["fault"]) if str(answer["fault"]) in FAULTS else "failed"
            if code not in TRANSIENT_FAULTS:
                raise InputError(f"The site '{site}' cannot take part: {FAULTS[code]}.")
            pending.reject(site, FAULTS[code])
        elif fault := fault_in(site, answer):
            pending.reject(site, fault)
        else:
            pending.answers[site] = answer


def _reason(pending: _Pending, site: str, presence: Mapping[str, Presence]) -> str:
    if pending.gave_up_on(site):
        return pending.faults[site]
    return "working" if presence[site].state == "connected" else presence[site].state


class RemoteEngine:
    """Runs exchanges through a `Messenger`, and applies `rule` to sites that do not answer.

    It saves its notes on the sites in `folder`. `attachments` returns further entries for an exchange's messages.
    """

    def __init__(
        self,
        messenger: Messenger,
        stages: Sequence[Stage],
        rule: MissingRule,
        ledger: Ledger,
        folder: Path,
        attachments: Callable[[Request], Record],
    ) -> None:
        self._messenger, self._rule, self._ledger, self._attachments = messenger, rule, ledger, attachments
        self._stages = {stage.name: stage for stage in stages}
        self._path = folder / "sites.json"
        kept = read_json(self._path, FORMAT) if self._path.exists() else {}
        self.missed: dict[str, list[int]] = kept.get("missed", {})
        """The exchanges that went on without each site."""
        self.disclosed: dict[str, Record] = kept.get("disclosed", {})
        """What each site that reached the closing exchange lets the report show."""
        self._forms: dict[str, str] = kept.get("forms", {})
        self.seconds: Mapping[str, float] = {}

    def exchange(self, requests: Sequence[Request]) -> Iterator[Response | None]:
        by_site, stage = {request.site: request for request in requests}, self._stages[requests[0].stage]
        number, attached = self._ledger.exchanges, self._attachments(requests[0])
        answers = self._messenger.ask(
            "step",
            number,
            {site: {"request": request.as_record(), **attached} for site, request in by_site.items()},
            lambda pending, presence: self._enough(pending, presence, stage),
            lambda site, answer: validation.fault_in(answer, by_site[site], stage),
        )
        for answer in answers.values():
            self._forms |= validation.outline(answer["reply"], stage)
        for site in by_site:  # After a restart, this exchange may be on record already.
            earlier = [missed for missed in self.missed.get(site, ()) if missed != number]
            self.missed[site] = earlier if site in answers else [*earlier, number]
        self.disclosed |= {
            site: answer["disclosed"] for site, answer in answers.items() if isinstance(answer.get("disclosed"), dict)
        }
        self.seconds = {
            site: answer["seconds"] if type(answer.get("seconds")) is float else 0.0 for site, answer in answers.items()
        }
        return (
            Response(found["reply"], found["versions"]) if (found := answers.get(site)) else None for site in by_site
        )

    def save(self, versions: Mapping[str, Versions]) -> None:
        """A site has saved its memory before it answers."""
        write_json(
            self._path, {"format": FORMAT, "missed": self.missed, "disclosed": self.disclosed, "forms": self._forms}
        )

    def prune(self, versions: Mapping[str, Versions]) -> None:
        """A site learns what it may discard from its next request."""

    def _enough(self, pending: _Pending, presence: Mapping[str, Presence], stage: Stage) -> bool:
        if pending.awaited and not self._may_go_on(pending, presence, stage):
            return False
        odd = validation.outliers(
            {site: answer["reply"] for site, answer in pending.answers.items()}, stage, self._forms
        )
        for site in odd:
            pending.reject(site, "its reply had another shape than the other sites'")
        return not odd

    def _may_go_on(self, pending: _Pending, presence: Mapping[str, Presence], stage: Stage) -> bool:
        """Return whether the exchange may end without the sites that are still awaited. Raise if the run must stop."""
        rule, awaited = self._rule, pending.awaited
        reasons = "; ".join(f"'{site}' ({_reason(pending, site, presence)})" for site in awaited)
        diverged = [site for site in awaited if pending.gave_up_on(site) and pending.faults[site] == FAULTS["diverged"]]
        if diverged and (rule.missing != "quorum" or len(diverged) == len(pending.messages)):  # Waiting cannot help.
            raise InputError(
                f"Training diverged at {quote_names(diverged)}. Lower train.learning_rate, and pass --overwrite."
            )
        revoked = [site for site in awaited if presence[site].state == "revoked"]
        needed = len(pending.messages)
        if rule.missing == "quorum" and stage.tolerates_absence:
            needed = math.ceil(rule.quorum * needed - 1e-9)
        if len(pending.messages) - len(revoked) < needed:
            raise InputError(
                f"The run needs '{revoked[0]}', which was revoked. To carry on, invite and approve it again, or allow "
                "a quorum without it. Or pass --overwrite for a new run."
            )

        def is_lost(site: str) -> bool:
            still_away = presence[site].state != "connected" and self._missed_last(site)
            return site in revoked or pending.gave_up_on(site) or (rule.missing == "quorum" and still_away)

        if rule.missing == "wait" or not (
            time.monotonic() - pending.began > rule.patience or all(map(is_lost, awaited))
        ):
            return False
        if rule.missing == "stop":
            raise FedgeomError(f"Stopped for want of {reasons}. Nothing is lost: start again, without --overwrite.")
        return len(pending.answers) >= needed

    def _missed_last(self, site: str) -> bool:
        return self.missed.get(site, [])[-1:] == [self._ledger.exchanges - 1]
