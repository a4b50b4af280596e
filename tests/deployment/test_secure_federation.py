"""Secure sums between real sites, in one process, with a coordinator that fails or cheats."""

import shutil

import numpy as np
import pytest
from browser import visit
from consortium import SECURE, SITES, Crash, Federation, at_step, crash
from cryptography.hazmat.primitives.asymmetric import ec
from helpers import blobs, cli, summary_of
from scipy.stats import chisquare

import fedgeom
from fedgeom.core.record import decode, encode, leaves
from fedgeom.deployment.site.key_exchange import KeyExchange

pytestmark = pytest.mark.usefixtures("stopped_clock")
QUICK = {"report.pages": False, "policy.min_rows": 1}


@pytest.fixture
def federation(tmp_path, paths):
    return Federation(tmp_path, paths, QUICK, **SECURE, **{"report.pages": False})


def on_steps(change):
    """A forgery that applies `change(site, message)` to each step's message."""
    return lambda site, content: encode(change(site, sent)) if (sent := decode(content))["kind"] == "step" else content


def replies_in(federation):
    return [answer["reply"] for answer in map(decode, federation.sent) if answer.get("reply")]


def stopped_in_round_two(federation):
    """Run FedAvg until every site has answered exchange 2, and return east's message and its answer."""
    messages = {}
    federation.forge = on_steps(lambda site, message: messages.update({site: message}) or message)
    federation.tamper = at_step(2, "south", crash)
    with pytest.raises(Crash):
        federation.start("fedavg")
    return messages["east"], federation.sent[-3]


@pytest.mark.parametrize("method", ["fedjoint", "fedavg", pytest.param("fedrg", marks=pytest.mark.slow)])
def test_the_result_is_that_of_fit_and_the_wire_holds_no_bare_figure(federation, method):
    run = federation.start(method)
    federation.assert_equals_local(method, SECURE)
    found = [(path[-1], leaf) for reply in replies_in(federation) for path, leaf in leaves(reply)]
    assert {name for name, _ in found} == {"masked", "layout"}
    wire = np.concatenate([leaf.numpy().ravel() for name, leaf in found if name == "masked"])
    assert chisquare(np.bincount(wire.view(np.uint8), minlength=256)).pvalue > 1e-9
    fields = {field["field"] for line in federation.log("east") for field in line["fields"]}
    assert not fields & {"about/rows", "seconds", "disclosed/samples"}
    assert [site["samples"] for site in summary_of(run)["sites"]] == [None] * 3
    assert not list(federation.folder.glob("*/.state"))


def test_the_report_has_the_size_only_of_a_site_that_shares_its_figures(tmp_path, paths, page):
    run = Federation(tmp_path, paths, by_site={"north": {"policy.share_noise_rate": True}}, **SECURE).start()
    assert [site["samples"] for site in summary_of(run)["sites"]] == [None, 120, None]
    visit(page, fedgeom.report(run))
    assert page.locator("#sites tbody td:first-of-type").all_inner_texts() == ["not shared", "120", "not shared"]


def test_a_method_that_is_not_all_sums_is_refused_before_any_site_is_asked(federation):
    with pytest.raises(fedgeom.InputError, match="fednoro cannot run under secure sums"):
        federation.start("fednoro")
    assert not federation.sent


def test_a_site_refuses_such_a_method_by_itself_too(federation):
    federation.forge = lambda site, content: encode(
        (sent := decode(content)) | {"plan": sent["plan"] | {"method": "fedmix"}}
    )
    with pytest.raises(fedgeom.InputError, match="cannot run these settings"):
        federation.start()
    assert "fedmix cannot run under secure sums" in str(federation.handlers["east"].error)


def test_a_site_with_peers_takes_no_part_without_masks(federation):
    with pytest.raises(fedgeom.InputError, match=r"insists on privacy\.secure_sums"):
        federation.start(**{"privacy.secure_sums": False})
    assert not replies_in(federation)


