"""Three small sites, a federation of them in one process, and what a deployed run must equal."""

import json
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec
from helpers import ANIMALS, blobs, contents, write_table

import fedgeom
from fedgeom.deployment import certificates
from fedgeom.deployment.coordinator.home import Home
from fedgeom.deployment.coordinator.start import coordinate
from fedgeom.deployment.invitations import Invitation
from fedgeom.deployment.site.budget import Budget
from fedgeom.deployment.site.local_data import LocalData, read_site_settings
from fedgeom.deployment.site.request_handler import RequestHandler
from fedgeom.engines.remote import engine, messenger
from fedgeom.engines.remote.messages import parse_message
from fedgeom.engines.remote.messenger import Presence
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.utils.progress import Progress

SITES = ("east", "north", "south")
CLASSES = ANIMALS[:4].tolist()
SHORT = {"train.rounds": 4, "method.fedjoint.exchanges": 9, "method.fedjoint.penalties": [1.0]}
QUIET = Progress(False)
OPEN = {"policy.min_rows": 1}
SECURE = {"privacy.secure_sums": True}
MARK = "patient-"
"""Every id and every file's name has it."""


def site_data(folder):
    """Skewed and noisy. `south` has no ants, and only three dogs."""
    paths = {}
    for seed, name in enumerate(SITES):
        data = blobs(120, seed=seed)
        data["label"][:20] = np.roll(data["label"][:20], 1)
        data["id"] = np.array([f"{MARK}{name}-{row}" for row in range(120)])
        if name == "south":
            kept = np.isin(data["label"], ["bee", "cat"])
            kept[np.flatnonzero(data["label"] == "dog")[-3:]] = True
            data = {column: values[kept] for column, values in data.items()}
        paths[name] = write_table(folder / f"{MARK}{name}.npz", data)
    return paths


def local_run(paths, method, out, settings=None, **options):
    merged = SHORT | {"train.stack": False, "report.pages": False} | (settings or {})
    return fedgeom.fit(paths, method=method, out=out, settings=merged, progress=False, **options).folder


def assert_same_as(local, coordinators, sites):
    """`sites` are their output folders, by name."""
    expected = contents(local)
    if (coordinators / "model").exists():
        assert contents(coordinators)["model/weights.safetensors"] == expected["model/weights.safetensors"]
    for name, folder in sites.items():
        found, audit = contents(folder), f"sites/{name}/audit.csv"
        shared, at_site = "model/weights.safetensors", f"sites/{name}/model/weights.safetensors"
        if at_site in found:  # It is adapted from the shared model. A personal one takes the shared one's place.
            assert (found[shared], found[at_site]) == (expected[shared], expected[at_site])
        else:
            assert found[shared] == expected.get(at_site, expected[shared])
        assert found.get(audit) == expected.get(audit)


class Crash(BaseException):
    pass


class Federation:
    """It is its own transport. `tamper(site, message, answer)` returns the answers that arrive.

    `forge(site, content)` returns the message that a site gets. With `SECURE`, every site lists all as its peers.
    """

    def __init__(self, folder, paths, policy=OPEN, by_site=None, classes=CLASSES, **settings):
        self.folder, self.paths, self.home = folder, paths, Home(folder / "home")
        if not self.home.roster.exists():
            self.home.create({"federation.address": "127.0.0.1:1", "federation.classes": list(classes)} | settings)
            for name in paths:
                self.home.invite(name, folder / f"{name}.invitation")
        self.keys = {name: ec.generate_private_key(ec.SECP384R1()) for name in paths}
        self.peers = {name: certificates.fingerprint(certificates.public_text(key)) for name, key in self.keys.items()}
        policy = policy | ({"policy.peers": self.peers} if settings.get("privacy.secure_sums") else {})
        self.overrides = {name: policy | (by_site or {}).get(name, {}) for name in paths}
        self.invitations = {name: Invitation.read(folder / f"{name}.invitation") for name in paths}
        self.handlers, self.states, self.connections, self.arrived, self.sent = {}, {}, Counter(), [], []
        self.tamper, self.idle = lambda site, message, answer: [answer], 0
        self.forge, self.budgets = lambda site, content: content, {}
        for name in paths:
            self.restart(name)

    def restart(self, name, overwrite=True):
        tables, policy = read_site_settings(None, self.overrides[name])
        resumed = None if overwrite else self.folder / name
        data = LocalData(self.invitations[name], self.paths[name], tables, Path(), policy, QUIET, resumed)
        (self.folder / name).mkdir(exist_ok=True)
        self.budgets[name] = budget = Budget.beside(self.folder / f"{name}.key", policy)
        folder = RunFolder(self.folder / name)
        self.handlers[name] = RequestHandler(data, self.keys[name], budget, folder, overwrite, QUIET)
        self.connections[name] += 1

    def start(self, method="fedjoint", out="run", overwrite=False, **settings):
        settings = self.home.read_settings(SHORT | {"methods": method} | settings)
        return coordinate(self.home, settings, self.folder / out, overwrite, nullcontext(self), QUIET).path

    def presence(self):
        return {name: Presence(self.states.get(name, "connected"), str(self.connections[name])) for name in self.paths}

    def send(self, site, content):
        if answer := self.handlers[site].answer(self.forge(site, content)):
            self.sent.append(answer)
            self.arrived += [(site, copy) for copy in self.tamper(site, parse_message(content), answer)]

    def receive(self):
        arrived, self.arrived = self.arrived, []
        self.idle = 0 if arrived else self.idle + 1
        if self.idle > 20:
            self.idle = 0
            raise Crash("It is waiting.")
        return arrived

    def assert_equals_local(self, method="fedjoint", settings=None):
        local = local_run(self.paths, method, self.folder / "local", settings)
        assert_same_as(local, self.folder / "run", {name: self.folder / name for name in self.paths})

    def log(self, site):
        return [json.loads(line) for line in (self.folder / site / "outgoing.jsonl").read_text().splitlines()]

    def awaited(self):
        return json.loads(self.home.status.read_text())["waiting"]


def stop_the_clock(monkeypatch):
    """Give the coordinator a clock that only its pauses move, by a second each."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, sleep=lambda _: setattr(clock, "now", clock.now + 1))
    for module in (engine, messenger):
        monkeypatch.setattr(module, "time", clock)


def crash(answer):
    raise Crash


def at_step(turn, site, act, times=1):
    """A tamper that calls `act(answer)` in place of delivering that answer."""
    left = Counter({(site, "step", turn): times})

    def tamper(name, message, answer):
        if left[key := (name, message["kind"], message["turn"])] <= 0:
            return [answer]
        left[key] -= 1
        return act(answer)

    return tamper
