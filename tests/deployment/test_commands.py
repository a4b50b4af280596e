"""Setting a federation up, and the mistakes that are made in it. No server runs."""

import json

import pytest
from helpers import blobs, cli, write_table

import fedgeom
from fedgeom.deployment import certificates
from fedgeom.deployment.coordinator.home import Home
from fedgeom.deployment.invitations import Invitation, JoinRequest
from fedgeom.deployment.settings import FederationSettings
from fedgeom.deployment.site.local_data import read_site_settings
from fedgeom.deployment.site.peers import read_peers

BASE = {"federation.address": "127.0.0.1:1", "federation.classes": ["ant", "bee", "cat", "dog"]}


@pytest.fixture
def home(tmp_path):
    (home := Home(tmp_path / "home")).create(BASE)
    return home


def request_of(home, name, key_name=None):
    path = home.path / f"{key_name or name}.key"
    key = certificates.read_key(path) if path.exists() else certificates.new_key(path)
    ticket = home.invite(name, home.path / f"{name}.invitation").ticket
    return JoinRequest(site=name, ticket=ticket, key=certificates.public_text(key))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"federation.address": "https://host"}, "HOST:PORT"),
        ({"federation.listen": "0.0.0.0:1; include x"}, "HOST:PORT"),
        ({"federation.classes": ["cat"]}, "from 2 to"),
        ({"federation.classes": ["cat", "Cat"]}, "differ only in case"),
        ({"federation.mising": "wait"}, "federation.missing"),
        ({"methods": ["fedavg", "sce"]}, "one run at a time"),
        ({"methods": "pooled"}, "only a simulation"),
        ({"methods": "mine.py:Mine"}, "cannot run a method from a file"),
        ({"model.name": "mine.py:network"}, "cannot run a module from a file"),
        ({"data.train": "x.parquet"}, "no use at a coordinator"),
        ({"privacy.secure_sums": True, "federation.missing": "quorum"}, "need the reply of every site"),
        ({"noise.kind": "symmetric"}, "Unknown key 'noise'"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_made(tmp_path, settings, message):
    with pytest.raises(fedgeom.InputError, match=message):
        Home(tmp_path / "home").create(BASE | settings)
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("address", "listening"),
    [("fed.example.org:443", "0.0.0.0:443"), ("localhost:9", "127.0.0.1:9"), ("[::1]:9", "[::1]:9")],
)
def test_where_it_listens(address, listening):
    assert str(FederationSettings(address=address, classes=["a", "b"]).listening) == listening


def test_who_may_be_approved(home, tmp_path):
    north = request_of(home, "north")
    home.approve(north)
    home.approve(request_of(home, "north"))
    (other := Home(tmp_path / "other")).create(BASE)
    for request, message in (
        (request_of(other, "north"), "matches no invitation"),
        (north.model_copy(update={"site": "nobody", "ticket": ""}), "matches no invitation"),
        (request_of(home, "north", "second"), "another key already"),
        (request_of(home, "south", "north"), "another site's key"),
    ):
        with pytest.raises(fedgeom.InputError, match=message):
            home.approve(request)
    home.revoke("north")
    assert home.active_sites() == ["south"]
    with pytest.raises(fedgeom.InputError, match="was revoked"):
        home.approve(request_of(home, "north"))
    home.approve(request_of(home, "north", "second"))
    with pytest.raises(fedgeom.InputError, match="only in case"):
        request_of(home, "North")


def test_invitations_survive_being_mailed_and_replace_nothing_else(home, tmp_path):
    invitation = home.invite("Süd <1>", path := tmp_path / "a.invitation")
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "mailed").write_text(path.read_text().replace("\n", "\r\n"), encoding)
        assert Invitation.read(tmp_path / "mailed") == invitation
    (tmp_path / "mailed").write_text(path.read_text().replace("MII", "MI"))
    for read, file in ((Invitation.read, tmp_path / "mailed"), (JoinRequest.read, path)):
        with pytest.raises(fedgeom.InputError, match="or is damaged"):
            read(file)
    for taken in (path, home.settings):
        before = taken.read_bytes()
        with pytest.raises(fedgeom.InputError):
            home.invite("south", taken)
        assert (taken.read_bytes(), home.active_sites()) == (before, ["Süd <1>"])