@pytest.mark.parametrize("listed", [["north"], ["north", "south", "west"], []])
def test_a_missing_or_an_extra_site_is_refused_in_the_handshake(federation, listed):
    known = federation.peers | {"west": "0000-" * 5 + "0000"}
    federation.overrides["east"] = QUICK | {"policy.peers": {name: known[name] for name in listed}}
    federation.restart("east")
    with pytest.raises(fedgeom.FedgeomError, match="'east' cannot take part: the run's sites or their keys"):
        federation.start()
    assert {line["kind"] for line in federation.log("east")} == {"hello"}


@pytest.mark.parametrize("forgery", ["public", "signer", "plan", "run", "name", "absent"])
def test_a_key_that_its_site_did_not_sign_for_this_run_is_refused(federation, tmp_path, forgery):
    def forged(site, message):
        key = ec.generate_private_key(ec.SECP384R1()) if forgery == "signer" else federation.keys["north"]
        plan = message["plan"] | ({"seed": 1} if forgery == "plan" else {})
        run = "0" * 32 if forgery == "run" else message["run"]
        exchange = KeyExchange("south" if forgery == "name" else "north", key, {}, run, plan, tmp_path / "forged.key")
        exchange.make_key()
        swapped = message["keys"]["north"] | {"public": exchange.offer()["public"]}
        offer = {"public": swapped, "absent": None}.get(forgery, exchange.offer())
        return message | {"keys": message["keys"] | {"north": offer}}

    federation.forge = on_steps(lambda site, message: forged(site, message) if site == "east" else message)
    with pytest.raises(fedgeom.FedgeomError, match="'east' cannot take part: the run's sites or their keys"):
        federation.start()
    assert "passed on for 'north'" in str(federation.handlers["east"].error)
    assert [field["field"] for field in federation.log("east")[-1]["fields"]] == ["version", "fault"]


@pytest.mark.parametrize("cohort", [["east"], ["east", "north"]])
def test_a_site_is_not_talked_into_a_smaller_sum(federation, cohort):
    smaller = {"aggregation": {"cohort": cohort}}
    federation.forge = on_steps(lambda site, message: message | {"request": message["request"] | smaller})
    with pytest.raises(fedgeom.InputError, match="cannot take part"):
        federation.start()
    assert not replies_in(federation)


def test_a_missing_site_is_waited_for_and_restarts_resend_the_same_bytes(federation):
    federation.tamper = at_step(3, "north", lambda answer: [])
    with pytest.raises(Crash, match="waiting"):
        federation.start()
    before = federation.sent[-3:]
    for name in SITES:
        federation.restart(name)
    federation.sent.clear()
    federation.start(**{"method.fedrg.clusters": 3})  # Another plan to a site, though the same run.
    assert federation.sent[:3] == before
    federation.assert_equals_local("fedjoint", SECURE)


def test_a_mask_never_hides_a_second_reply(federation):
    message, answer = stopped_in_round_two(federation)
    other = message["request"] | {
        "message": {"weights": {n: t + 1 for n, t in message["request"]["message"]["weights"].items()}}
    }

    def asked(**changes):
        federation.restart("east")
        return federation.handlers["east"].answer(encode(message | changes))

    assert asked(request=other) == answer
    assert decode(asked(request=other, turn=3)).get("fault") == "repeated"
    assert decode(asked(request=other | {"number": 0}, turn=3)).get("fault") == "repeated"
    asked(kind="hello")
    assert decode(asked(request=other, turn=3)).get("fault") == "repeated"

    (saved,) = federation.folder.glob("east/.state/*/answer.safetensors")
    for lose in (lambda: saved.write_bytes(b"damaged"), saved.unlink):
        lose()
        assert decode(asked(request=other)).get("fault") == "memory"


def test_a_step_is_not_answered_again_when_other_columns_move_its_stage(tmp_path):
    tables = {name: blobs(60, seed=seed) for seed, name in enumerate(SITES)}
    tables = {name: {"dose": table["embedding"][:, 0], "label": table["label"]} for name, table in tables.items()}
    federation, messages = Federation(tmp_path, tables, QUICK, **SECURE), []
    federation.forge = on_steps(lambda site, message: messages.append(message) or message)
    federation.tamper = at_step(0, "east", crash)
    with pytest.raises(Crash):
        federation.start("fedavg")
    federation.restart("east")
    with_gaps = {"features": ["dose"], "columns": [{"name": "dose", "has_gaps": True}]}  # This adds a first stage.
    answer = federation.handlers["east"].answer(encode(messages[0] | {"turn": 1, "table": with_gaps}))
    assert decode(answer).get("fault") == "repeated"


