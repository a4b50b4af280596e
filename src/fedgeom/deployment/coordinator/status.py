"""What the running coordinator tells `fedgeom coordinator status`, through a file."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.deployment import certificates
from fedgeom.deployment.coordinator.home import FORMAT, Home
from fedgeom.engines.remote.engine import Transport
from fedgeom.utils.files import read_json, write_json
from fedgeom.utils.locks import is_locked
from fedgeom.utils.progress import Progress

_QUIET_SECONDS = 30
"""A site that is merely at work is not worth a line any sooner."""


class StatusFile:
    def __init__(self, home: Home, out: Path, method: str, transport: Transport, progress: Progress) -> None:
        self._home, self._transport, self._progress = home, transport, progress
        self._shown: Record = {"out": str(out.absolute()), "method": method, "exchanges": None, "planned": None}
        self._said = ""
        self.post(waiting={}, since=time.time(), connected=[], ended=None)

    def post(self, **changes: object) -> None:
        if self._shown | changes != self._shown:
            self._shown |= changes
            write_json(self._home.status, {"format": FORMAT, **self._shown})

    def waiting(self, reasons: Mapping[str, str]) -> None:
        connected = [site for site, own in self._transport.presence().items() if own.state == "connected"]
        since = self._shown["since"] if self._shown["waiting"] else time.time()
        self.post(waiting=dict(reasons), since=since, connected=connected)
        long = time.time() - since > _QUIET_SECONDS
        if (news := awaited({site: why for site, why in reasons.items() if long or why != "working"})) != self._said:
            self._said = news
            if news:
                self._progress.say(f"Waiting for {news}.")


def awaited(reasons: Mapping[str, str]) -> str:
    return ", ".join(f"{site!r} ({why})" for site, why in reasons.items())


def status_of(home: Home) -> Record:
    running, authority = is_locked(home.path), home.authority.read_text()
    run = read_json(home.status, FORMAT) if home.status.exists() else {}
    sites = [
        {
            "name": name,
            "state": site["state"],
            "fingerprint": certificates.fingerprint(site["key"]) if "key" in site else None,
            "connected": running and name in run.get("connected", ()),
        }
        for name, site in home.sites().items()
    ]
    waiting = run.get("waiting", {}) if running else {}
    return {
        "address": home.terms().federation.address,
        "fingerprint": certificates.fingerprint(authority),
        "authority_expires": certificates.expiry(authority.encode()).date().isoformat(),
        "running": running,
        "run": {key: run[key] for key in ("out", "method", "exchanges", "planned", "ended")} if run else None,
        "waiting_for": waiting,
        "waiting_seconds": round(time.time() - run["since"]) if waiting else 0,
        "sites": sites,
    }
