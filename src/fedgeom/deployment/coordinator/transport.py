"""The coordinator's `Transport`, which keeps Flower's servers running and their keys in step with the roster."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import TypeVar

from fedgeom.deployment import certificates
from fedgeom.deployment.coordinator.home import Home
from fedgeom.deployment.coordinator.servers import Servers
from fedgeom.deployment.settings import FederationSettings
from fedgeom.engines.remote.flower.coordinator_client import CoordinatorClient, LinkError
from fedgeom.engines.remote.flower.proxies import require_usable_proxies
from fedgeom.engines.remote.messenger import Presence
from fedgeom.utils.errors import FedgeomError
from fedgeom.utils.progress import Progress

T = TypeVar("T")

_FRESH_SECONDS = 1
_MOST_RESTARTS, _CALM_SECONDS = 3, 600


class FlowerTransport:
    """Carries messages through Flower. The servers run inside its `with` block, and are restarted if they fail."""

    def __init__(self, home: Home, federation: FederationSettings, progress: Progress) -> None:
        self._home, self._federation, self._progress = home, federation, progress
        self._closing = ExitStack()
        self._presence: dict[str, Presence] = {}
        self._checked = 0.0
        self._restarts: list[float] = []
        # An outbound proxy of this machine's must not be asked for the SuperLink.
        bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [bypassed, "127.0.0.1"]))
        require_usable_proxies()

    def __enter__(self) -> FlowerTransport:
        self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def presence(self) -> Mapping[str, Presence]:
        if time.monotonic() - self._checked > _FRESH_SECONDS:
            self._restarting_on_failure(self._check)
        return self._presence

    def send(self, site: str, content: bytes) -> None:
        self._restarting_on_failure(lambda: self._client.send(site, content))

    def receive(self) -> Iterable[tuple[str, bytes | None]]:
        if answers := self._restarting_on_failure(lambda: list(self._client.receive())):
            self._checked = -math.inf  # The messenger must learn of any revocation before it accepts these.
        return answers or ()

    def _open(self) -> None:
        with ExitStack() as closing:
            self._servers = servers = Servers(self._home, self._federation, closing)
            try:
                self._client = CoordinatorClient(
                    str(servers.link), self._home.authority.read_bytes(), servers.secret, closing
                )
                self._check()
            except LinkError as error:
                raise FedgeomError(f"Flower did not start ({error}). Its log is in {self._home.logs}.") from None
            servers.publish()
            self._closing = closing.pop_all()

    def _check(self) -> None:
        self._servers.require_running()
        sites = self._home.sites()
        self._client.admit(
            {name: certificates.public_pem(site["key"]) for name, site in sites.items() if "key" in site}
        )
        absent = {
            "invited": Presence("not approved"),
            "revoked": Presence("revoked"),
            "approved": Presence("not connected"),
        }
        uploading = self._client.uploading()
        self._presence = {name: absent[site["state"]] for name, site in sites.items()} | {
            name: Presence("connected", connection, name in uploading)
            for name, connection in self._client.connections().items()
        }
        self._checked = time.monotonic()

    def _restarting_on_failure(self, call: Callable[[], T]) -> T | None:
        """Return the call's result, or None after a restart. Sites then reconnect, and get their messages again."""
        try:
            return call()
        except (LinkError, FedgeomError) as error:
            now = time.monotonic()
            self._restarts = [*(then for then in self._restarts if now - then < _CALM_SECONDS), now]
            if len(self._restarts) > _MOST_RESTARTS:
                raise FedgeomError(f"Flower keeps failing ({error}). Its log is in {self._home.logs}.") from None
            self._progress.say(f"Starting Flower again: {error}")
            self._closing.close()
            self._open()
            return None
