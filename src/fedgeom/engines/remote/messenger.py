"""Sends a message to each of some sites until it is answered. `engine.py` and the coordinator's handshake use it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from fedgeom.core.record import Record, encode
from fedgeom.engines.remote.messages import FAULTS, FAULTS_TO_MEND, FAULTS_TO_RETRY, Kind, header_of, parse_message
from fedgeom.utils.errors import FedgeomError, InputError
from fedgeom.utils.version import installed_version

_TRIES = 3
"""How often a site is asked on one connection. After that, only its restart can help."""
_PAUSE = 0.1
_GOODBYE_SECONDS = 15


class Presence(NamedTuple):
    """Whether a site can be reached."""

    state: Literal["not approved", "revoked", "not connected", "connected"]
    connection: str = ""
    """It changes whenever the site connects anew, and so may have lost a message."""
    uploading: bool = False
    """Whether its answer to the latest message has begun to arrive."""


class Transport(Protocol):
    """Carries bytes, which it may lose or repeat. It knows a site by its key, never by what the site says."""

    def presence(self) -> Mapping[str, Presence]:
        """Return the presence of every site on the roster, by name."""

    def send(self, site: str, content: bytes) -> None:
        """Start sending a message to a connected site."""

    def receive(self) -> Iterable[tuple[str, bytes | None]]:
        """Return the answers that are complete by now, without waiting. None stands for one that will never come."""


@dataclass
class Pending:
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
        """The sites that have no accepted answer yet."""
        return [site for site in self.messages if site not in self.answers]

    def reject(self, site: str, fault: str) -> None:
        """Discard the site's answer, and have it asked again unless that has failed too often."""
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
        """Return whether the site will not be asked again until some site reconnects."""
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
    _departures: dict[str, str] = field(default_factory=dict)
    """Why each site left, of those that said so and have not been asked since."""

    def handshake(self, sites: Sequence[str]) -> dict[str, Record]:
        """Return every site's description of itself. The wait has no limit, since a site may embed for hours."""

        def all_here(pending: Pending, presence: Mapping[str, Presence]) -> bool:
            for site in [name for name in pending.answers if presence[name].connection != pending.sent_on.get(name)]:
                del pending.answers[site]  # It may come back with other data.
            if hopeless := [site for site in pending.awaited if presence[site].state == "revoked"]:
                raise InputError(f"The site '{hopeless[0]}' was revoked. Start again, to leave it out.")
            return not pending.awaited

        answers = self.ask("hello", 0, {site: {} for site in sites}, all_here)
        return {site: answers[site].get("about", {}) for site in sites}

    def say_goodbye(self, sites: Sequence[str]) -> None:
        """Tell the connected sites that the run is complete, and wait briefly for them to confirm it."""

        def all_told(pending: Pending, presence: Mapping[str, Presence]) -> bool:
            anyone = any(presence[site].state == "connected" for site in pending.awaited)
            return not anyone or time.monotonic() - pending.began > _GOODBYE_SECONDS

        with suppress(FedgeomError):  # The run is complete, and a site that hears nothing leaves by itself.
            self.ask("goodbye", 0, {site: {} for site in sites}, all_told)

    def ask(
        self,
        kind: Kind,
        number: int,
        bodies: Mapping[str, Record],
        enough: Callable[[Pending, Mapping[str, Presence]], bool],
        fault_in: Callable[[str, Record], str | None] = lambda site, answer: None,
    ) -> dict[str, Record]:
        """Send each site its entry of `bodies` until `enough` is satisfied, and return the answers by site.

        An answer in which `fault_in` finds a fault is discarded and asked for again.
        """
        header = {"kind": kind, "run": self.run, "turn": number}
        common = header | {"version": installed_version(), "plan": self.plan}
        pending = Pending({site: encode(common | body) for site, body in bodies.items()}, header, time.monotonic())
        while True:
            for site, content in self.transport.receive():
                if site in pending.awaited:
                    self._take(pending, site, content, fault_in)
            presence = self.transport.presence()
            for site in [name for name in pending.answers if presence[name].state in ("revoked", "not approved")]:
                del pending.answers[site]
            if enough(pending, presence):
                self.waiting({})
                return pending.answers
            for site in pending.awaited:
                state, connection, _ = presence[site]
                if state == "connected" and pending.sent_on.get(site) != connection:
                    if site in pending.sent_on:
                        pending.reset_tries()
                    pending.sent_on[site] = connection
                    self._departures.pop(site, None)
                    self.transport.send(site, pending.messages[site])
            self.waiting({site: self.reason(pending, site, presence[site]) for site in pending.awaited})
            time.sleep(_PAUSE)

    def reason(self, pending: Pending, site: str, presence: Presence) -> str:
        """Return why the site is still awaited, in words for the coordinator's operator."""
        if pending.gave_up_on(site):
            return pending.faults[site]
        if site in self._departures and presence.state in ("connected", "not connected"):
            return self._departures[site]
        if presence.state == "connected":
            return "uploading" if presence.uploading else "working"
        return presence.state

    def _take(
        self, pending: Pending, site: str, content: bytes | None, fault_in: Callable[[str, Record], str | None]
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
            if code in FAULTS_TO_MEND:
                self._departures[site] = FAULTS[code]
            elif code in FAULTS_TO_RETRY:
                pending.reject(site, FAULTS[code])
            else:
                raise InputError(f"The site '{site}' cannot take part: {FAULTS[code]}.")
        elif fault := fault_in(site, answer):
            pending.reject(site, fault)
        else:
            pending.answers[site] = answer
