"""A federation of real processes, with Flower and nginx, on loopback."""

import math
import os
import random
import select
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
from consortium import CLASSES, SHORT, assert_same_as, local_run, site_data
from helpers import cli

from fedgeom.deployment.coordinator.home import Home
from fedgeom.deployment.coordinator.status import status_of
from fedgeom.deployment.invitations import Invitation
from fedgeom.engines.remote.flower.site_client import CutOffError, connected

SETTINGS = [word for key, value in SHORT.items() for word in ("--set", f"{key}={value}")]
OPEN = ("--set", "policy.min_rows=1")
_PACKET = 8192


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.1)
    return found


class Deployment:
    def __init__(self, folder, sites, *flags):
        self.folder, self.running = folder, {}
        self.paths = {name: path for name, path in site_data(folder / "sites").items() if name in sites}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.home, self.run = Home(folder / "coordinator/home"), folder / "coordinator/run"
        self.command("init", "--address", self.address, "--classes", ",".join(CLASSES), *SETTINGS, *flags)
        for name in sites:
            self.command("invite", name, "--out", folder / "sites" / f"{name}.invitation")

    def command(self, name, *arguments, **options):
        return cli("coordinator", name, self.home.path, *arguments, **options)

    def launch(self, name, *arguments, program=("-m", "fedgeom"), environment=None):
        with self.log(name).open("a") as log:
            command = [sys.executable, *program, *map(str, arguments)]
            self.running[name] = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (environment or {}))

    def log(self, name):
        return self.folder / ("coordinator" if name == "coordinator" else "sites") / f"{name}.log"

    def start(self, *arguments):
        self.launch("coordinator", "coordinator", "start", self.home.path, "--out", self.run, *arguments)

    def site(self, name, *arguments, faults=None, out=None, **options):
        sites = self.folder / "sites"
        if faults:
            options["program"] = (Path(__file__).parent / "deployment/faulty_site.py", faults)
        self.launch(
            name,
            "site",
            sites / f"{name}.invitation",
            self.paths[name],
            "--out",
            sites / (out or name),
            *arguments,
            **options,
        )

    def peers(self):
        """Do what sites do to exchange fingerprints, and return the flag with which they join."""
        lines = [cli("fingerprint", self.folder / "sites" / f"{name}.invitation").stdout for name in self.paths]
        (path := self.folder / "sites/peers.txt").write_text("".join(lines))
        return "--peers", path

    def reroute(self, name, address):
        """Have a site reach the coordinator at another address."""
        path = self.folder / "sites" / f"{name}.invitation"
        Invitation.read(path).model_copy(update={"address": address}).write(path)

    def approve(self, *names):
        requests = [self.folder / "sites" / f"{name}.request" for name in names or self.paths]
        until(lambda: all(path.exists() for path in requests))
        self.command("approve", *requests)

    def status(self):
        return status_of(self.home)

    def until_waiting_for(self, **reasons):
        until(lambda: self.home.status.exists() and self.status()["waiting_for"] == reasons)

    def ends(self, *names, status=0):
        for name in names or list(self.running):
            assert self.running[name].wait(240) == status, self.log(name).read_text()
            del self.running[name]

    def assert_equals_local(self, method):
        local = local_run(self.paths, method, self.folder / "local")
        assert_same_as(local, self.run, {name: self.folder / "sites" / name for name in self.paths})

    def servers(self):
        """The coordinator's descendants, by their command."""
        table = subprocess.run(["ps", "-eww", "-o", "pid=,ppid=,args="], capture_output=True, text=True).stdout
        rows, found = [line.split(None, 2) for line in table.splitlines()], {self.running["coordinator"].pid: ""}
        for _ in range(3):
            found |= {int(pid): command for pid, parent, command in rows if int(parent) in found}
        return {pid: command for pid, command in found.items() if command and "supervisor" not in command}

    def refusal_of(self, key):
        with pytest.raises(CutOffError) as refused, connected(self.address, self.home.authority.read_bytes(), key):
            pass
        return refused.value.cause


class Line(socketserver.ThreadingTCPServer):
    """A slow, lossy line to a test's own coordinator, at `address`.

    Everything that goes up shares `bytes_per_second`, and each kilobyte breaks its connection with the chance `loss`.
    Once `hold_after` bytes have gone up, large packets are held back until `released` is set.
    """

    daemon_threads = True

    def __init__(self, target, bytes_per_second, loss=0.0, hold_after=math.inf):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.bytes_per_second, self.loss, self.hold_after = target, bytes_per_second, loss, hold_after
        self.address, self.bytes_up, self.breaks = f"127.0.0.1:{self.server_address[1]}", 0, 0
        self.released, self.busy, self.random = threading.Event(), threading.Lock(), random.Random(0)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def carries(self, size, up):
        """Wait as long as a packet takes, and return whether it arrives."""
        if up:
            if self.bytes_up > self.hold_after and size == _PACKET:
                self.released.wait()
            with self.busy:
                time.sleep(size / self.bytes_per_second)
                self.bytes_up += size
        is_lost = self.random.random() < self.loss * size / 1000
        self.breaks += is_lost
        return not is_lost


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target.split(":")) as far:
            other = {self.request: far, far: self.request}
            while packet := (ready := select.select(other, [], [])[0][0]).recv(_PACKET):
                if not self.server.carries(len(packet), up=ready is self.request):
                    return
                other[ready].sendall(packet)
