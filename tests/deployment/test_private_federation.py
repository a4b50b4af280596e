"""Differential privacy between real sites, in one process, with a coordinator that fails or cheats."""

import math

import pytest
from consortium import SECURE, SITES, Crash, Federation, at_step, crash
from helpers import cli, summary_of

import fedgeom
from fedgeom.core.record import decode, encode
from fedgeom.stats.gaussian_dp import mu_for

pytestmark = pytest.mark.usefixtures("stopped_clock")
PRIVATE = {"privacy.epsilon": 3, "report.pages": False}
BUDGET = {"policy.epsilon": 4.5, "report.pages": False}
"""It pays for two runs, which together have ε = 4.463."""
LAST_GRADIENT = 10


@pytest.fixture
def federation(tmp_path, paths):
    return Federation(tmp_path, paths, BUDGET, **PRIVATE, **SECURE)


def charges(federation):
    return [len(federation.budgets[name].charges()) for name in SITES]


def replies_in(federation):
    return [answer["reply"] for answer in map(decode, federation.sent) if answer.get("reply")]


def restart_all(federation):
    for name in SITES:
        federation.restart(name)


def stopped_at(federation, turn):
    """Run until every site has answered this exchange, and return the message that east got."""
    messages = {}
    federation.forge = lambda site, content: messages.update({site: decode(content)}) or content
    federation.tamper = at_step(turn, "south", crash)
    with pytest.raises(Crash):
        federation.start()
    return messages["east"]


@pytest.mark.parametrize("settings", [{}, SECURE], ids=["plain", "masked"])
def test_the_wire_holds_no_exact_figure_even_with_every_consent(tmp_path, paths, settings):
    consents = {f"policy.share_{figure}": True for figure in ("noise_rate", "class_counts", "accuracy")}
    at_sites = consents | {"report.pages": False, "report.gains": True, "data.test": paths["east"]}
    federation = Federation(tmp_path, paths, at_sites, **PRIVATE, **settings)
    run = federation.start()
    assert "gain" in summary_of(tmp_path / "south")["sites"][0]["accuracy"]
    assert (tmp_path / "south/sites/south/model/model.json").exists()
    fields = {field["field"].split("/versions")[0] for line in federation.log("south") for field in line["fields"]}
    others = {field for field in fields if not field.startswith(("reply/", "versions/", "about/key"))}
    assert others <= {"version", "about/shape", "about/features", "about/encoder", "disclosed/shares_noise"}
    assert all(site.keys() == {"name", "samples"} and not site["samples"] for site in summary_of(run)["sites"])
    assert summary_of(run)["exchanges"] == 12
    # South's three dogs are under policy.min_rows, but leaving them out would let one row move the others.
    assert not any("kept out" in warning for warning in summary_of(tmp_path / "south")["warnings"])
    assert min(line["fewest_rows"] or math.inf for line in federation.log("south")) == 3
    assert charges(federation) == [1, 1, 1]


def test_runs_add_up_until_the_budget_refuses_one_in_the_handshake(federation):
    for out in ("first", "second"):
        federation.start(out=out)
        restart_all(federation)
    assert federation.budgets["east"].spent() == pytest.approx(4.463, abs=1e-3)
    federation.sent.clear()
    with pytest.raises(fedgeom.InputError, match="privacy budget"):
        federation.start(out="third")
    assert "from 4.46 to 5.6" in str(federation.handlers["east"].error)
    assert not replies_in(federation)
    assert charges(federation) == [2, 2, 2]


@pytest.mark.parametrize(
    ("policy", "settings", "reason"),
    [
        ({}, {"privacy.epsilon": None}, "not differentially private"),
        ({}, {"privacy.epsilon": 5}, "allows 4.5 in all"),
        ({}, {"privacy.epsilon": 4.5, "privacy.delta": 1e-3}, "allows 4.5 in all"),
        ({"policy.whole_noise": True}, {}, "whole_noise"),
    ],
)
def test_a_weaker_plan_is_refused_at_no_cost(federation, policy, settings, reason):
    federation.overrides["east"] |= policy
    federation.restart("east")
    with pytest.raises(fedgeom.InputError, match="cannot take part"):
        federation.start(**settings)
    assert reason in str(federation.handlers["east"].error)
    assert not replies_in(federation)
    assert charges(federation) == [0, 0, 0]


def test_a_restarted_site_sends_the_same_bytes_and_is_charged_once(federation):
    message = stopped_at(federation, 5)
    first = federation.sent[-3]
    for name in SITES:
        federation.restart(name, overwrite=False)
    assert federation.handlers["east"].answer(encode(message)) == first
    federation.start()
    assert charges(federation) == [1, 1, 1]
    assert federation.budgets["east"].charges()[0].mu == mu_for(3, 1e-5)


@pytest.mark.parametrize(("turn", "number"), [(LAST_GRADIENT, 8), (LAST_GRADIENT, 7), (0, 1)])
def test_no_release_is_made_more_often_than_the_budget_pays_for(federation, turn, number):
    message = stopped_at(federation, turn)
    forged = message | {"turn": turn + 1, "request": message["request"] | {"number": number}}
    answer = decode(federation.handlers["east"].answer(encode(forged)))
    assert (answer.get("fault"), "reply" in answer) == ("repeated", False)


def test_a_run_that_is_begun_again_under_its_old_id_is_charged_again(tmp_path, paths):
    federation = Federation(tmp_path, paths, BUDGET, **PRIVATE)
    message = stopped_at(federation, 0)
    for _ in range(2):
        federation.handlers["east"].answer(encode(message | {"kind": "goodbye"}))
        federation.restart("east")
        answers = [federation.handlers["east"].answer(encode(message | {"kind": kind})) for kind in ("hello", "step")]
    assert decode(answers[0]).get("fault") == "budget"
    assert "reply" not in decode(answers[1])
    assert charges(federation) == [2, 1, 1]


def test_a_damaged_ledger_is_never_taken_for_an_empty_one(federation):
    federation.budgets["east"].path.write_text('{"format": 1, "charges": [{"mu": -1}]}')
    with pytest.raises(fedgeom.InputError, match="cannot take part"):
        federation.start()
    assert "is damaged" in str(federation.handlers["east"].error)
    assert not replies_in(federation)


def test_the_statement_gives_the_guarantee_that_the_policy_enforces(federation):
    invitation = federation.folder / "east.invitation"
    text = " ".join(cli("disclosure", invitation, "--set", "policy.epsilon=4.5").stdout.split())
    assert all(words in text for words in ("ε = 3 and δ = 1e-05", "at most 5.4%", "over ε = 4.5", "one other site"))
    assert "differential privacy is on" in text
    assert "no mathematical bound" not in text
    assert "less noise or none" in " ".join(cli("disclosure", invitation).stdout.split())