def test_a_policy_file_is_checked(tmp_path):
    (path := tmp_path / "policy.toml").write_text("[policy]\nmin_rows = 11\nrefuse = ['ggeur']\n")
    policy = read_site_settings(path, {"policy.share_noise_rate": True})[1]
    assert (policy.min_rows, policy.refuse, policy.share_noise_rate, policy.share_class_counts) == (
        11,
        ["ggeur"],
        True,
        False,
    )
    for text, message in {
        "min_rows = 11": r"under the line \[policy\]",
        "[policy]\nmin_row = 11": "policy.min_rows",
        "[policy]\nrefuse = ['gguer']": "Did you mean 'ggeur'",
        "[policy.peers]\nsouth = 'abcd'": "fingerprint of 'south' should be",
        "[train]\nrounds = 1": "Unknown key 'train'",
    }.items():
        path.write_text(text)
        with pytest.raises(fedgeom.InputError, match=message):
            read_site_settings(path, {})


def test_a_site_asks_to_join_and_gives_up_on_a_coordinator_that_is_not_there(tmp_path):
    cli("coordinator", "init", "home", "--address", "127.0.0.1:1", "--classes", "ant, bee,cat,dog", cwd=tmp_path)
    assert "No site is invited" in cli("coordinator", "status", "home", cwd=tmp_path).stdout
    assert (
        "already"
        in cli("coordinator", "init", "home", "--address", "a:1", "--classes", "a,b", cwd=tmp_path, status=2).stderr
    )
    invited = cli("coordinator", "invite", "home", "north", cwd=tmp_path).stdout
    data = write_table(tmp_path / "data.npz", blobs())
    said = cli("site", "north.invitation", data, "--out", "out", "--give-up", "0", cwd=tmp_path, status=1).stderr
    assert "Cannot reach the coordinator at 127.0.0.1:1" in said
    approved = cli("coordinator", "approve", "home", "north.request", cwd=tmp_path).stdout
    status = json.loads(cli("coordinator", "status", "home", "--json", cwd=tmp_path).stdout)
    assert status["fingerprint"] in invited
    assert status["fingerprint"] in said
    assert status["sites"][0]["fingerprint"] in approved
    assert status["sites"][0]["fingerprint"] in said
    assert "not a coordinator's folder" in cli("coordinator", "revoke", "out", "north", cwd=tmp_path, status=2).stderr


def test_class_names_are_one_line_of_csv_and_are_printed_back(tmp_path):
    init = ("coordinator", "init", "home", "--address", "127.0.0.1:1", "--classes")
    assert "stray quote" in cli(*init, '"a,b,c', cwd=tmp_path, status=2).stderr
    assert "2 classes: 'a,b', 'c'" in cli(*init, '"a,b", c', cwd=tmp_path).stdout


def test_the_fingerprint_lines_of_the_sites_make_their_list_of_peers(tmp_path):
    (home := Home(tmp_path / "home")).create(BASE | {"privacy.secure_sums": True})
    lines = {}
    for name, file in (("north", "north"), ("Süd 2", "south")):
        home.invite(name, tmp_path / f"{file}.invitation")
        lines[name] = cli("fingerprint", f"{file}.invitation", cwd=tmp_path).stdout
        home.approve(JoinRequest.read(tmp_path / f"{file}.request"))
    expected = {name: certificates.fingerprint(site["key"]) for name, site in home.sites().items()}
    path, mailed = (
        tmp_path / "peers.txt",
        f"# ours\r\n> {lines['north'].upper().replace('NORTH', 'north')}\n  {lines['Süd 2']}",
    )
    for encoding in ("utf-8", "utf-16", "cp1252"):
        path.write_text(mailed, encoding)
        assert read_peers(path) == expected

    site = ("site", "north.invitation", "absent.npz", "--out", "out")
    assert "run `fedgeom fingerprint`" in cli(*site, cwd=tmp_path, status=2).stderr
    path.write_text(lines["Süd 2"].replace("Süd 2", "north"))
    assert "whose fingerprint is" in cli(*site, "--peers", path, cwd=tmp_path, status=2).stderr
    for text, message in {
        "": "lists no site",
        lines["north"][1:]: "line 1",
        path.read_text() + lines["north"]: "two",
    }.items():
        path.write_text(text)
        with pytest.raises(fedgeom.InputError, match=message):
            read_peers(path)


def test_a_proxy_that_cannot_be_used_is_named(home, tmp_path, monkeypatch):
    home.invite("north", tmp_path / "north.invitation")
    monkeypatch.setenv("all_proxy", "socks://127.0.0.1:1")
    data = write_table(tmp_path / "data.npz", blobs())
    done = cli("site", "north.invitation", data, "--out", "out", "--give-up", "0", cwd=tmp_path, status=2)
    assert "Check ALL_PROXY" in done.stderr
