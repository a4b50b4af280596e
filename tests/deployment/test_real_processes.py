"""The commands as real processes, with Flower and nginx, on loopback."""

import json
import os
import select
import signal
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress

import httpx
import pytest
from consortium import MARK, SITES
from helpers import rows_of, summary_of
from real_federation import OPEN, until

from fedgeom.deployment import certificates
from fedgeom.deployment.invitations import JoinRequest
from fedgeom.engines.remote.flower.site_client import CutOffError, connected

pytestmark = pytest.mark.usefixtures("nginx")
slow = pytest.mark.slow


def is_gone(pid):
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout.strip()[:1] in (b"", b"Z")


def test_from_invitations_to_audits_behind_closed_doors(deploy):
    deployment = deploy(SITES[:2])
    deployment.start()
    deployment.site("east", *OPEN)
    deployment.site("north", *OPEN, faults="2=lose,3=nan")
    deployment.approve("east")
    deployment.until_waiting_for(north="not approved")
    assert "north  not approved" in deployment.command("status").stdout
    assert (
        "Another fedgeom process" in deployment.command("start", "--out", deployment.folder / "other", status=1).stderr
    )

    stranger = certificates.new_key(deployment.folder / "stranger.key")
    assert deployment.refusal_of(stranger) == "key"
    ticket = deployment.home.invite("west", deployment.folder / "west.invitation").ticket
    deployment.home.approve(JoinRequest(site="west", ticket=ticket, key=certificates.public_text(stranger)))

    def west_connects():
        with (
            suppress(CutOffError),
            connected(deployment.address, deployment.home.authority.read_bytes(), stranger) as client,
        ):
            deployment.command("revoke", "west")
            with pytest.raises(httpx.HTTPStatusError, match="401"):
                until(client.receive, 30)
            return True

    until(west_connects)
    assert deployment.refusal_of(stranger) == "key"

    assert httpx.post(f"http://{deployment.address}/v1/fleet/pull-messages", trust_env=False).status_code == 400
    with httpx.Client(verify=ssl.create_default_context(cafile=deployment.home.authority), trust_env=False) as client:
        for path in (
            *("/v1/control/start-run", "/v1/control/register-node", "/v1/runtime/acquire-task", "/docs"),
            *("/v1/fleet/register-node", "/v1/fleet/get-fab", "/v1/fleet/pull-object/%2e%2e/%2e%2e/control/start-run"),
        ):
            assert client.post(f"https://{deployment.address}{path}").status_code == 403, path
    servers = deployment.servers()
    assert [command for command in servers.values() if "flower_superlink" in command and "--host 127.0.0.1" in command]

    deployment.approve("north")
    deployment.ends()
    deployment.assert_equals_local("fedjoint")
    assert all(map(is_gone, servers))
    assert "It finished" in deployment.command("status").stdout
    assert (deployment.run / "report.html").exists()
    assert (deployment.folder / "sites/east/sites/east/audit.html").exists()
    theirs = [path for path in (deployment.folder / "coordinator").rglob("*") if path.is_file()]
    assert not [path for path in theirs if MARK.encode() in path.read_bytes()]
    keys = [*deployment.folder.rglob("*.key"), deployment.home.private / "run.secret", deployment.home.private]
    assert [path.stat().st_mode & 0o077 for path in keys] == [0] * 7
    private = (deployment.folder / "sites/east.key").read_text().splitlines()[1].encode()
    assert not [path for path in (*theirs, deployment.folder / "sites/east.request") if private in path.read_bytes()]


@slow
@pytest.mark.parametrize("method", ["fedjoint", "fedrg", "fedavg+ggeur", "scaffold"])
def test_the_result_is_the_local_engines(deploy, method):
    deployment = deploy()
    deployment.start("--method", method)
    for name in SITES:
        deployment.site(name, *OPEN)
    deployment.approve()
    deployment.ends()
    deployment.assert_equals_local(method)


