"""Every command is killed, finds its disk full, and finds its output read-only. Given again, it ends as if unbroken.

The moments are drawn with a seed. tests/deployment does the same to a running coordinator and its sites.
"""

import json
import random
import shutil
import signal
from functools import partial
from types import SimpleNamespace

import pytest
import sabotage
from helpers import blobs, cli, contents, write_table
from pictures import site_rows, write_site

import fedgeom
from fedgeom.deployment import certificates
from fedgeom.deployment.coordinator.home import Home
from fedgeom.deployment.coordinator.status import status_of
from fedgeom.deployment.invitations import JoinRequest

FIT = "fit north.npz south.npz --test north.npz --set method.fedjoint.exchanges=6 --checkpoint-seconds 0"
COMMANDS = {
    "fit": f"{FIT} --out new",
    "overwrite": f"{FIT} --out run --overwrite",
    "run": "run study.toml --out new --checkpoint-seconds 0",
    "predict": "predict run south.npz --out labels.csv",
    "embed": "embed images --encoder ../encoder --out images.parquet",
    "export": "export run --out model.onnx",
    "report": "report run",
    "init": "coordinator init new --address 127.0.0.1:1 --classes ant,bee",
    "invite": "coordinator invite home south",
    "approve": "coordinator approve home north.request",
    "revoke": "coordinator revoke home north",
    "renew": "coordinator renew home",
}
SLOW = ("export", "report")
STUDY = """
methods = ["sce", "fedrg"]
data = {train = "north.npz"}
split = {sites = 2}
train = {rounds = 2}
report = {pages = false, papers = false}
"""
YOURS = ("north.npz", "study.toml", "run/notes.txt", "images/1/1.png")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("faults") / "prepared"
    sites = [write_table(folder / f"{name}.npz", blobs(90, seed=seed)) for seed, name in enumerate(["north", "south"])]
    fedgeom.fit(sites, out=folder / "run", method="fedavg", settings={"train.rounds": 2}, progress=False)
    for name, text in {"study.toml": STUDY, "run/notes.txt": "Mine", "labels.csv": "Earlier"}.items():
        (folder / name).write_text(text)
    write_site(folder / "images", site_rows(8))
    shutil.copytree(encoder, folder.parent / "encoder")
    fedgeom.embed(folder / "images", encoder=encoder, out=folder.parent / "into-the-cache.parquet", progress=False)
    (home := Home(folder / "home")).create({"federation.address": "127.0.0.1:1", "federation.classes": ["ant", "bee"]})
    ticket, key = home.invite("north", folder / "north.invitation").ticket, certificates.new_key(folder / "north.key")
    JoinRequest(site="north", ticket=ticket, key=certificates.public_text(key)).write(folder / "north.request")
    return folder


def fresh(prepared):
    """Always at one place, as results hold paths."""
    shutil.rmtree(folder := prepared.with_name("work"), ignore_errors=True)
    return shutil.copytree(prepared, folder)


def outcome(folder, name):
    if not COMMANDS[name].startswith("coordinator"):
        found = contents(folder)
        if name == "export":  # Its bytes name lines of source, and vary.
            found["model.onnx"] = len(found["model.onnx"]) // 1000
        return found
    home = Home.existing(folder / ("new" if name == "init" else "home"))  # Keys and tickets are random.
    certificates.make_server(folder / "a.pem", folder / "a.key", "127.0.0.1", home.authority, home.authority_key)
    return json.dumps(status_of(home)["sites"]), sorted(contents(folder))


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in COMMANDS]
)
def command(request, prepared):
    words, folder, tally = COMMANDS[request.param].split(), fresh(prepared), prepared.with_name(request.param)
    cli(*words, cwd=folder, first=partial(sabotage.count_changes, tally))
    return SimpleNamespace(
        name=request.param, words=words, changes=tally.stat().st_size, outcome=outcome(folder, request.param)
    )


def moments(command, fault, most):
    assert command.changes
    return random.Random(f"{command.name} {fault}").sample(range(command.changes), min(most, command.changes))


def assert_recovers(command, prepared, folder):
    assert all((folder / name).read_bytes() == (prepared / name).read_bytes() for name in YOURS)
    predictions = (folder / "labels.csv").read_text()
    assert predictions == "Earlier" or predictions.count("\n") == 91
    again = cli(*command.words, cwd=folder, status=None)
    assert again.returncode == 0 or "coordinator's folder already" in again.stderr, again.stderr
    assert outcome(folder, command.name) == command.outcome
    assert not [*folder.rglob("*.fedgeom-partial")]


HOW_MANY = pytest.mark.parametrize("most", [1, pytest.param(25, marks=pytest.mark.slow)])


@HOW_MANY
def test_a_kill(command, prepared, most):
    for moment in moments(command, "kill", most):
        cli(*command.words, cwd=fresh(prepared), first=partial(sabotage.be_killed, moment), status=-signal.SIGKILL)
        assert_recovers(command, prepared, prepared.with_name("work"))


@HOW_MANY
def test_a_full_disk(command, prepared, most):
    for moment in moments(command, "full", most):
        folder = fresh(prepared)
        done = cli(*command.words, cwd=folder, first=partial(sabotage.fill_the_disk, moment), status=None)
        if done.returncode:
            assert "No space left on device" in done.stderr
        else:  # It had only renaming and removing left to do.
            assert outcome(folder, command.name) == command.outcome
        assert_recovers(command, prepared, folder)


def test_a_read_only_output(command, prepared):
    folder = fresh(prepared)
    modes = {path: path.stat().st_mode for path in (folder, *folder.rglob("*"))}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        done = cli(*command.words, cwd=folder, first=sabotage.obey_permissions, status=None)
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
    assert done.returncode
    assert "read-only" in done.stderr or "Permission denied" in done.stderr
    assert contents(folder) == contents(prepared)
