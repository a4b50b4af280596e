"""Real processes on slow and lossy lines, and on a full disk. These mostly wait."""

import json
import signal
from pathlib import Path

import pytest
from consortium import SECURE, SITES, assert_same_as, local_run
from helpers import summary_of
from real_federation import OPEN, Line, until

pytestmark = [pytest.mark.usefixtures("nginx"), pytest.mark.slow]
LARGE = {"methods": "fedavg", "train.rounds": 1, "model.name": "mlp", "model.hidden": 32768, "report.pages": False}
"""One reply of 1.7 MB."""
LARGE_FLAGS = [word for key, value in LARGE.items() for word in ("--set", f"{key}={str(value).lower()}")]


def test_a_slow_upload_holds_nobody_up_survives_a_kill_and_finishes(deploy):
    deployment = deploy(SITES[:2], *LARGE_FLAGS)
    with Line(deployment.address, bytes_per_second=200_000 / 8) as line:
        deployment.reroute("east", line.address)
        deployment.start()
        for name in deployment.paths:
            deployment.site(name, *OPEN)
        deployment.approve()
        deployment.until_waiting_for(east="uploading")
        until(lambda: line.bytes_up > 1_200_000)
        assert deployment.status()["waiting_for"] == {"east": "uploading"}
        deployment.running["east"].kill()
        deployment.ends("east", status=-signal.SIGKILL)
        until(lambda: deployment.status()["waiting_for"] == {"east": "not connected"}, 60)
        deployment.site("east", *OPEN)
        deployment.ends()
    assert line.bytes_up < 1_200_000 + 1_700_000  # What had arrived was not sent again.
    assert "Trying again" not in deployment.log("east").read_text().rpartition("Connected to")[2]
    assert summary_of(deployment.run)["warnings"] == []


def test_the_reply_of_a_site_that_is_revoked_as_it_uploads_is_discarded(deploy):
    deployment = deploy(SITES[:2], *LARGE_FLAGS, "--set", "federation.missing=quorum")
    with Line(deployment.address, bytes_per_second=1e7, hold_after=1_400_000) as line:
        deployment.reroute("east", line.address)
        deployment.start()
        for name in deployment.paths:
            deployment.site(name, *OPEN)
        deployment.approve()
        deployment.until_waiting_for(east="uploading")
        until(lambda: line.bytes_up > line.hold_after)
        deployment.command("revoke", "east")
        line.released.set()
        deployment.ends("coordinator", "north")
    assert "without 'east' in 2 of its exchanges" in summary_of(deployment.run)["warnings"][-1]


def test_secure_sums_over_a_lossy_line_through_a_kill_of_each_party_and_a_full_disk(deploy):
    deployment = deploy(SITES, "--secure-sums")
    flags, sites = (*OPEN, *deployment.peers()), deployment.folder / "sites"
    with Line(deployment.address, bytes_per_second=400_000 / 8, loss=0.002) as line:
        deployment.approve()
        deployment.start()
        (sites / "south").mkdir()
        (full := sites / "south/outgoing.jsonl").symlink_to(Path("/dev/full"))
        for turn, name in enumerate(SITES, 1):
            deployment.reroute(name, line.address)
            deployment.site(name, *flags, faults=f"{turn}=kill")
        deployment.ends("south", status=1)
        last_words = deployment.log("south").read_text()
        assert "outgoing.jsonl: No space left on device. Make room" in last_words
        assert "Traceback" not in last_words
        full.unlink()
        deployment.site("south", *flags, faults="3=kill")

        for name in SITES[:2]:
            deployment.ends(name, status=-signal.SIGKILL)
            deployment.site(name, *flags)
        deployment.ends("south", status=-signal.SIGKILL)
        deployment.running["coordinator"].kill()
        deployment.ends("coordinator", status=-signal.SIGKILL)
        deployment.start()
        deployment.site("south", *flags, out="elsewhere")
        deployment.ends("south", status=2)
        until(lambda: "another --out" in deployment.status()["waiting_for"].get("south", ""))
        deployment.site("south", *flags)
        deployment.ends()
    assert line.breaks
    local = local_run(deployment.paths, "fedjoint", deployment.folder / "local", SECURE)
    assert_same_as(local, deployment.run, {name: sites / name for name in SITES})


def test_a_private_run_over_a_lossy_line_survives_a_kill_of_each_party_and_is_charged_once(deploy):
    deployment = deploy(SITES, "--secure-sums", "--set", "privacy.epsilon=3")
    flags, sites = ("--set", "policy.epsilon=3", *deployment.peers()), deployment.folder / "sites"
    with Line(deployment.address, bytes_per_second=400_000 / 8, loss=0.002) as line:
        deployment.approve()
        deployment.start()
        for turn, name in zip((0, 2, 6), SITES, strict=True):
            deployment.reroute(name, line.address)
            deployment.site(name, *flags, faults=f"{turn}=kill")
        for name in SITES:
            deployment.ends(name, status=-signal.SIGKILL)
            deployment.site(name, *flags)
        deployment.running["coordinator"].kill()
        deployment.ends("coordinator", status=-signal.SIGKILL)
        deployment.start()
        deployment.ends()
    assert line.breaks
    assert summary_of(deployment.run)["exchanges"] == 12
    for name in SITES:
        assert len(json.loads((sites / f"{name}.budget").read_text())["charges"]) == 1
        assert (sites / name / "sites" / name / "audit.csv").exists()