@slow
def test_every_fault_at_once_changes_nothing(deploy):
    deployment = deploy()
    deployment.start()
    deployment.site("east", *OPEN, faults="1=nan,2=shape,4=slow,7=slow")
    deployment.site("north", *OPEN, faults="3=kill")
    deployment.site("south", *OPEN, faults="2=lose")
    deployment.approve()
    deployment.ends("north", status=-signal.SIGKILL)
    deployment.until_waiting_for(north="not connected")
    deployment.site("north", *OPEN)

    def at_exchange(number):
        until(
            lambda: (
                (now := deployment.status())["run"]["exchanges"] == number and now["waiting_for"] == {"east": "working"}
            )
        )

    at_exchange(4)
    servers = deployment.servers()
    deployment.running["coordinator"].kill()
    deployment.ends("coordinator", status=-signal.SIGKILL)
    until(lambda: all(map(is_gone, servers)))
    assert "interrupted" in deployment.command("status").stdout
    deployment.start()

    at_exchange(7)
    os.kill(next(pid for pid, command in deployment.servers().items() if "flower_superlink" in command), signal.SIGKILL)
    deployment.ends()
    assert all(
        words in deployment.log("coordinator").read_text() for words in ("after exchange 4", "Starting Flower again")
    )
    deployment.assert_equals_local("fedjoint")


@slow
def test_the_rules_for_a_missing_site(deploy):
    deployment = deploy()
    deployment.start("--method", "scaffold", "--set", "federation.missing=stop", "--set", "federation.patience=10")
    for name in SITES:
        deployment.site(name, faults={"east": "3=slow", "south": "2=kill"}.get(name))
    deployment.approve()
    deployment.ends("south", status=-signal.SIGKILL)
    deployment.ends("coordinator", status=1)
    assert "Stopped while waiting for 'south'" in deployment.log("coordinator").read_text()

    rule = ("federation.missing=quorum", "federation.patience=8", "federation.quorum=0.3")
    deployment.start("--method", "scaffold", *(word for each in rule for word in ("--set", each)))
    deployment.ends()
    warnings = " ".join(summary_of(deployment.run)["warnings"])
    assert "without 'south' in 5 of its exchanges. It got no model" in warnings
    assert "without 'east'" in warnings


class Tunnel(socketserver.StreamRequestHandler):
    """An outbound proxy that reaches nothing but the test's own coordinator."""

    def handle(self):
        target = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            pass
        assert target == self.server.allowed
        with suppress(OSError), socket.create_connection(target.split(":")) as far:
            self.server.used = True
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: far, far: self.connection}
            while chunk := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(chunk)


@slow
def test_an_outbound_proxy_the_default_policy_a_new_authority_and_a_next_run_with_corrections(deploy):
    deployment = deploy(SITES[1:])
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.allowed, proxy.used, proxy.daemon_threads = deployment.address, False, True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        names = ("https_proxy", "HTTPS_PROXY")
        through = dict.fromkeys(names, f"http://127.0.0.1:{proxy.server_address[1]}") | {"no_proxy": "", "NO_PROXY": ""}
        deployment.start("--method", "fedjoint+ggeur")
        deployment.site("north", environment=through)
        deployment.site("south")
        deployment.approve()
        deployment.ends()
        proxy.shutdown()
    assert proxy.used
    log = [json.loads(line) for line in (deployment.folder / "sites/south/outgoing.jsonl").read_text().splitlines()]
    assert min(line["fewest_rows"] for line in log if line["fewest_rows"]) >= 5
    assert "already done" in deployment.command("start", "--out", deployment.run, "--method", "fedjoint+ggeur").stderr

    deployment.command("renew")
    deployment.start("--overwrite")
    deployment.site("north", "--overwrite")
    deployment.ends("north", status=2)
    assert "does not have the certificate" in deployment.log("north").read_text()
    first = rows_of(deployment.folder / "sites/north/sites/north/audit.csv")[0]
    (deployment.folder / "corrections.csv").write_text(f"site,id,label\nnorth,{first['id']},{first['suggested']}\n")
    for name in deployment.paths:
        deployment.command("invite", name, "--out", deployment.folder / "sites" / f"{name}.invitation")
        deployment.site(
            name, "--overwrite", *(["--corrections", deployment.folder / "corrections.csv"] if name == "north" else [])
        )
    deployment.ends()
    assert "The corrections changed 1 label" in deployment.log("north").read_text()