def test_a_site_whose_state_is_gone_has_a_new_key_if_it_is_greeted_again(federation):
    messages = []
    federation.forge = on_steps(lambda site, message: messages.append(message) or message)
    federation.tamper = at_step(0, "east", crash)
    with pytest.raises(Crash):
        federation.start("fedavg")
    assert [path.stat().st_mode & 0o077 for path in federation.folder.glob("east/.state/*/masks.key")] == [0]
    shutil.rmtree(federation.folder / "east/.state")
    handler = federation.handlers["east"]
    handler.answer(encode(messages[0] | {"kind": "hello"}))
    first, second = (decode(each)["reply"] for each in (federation.sent[-1], handler.answer(encode(messages[0]))))
    assert (first["labels"]["masked"] != second["labels"]["masked"]).all()


def test_a_plain_federation_is_told_that_the_coordinator_sees_each_reply(tmp_path, paths, monkeypatch):
    said = []
    monkeypatch.setattr("consortium.QUIET.say", said.append)
    Federation(tmp_path, paths, QUICK, **{"report.pages": False}).start("fed3r")
    assert sum("coordinator sees each" in line for line in said) == 1 + len(SITES)


@pytest.mark.parametrize("secure", [False, True])
def test_the_statement_names_beforehand_every_field_that_leaves(tmp_path, paths, secure):
    policy = {"policy.share_class_counts": True, "report.pages": False}
    federation = Federation(tmp_path, paths, policy, **{"privacy.secure_sums": secure, "report.pages": False})
    before = " ".join(
        cli("disclosure", "east.invitation", "--set", "policy.share_class_counts=true", cwd=tmp_path).stdout.split()
    )
    federation.start()
    after = cli("disclosure", "east.invitation", "--run", "east", cwd=tmp_path).stdout
    rows = [line.split() for line in after.partition("Messages")[2].splitlines()[1:]]
    replies, others = [row[:3] for row in rows if len(row) == 6], [row[0] for row in rows if len(row) == 5]
    logged = {(line["stage"], *f["field"].split("/")[:2]) for line in federation.log("east") for f in line["fields"]}
    assert {(stage, field) for stage, field, _ in replies} == {(at[0], at[2]) for at in logged if at[1] == "reply"}
    assert all(f"({stage}: {field})" in before for stage, field, _ in replies)
    assert {masked for *_, masked in replies} == {"yes" if secure else "no"}
    assert "disclosed/labels" in others
    assert all(f"({field})" in before for field in others)
    assert ("(seconds)" in before, "(disclosed/flagged)" in before) == (not secure, False)
    assert ("learns their sum" in before) == secure
    assert f"Secure sums are {'on' if secure else 'off'}, and differential privacy is off." in before
    assert (federation.peers["north"] in after) == secure


def test_a_field_that_the_statement_does_not_know_cannot_leave(federation, monkeypatch):
    monkeypatch.setattr("fedgeom.deployment.handshake.about", lambda *_: {"postcode": "N1"})
    with pytest.raises(Crash, match="waiting"):
        federation.start()
    assert not [answer for answer in federation.sent if b"postcode" in answer]


def test_the_statement_as_a_page_keeps_names_as_text(tmp_path, page):
    Federation(tmp_path, {}, classes=["<b>ant", "bee"], **SECURE).home.invite("<i>east", tmp_path / "east.invitation")
    cli("disclosure", "east.invitation", "--out", "page.html", cwd=tmp_path)
    visit(page, tmp_path / "page.html")
    assert page.inner_text("h1") == "What leaves the site '<i>east'"
    assert page.locator("h2").all_inner_texts() == [
        "What is sent",
        "Who can see it",
        "The guarantee",
        "What is not protected",
    ]
    assert "'<b>ant'" in page.inner_text("main")
    assert "does not exist" in cli("disclosure", "east.invitation", "--run", "none", cwd=tmp_path, status=2).stderr
