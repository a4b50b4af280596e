"""The coordinator's two server processes: Flower's SuperLink on loopback, and nginx in front of it."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from string import Template

from fedgeom.deployment import certificates
from fedgeom.deployment.coordinator.home import Home
from fedgeom.deployment.settings import Address, FederationSettings
from fedgeom.utils.errors import FedgeomError, InputError
from fedgeom.utils.files import write_bytes

_HERE = Path(__file__).parent
_START_SECONDS = 120
_SUPERLINK = "from flwr.superlink.cli import flower_superlink; flower_superlink()"


def find_nginx() -> str:
    """Return the path of nginx, or raise an `InputError` that says how to install it."""
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin"])
    if program := shutil.which("nginx", path=path):
        return program
    raise InputError("The coordinator needs the program nginx. On Debian or Ubuntu: apt install nginx-light")


class Servers:
    """Starts the SuperLink at once, and nginx on `publish`. Both end when `closing` does.

    The SuperLink keeps nothing on disk: a run's state is in the checkpoint, and the keys are in the roster.
    """

    def __init__(self, home: Home, federation: FederationSettings, closing: ExitStack) -> None:
        self._home, self._closing = home, closing
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        folder, public = home.private.absolute(), federation.listening
        _require_free(public)
        self.secret = secrets.token_hex(32).encode()
        write_bytes(folder / "run.secret", self.secret, secret=True)
        host = Address.of(federation.address).host
        certificates.make_server(folder / "server.pem", folder / "server.key", host, home.authority, home.authority_key)
        self.link = Address("127.0.0.1", _free_port())
        write_bytes(
            folder / "nginx.conf",
            Template((_HERE / "nginx.conf").read_text()).safe_substitute(public=public, link=self.link).encode(),
        )

        options = {
            "--host": self.link.host,
            "--port": self.link.port,
            "--isolation": "process",  # So that it runs nothing that is submitted to it.
            "--superexec-auth-secret-file": "run.secret",
            "--ssl-ca-certfile": home.authority.absolute(),
            "--ssl-certfile": "server.pem",
            "--ssl-keyfile": "server.key",
        }
        flags = [*(str(word) for pair in options.items() for word in pair), "--enable-supernode-auth"]
        self._start("superlink", [sys.executable, "-P", "-c", _SUPERLINK, *flags], self.link)
        self._proxy = [find_nginx(), "-p", f"{folder}/", "-c", "nginx.conf", "-e", "stderr"], public

    def publish(self) -> None:
        """Start nginx. Call this once the keys are registered, so that no approved site is turned away."""
        self._start("proxy", *self._proxy)

    def require_running(self) -> None:
        """Raise a `FedgeomError` if either server has stopped."""
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise FedgeomError(f"The {name} has stopped. Its log is {self._log(name)}.")

    def _start(self, name: str, command: Sequence[str], address: Address) -> None:
        self._home.logs.mkdir(mode=0o700, exist_ok=True)
        private = self._home.private.absolute()
        inherited = {key: value for key, value in os.environ.items() if key not in ("FLWR_DATABASE", "NGINX")}
        with self._log(name).open("ab") as log:
            self._processes[name] = process = subprocess.Popen(
                [sys.executable, "-I", _HERE / "supervisor.py", *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=private,
                env=inherited | {"FLWR_HOME": str(private / "flower"), "FLWR_LOG_LEVEL": "WARNING"},
                start_new_session=True,  # Ctrl+C is for the coordinator, which then ends these in order.
            )
        self._closing.callback(process.communicate)
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(address):
            self.require_running()
            if time.monotonic() > deadline:
                raise FedgeomError(f"The {name} did not start. Its log is {self._log(name)}.")
            time.sleep(0.1)

    def _log(self, name: str) -> Path:
        return self._home.logs / f"{name}.log"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _require_free(address: Address) -> None:
    """The servers of a coordinator that was just killed take a moment to go."""
    family, deadline = socket.AF_INET6 if ":" in address.host else socket.AF_INET, time.monotonic() + 3
    while True:
        try:
            return socket.create_server(address, family=family).close()
        except OSError as error:
            if time.monotonic() > deadline:
                reason = (error.strerror or "").partition(" (")[0]
                raise InputError(
                    f"Cannot listen on {address}: {reason}. Set federation.listen, or free the port."
                ) from None
            time.sleep(0.2)


def _answers(address: Address) -> bool:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host)
    with suppress(OSError), socket.create_connection((host, address.port), timeout=1):
        return True
    return False
