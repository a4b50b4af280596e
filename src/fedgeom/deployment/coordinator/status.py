"""status.json, which the running coordinator writes and `fedgeom coordinator status` reads."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path

from fedgeom.core.record import Record
from fedgeom.deployment import certificates
from fedgeom.deployment.coordinator.home import FORMAT, Home
from fedgeom.engines.remote.messenger import Transport
from fedgeom.utils.files import read_json, write_json
from fedgeom.utils.locks import is_locked
from fedgeom.utils.progress import Progress

_QUIET_SECONDS = 30
"""A site that is merely busy is not worth a line any sooner."""
_BUSY = ("working", "uploading")


class StatusFile:
    """Keeps status.json current, and prints whom the run is waiting for."""

    def __init__(self, home: Home, out: Path, method: str, transport: Transport, progress: Progress) -> None:
        self._home, self._transport, self._progress = home, transport, progress
        self._content: Record = {"out": str(out.absolute()), "method": method, "exchanges": None, "planned": None}
        self._last_printed = ""
        self.update(waiting={}, since=time.time(), connected=[], ended=None)

    def update(self, **changes: object) -> None:
        """Change these entries, and write the file if anything is new."""
        if self._content | changes != self._content:
            self._content |= changes
            write_json(self._home.status, {"format": FORMAT, **self._content})

    def waiting(self, reasons: Mapping[str, str]) -> None:
        """Record which sites are awaited and why. A change is printed, unless a site has only just begun to work."""
        connected = [site for site, presence in self._transport.presence().items() if presence.state == "connected"]
        since = self._content["since"] if self._content["waiting"] else time.time()
        self.update(waiting=dict(reasons), since=since, connected=connected)
        long = time.time() - since > _QUIET_SECONDS
        if (
            news := describe_waiting({site: why for site, why in reasons.items() if long or why not in _BUSY})
        ) != self._last_printed:
            self._last_printed = news
            if news:
                self._progress.say(f"Waiting for {news}.")


def describe_waiting(reasons: Mapping[str, str]) -> str:
    """Return the awaited sites and their reasons as one phrase."""
    return ", ".join(f"{site!r} ({why})" for site, why in reasons.items())


def status_of(home: Home) -> Record:
    """Return what `fedgeom coordinator status --json` prints."""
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
        "address": home.read_settings().federation.address,
        "fingerprint": certificates.fingerprint(authority),
        "authority_expires": certificates.expiry(authority.encode()).date().isoformat(),
        "running": running,
        "run": {key: run[key] for key in ("out", "method", "exchanges", "planned", "ended")} if run else None,
        "waiting_for": waiting,
        "waiting_seconds": round(time.time() - run["since"]) if waiting else 0,
        "sites": sites,
    }
