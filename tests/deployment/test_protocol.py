"""A coordinator and its sites in one process, over a wire that can be made to fail in any way."""

import errno
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from browser import visit
from consortium import (
    CLASSES,
    MARK,
    OPEN,
    SITES,
    Crash,
    Federation,
    at_step,
    crash,
    local_run,
)
from helpers import blobs, contents, rows_of, summary_of, swatches, take, write_table
from pictures import COLOURS, save_tiny_encoder, site_rows, write_site

import fedgeom
from fedgeom.core.record import decode, encode, map_leaves
from fedgeom.core.site import Site
from fedgeom.deployment.consent import site_entries
from fedgeom.deployment.site import participation
from fedgeom.engines.remote.messages import parse_message
from fedgeom.methods.registry import FAMILIES
from fedgeom.utils.lazy import torch

pytestmark = pytest.mark.usefixtures("stopped_clock")
QUORUM = {"federation.missing": "quorum", "federation.patience": 5}
EVERY_METHOD = [
    part.name for family, parts in FAMILIES.items() for part in parts if family != "CLIP" and part.name != "pooled"
]
CHEAP = {
    "model.name": "mlp",
    "model.hidden": 4,
    "method.fedclean.private_epochs": 2,
    "method.fedgen.generator_steps": 1,
}


@pytest.fixture
def federation(tmp_path, paths):
    return Federation(tmp_path, paths)


def spoilt(change):
    def act(answer):
        record = decode(answer)
        return [
            encode(
                record
                | {"reply": map_leaves(lambda leaf: change(leaf) if torch.is_tensor(leaf) else leaf, record["reply"])}
            )
        ]

    return act


@pytest.mark.parametrize("method", [*EVERY_METHOD, "scaffold+ggeur"])
def test_every_method_gives_what_the_local_engine_does(tmp_path, paths, method):
    federation = Federation(tmp_path, paths, OPEN | {"report.pages": False}, **CHEAP)
    federation.start(method, **{"report.pages": False})
    federation.assert_equals_local(method, CHEAP)
    assert (tmp_path / "run/model").exists() == (method != "solo")
    assert max(Counter((line["kind"], line["turn"]) for line in federation.log("east")).values()) == 1


@pytest.mark.parametrize("method", EVERY_METHOD)
@pytest.mark.slow
def test_every_method_goes_on_with_a_quorum_wherever_it_says_it_can(tmp_path, paths, method):
    federation = Federation(tmp_path, paths, OPEN | {"report.pages": False}, **CHEAP)

    alone = ["train"] * (method == "fedcorr")  # Its one clean site is then the whole cohort.

    def tamper(site, message, answer):
        stage = federation.handlers[site]._participation._stages.get(message.get("request", {}).get("stage"))
        lost = (
            stage
            and stage.tolerates_absence
            and stage.name not in ("closing", *alone)
            and site == SITES[message["turn"] % 3]
        )
        return [] if lost else [answer]

    federation.tamper = tamper
    run = federation.start(method, **QUORUM | {"report.pages": False})
    assert summary_of(run)["exchanges"] > 1
    assert all(np.isfinite(fedgeom.load(tmp_path / name).predict_proba(blobs(5))).all() for name in SITES)


def test_from_pixels_with_a_threshold_and_test_data(tmp_path):
    sites = {name: swatches(24, classes=2, seed=seed) for seed, name in enumerate("ab")}
    settings = {"model.name": "resnet-small", "model.image_size": 8, "decision.threshold": 0.3, "train.rounds": 2}
    federation = Federation(tmp_path, sites, classes=CLASSES[:2], **settings)
    run = federation.start("fedrg", **{"train.rounds": 2, "data.test": swatches(20, classes=2, seed=5)})
    federation.assert_equals_local("fedrg", settings)
    assert summary_of(run)["test"] == summary_of(tmp_path / "a")["test"]
    assert json.loads((tmp_path / "a/model/model.json").read_text())["decision"]["threshold"] == 0.3


@pytest.mark.parametrize("method", ["fedjoint", "scaffold"])
def test_no_fault_loses_anything_or_applies_anything_twice(federation, method, monkeypatch):
    worked, finish, delayed = Counter(), Site.finish, []

    def counted(self, request, outcome):
        if self.name in SITES:  # Each site also fits by itself, under another name, to see what it gained.
            worked[self.name, request.stage, request.number] += 1
        return finish(self, request, outcome)

    def killed(answer):
        federation.restart("north")
        return []

    faults = [
        at_step(1, "north", killed),
        at_step(1, "east", spoilt(lambda leaf: leaf * torch.nan)),
        at_step(1, "south", lambda answer: delayed.append(answer) or [None]),
        at_step(2, "south", lambda answer: [*delayed, answer, answer]),
        at_step(2, "east", spoilt(lambda leaf: torch.atleast_1d(leaf)[..., :1])),
        at_step(3, "east", lambda answer: [answer[:-9]]),
        at_step(3, "south", crash),
        at_step(0, "north", spoilt(lambda leaf: leaf[None])),
        at_step({"fedjoint": 9, "scaffold": 5}[method], "south", crash),
    ]

    def tamper(site, message, answer):
        return next((arriving for fault in faults if (arriving := fault(site, message, answer)) != [answer]), [answer])

    federation.tamper = tamper
    with monkeypatch.context() as patched:
        patched.setattr(Site, "finish", counted)
        for _ in range(2):
            with pytest.raises(Crash):
                federation.start(method)
            federation.restart("east")
        federation.start(method)
    assert set(worked.values()) == {1}
    federation.assert_equals_local(method)
    assert not [*federation.folder.glob("*/.state"), *federation.folder.glob("*/.checkpoint")]


def test_a_site_that_keeps_sending_nonsense_is_awaited_until_it_is_restarted(federation):
    federation.tamper = at_step(2, "east", spoilt(lambda leaf: leaf * torch.inf), times=3)
    with pytest.raises(Crash, match="waiting"):
        federation.start()
    assert federation.awaited() == {"east": "its reply held a number that is not finite"}
    federation.start()
    federation.assert_equals_local()


def test_of_two_sites_that_disagree_in_shape_neither_is_believed(tmp_path, paths):
    federation = Federation(tmp_path, {name: paths[name] for name in SITES[:2]})
    federation.tamper = at_step(0, "east", spoilt(lambda leaf: leaf[..., :1]), times=9)
    with pytest.raises(fedgeom.FedgeomError, match="another shape"):
        federation.start(**{"federation.missing": "stop"})


def test_of_two_sites_the_sound_one_is_asked_again_once_the_other_is_mended(tmp_path, paths):
    federation, spoil = (
        Federation(tmp_path, {name: paths[name] for name in SITES[:2]}),
        spoilt(lambda leaf: leaf[..., :1]),
    )
    federation.tamper, receive = at_step(0, "east", spoil, times=3), federation.receive
    federation.receive = lambda: (federation.idle == 5 and federation.restart("east")) or receive()
    federation.start()
    federation.assert_equals_local()


@pytest.mark.parametrize(("method", "turn"), [("fedmix", 1), ("fednoro", 2), ("fedjoint", 3)])
def test_a_wrong_shape_is_caught_in_any_field_and_in_a_lone_reply(federation, method, turn):
    spoil = at_step(turn, "east", spoilt(lambda leaf: leaf[..., :1] if leaf.ndim else leaf))
    alone = [at_step(turn, name, lambda answer: []) for name in SITES[1:] if method == "fedjoint"]
    federation.tamper = lambda *given: next(
        (arriving for fault in (spoil, *alone) if (arriving := fault(*given)) != [given[2]]), [given[2]]
    )
    federation.start(method, **QUORUM | {"federation.quorum": 0.3})
    assert Counter(line["turn"] for line in federation.log("east") if line["kind"] == "step")[turn] == 2


def test_a_site_that_comes_back_with_other_data_is_asked_about_it_again(tmp_path, paths):
    federation = Federation(tmp_path, paths)

    def east_returns(site, message, answer):
        if (site, message["kind"]) == ("south", "hello"):
            federation.paths = paths | {"east": blobs(50)}
            federation.restart("east")
        return [answer]

    federation.tamper = east_returns
    assert summary_of(federation.start())["sites"][0]["samples"] == 50


def test_a_site_that_missed_the_goodbye_keeps_its_results_from_the_next_run(federation, tmp_path):
    send = federation.send
    federation.send = lambda site, content: parse_message(content)["kind"] != "goodbye" and send(site, content)
    federation.start()
    before = contents(tmp_path / "east")
    federation.restart("east", overwrite=False)
    with pytest.raises(Crash, match="waiting"):
        federation.start("fedavg", out="second")
    assert all(handler.finished and handler.dismissed for handler in federation.handlers.values())
    assert contents(tmp_path / "east") == before
    with pytest.raises(fedgeom.InputError, match="another command"):
        federation.start(out="east", overwrite=True)


def test_a_class_that_no_site_may_train_on_is_not_flagged(tmp_path):
    def few_dogs(data):
        return take(data, np.cumsum(dogs := data["label"] == "dog") * dogs <= 4)

    run = Federation(tmp_path, {name: few_dogs(blobs(120, seed=seed)) for seed, name in enumerate(SITES)}, {}).start()
    assert "No site trained on 'dog'" in " ".join(summary_of(run)["warnings"])
    dogs = [row for row in rows_of(tmp_path / "east/sites/east/audit.csv") if row["label"] == "dog"]
    assert [(row["p_wrong"], row["flagged"]) for row in dogs] == [("0.000000", "false")] * 4


def test_the_rule_stop_names_the_site_and_the_run_resumes(federation):
    federation.tamper = at_step(3, "north", lambda answer: [])
    with pytest.raises(fedgeom.FedgeomError, match=r"while waiting for 'north' \(working\)"):
        federation.start(**{"federation.missing": "stop", "federation.patience": 5})
    federation.start()
    federation.assert_equals_local()


def test_a_quorum_averages_those_who_answered_and_says_who_did_not(federation):
    def gone(answer):
        federation.states["south"] = "not connected"
        return []

    federation.tamper = at_step(1, "south", gone)
    run = federation.start("fedavg", **QUORUM | {"train.rounds": 1})
    replies = [answer["reply"] for answer in map(decode, federation.sent) if "weights" in answer.get("reply", {})][:2]
    mean = sum(reply["weights"]["classifier.bias"] for reply in replies) / sum(reply["share"] for reply in replies)
    assert torch.equal(fedgeom.load(run)._classifier.weights["classifier.bias"], mean)
    assert "without 'south' in 2 of its exchanges. It got no model" in summary_of(run)["warnings"][-1]


@pytest.mark.parametrize(("turn", "quorum"), [(0, 0.5), (2, 0.9)])
def test_a_survey_or_too_few_answers_means_waiting_even_with_a_quorum(federation, turn, quorum):
    federation.tamper = at_step(turn, "south", lambda answer: [])
    with pytest.raises(Crash, match="waiting"):
        federation.start(**QUORUM | {"federation.quorum": quorum})
    assert federation.awaited() == {"south": "working"}


def test_a_revoked_site_ends_the_run_unless_a_quorum_will_do(federation):
    federation.tamper = at_step(3, "south", lambda answer: federation.states.update(south="revoked") or [])
    with pytest.raises(fedgeom.FedgeomError, match="'south', which was revoked"):
        federation.start()
    run = federation.start(**{"federation.missing": "quorum"})
    assert np.mean(fedgeom.load(run).predict(test := blobs(200, seed=7)) == test["label"]) > 0.9


def test_the_reply_of_a_site_that_is_revoked_before_the_exchange_ends_is_discarded(federation):
    federation.tamper = at_step(1, "south", lambda answer: federation.states.update(south="revoked") or [answer])
    run = federation.start("fedavg", **{"federation.missing": "quorum", "train.rounds": 1})
    assert "without 'south' in 2 of its exchanges" in summary_of(run)["warnings"][-1]


def test_a_site_whose_disk_fills_says_so_and_leaves_and_its_restart_carries_on(federation, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device", "state")

    with monkeypatch.context() as patched:
        federation.tamper = at_step(
            2, "south", lambda answer: patched.setattr(participation, "write_bytes", full) or [answer]
        )
        with pytest.raises(Crash, match="waiting"):
            federation.start()
    assert "ran out of disk" in federation.awaited()["east"]
    assert federation.handlers["east"].error.errno == errno.ENOSPC
    for name in SITES:
        federation.restart(name)
    federation.start()
    federation.assert_equals_local()


def test_divergence_ends_the_run_and_the_sites_take_the_next(federation):
    with pytest.raises(fedgeom.FedgeomError, match=r"diverged at .*learning_rate"):
        federation.start("fedavg", **{"train.learning_rate": 1e30})
    federation.start("fedavg", overwrite=True)
    federation.assert_equals_local("fedavg")


def test_a_site_whose_data_or_state_changed_mid_run_says_so_and_spoils_nothing(federation, tmp_path):
    federation.tamper = at_step(3, "south", crash)
    with pytest.raises(Crash):
        federation.start()
    original, federation.paths = federation.paths, federation.paths | {"east": blobs(50)}
    kept = shutil.move(tmp_path / "north/.state", tmp_path / "kept")
    for name in SITES:
        federation.restart(name)

    def leave_after_a_fault(site, message, answer):
        federation.states[site] = "not connected" if "fault" in decode(answer) else "connected"
        return [answer]

    federation.tamper = leave_after_a_fault
    with pytest.raises(Crash, match="waiting"):
        federation.start()
    assert [word in federation.awaited()[name] for name, word in (("east", "changed"), ("north", "--out"))] == [
        True
    ] * 2
    assert "content of data.sites.east has changed" in str(federation.handlers["east"].error)

    federation.paths, federation.states = original, {}
    shutil.move(kept, tmp_path / "north/.state")
    for name in SITES:
        federation.restart(name)
    federation.start()
    with pytest.raises(fedgeom.InputError, match="holds another run"):
        federation.start(seeds=1)
    federation.assert_equals_local()


def test_under_the_default_policy_a_small_class_is_audited_but_shapes_nothing_that_leaves(tmp_path, paths):
    sent = []
    for number, shift in enumerate((0, 5)):
        south = dict(np.load(paths["south"]))
        south["embedding"][south["label"] == "dog"] += shift
        federation = Federation(tmp_path / str(number), paths | {"south": south}, policy={})
        federation.start("fedjoint+ggeur")
        sent.append([encode(decode(answer).get("reply", {})) for answer in federation.sent])
    assert sent[0] == sent[1]
    assert min(line["fewest_rows"] for name in SITES for line in federation.log(name) if line["fewest_rows"]) >= 5
    assert len(rows_of(federation.folder / "south/sites/south/audit.csv")) == len(south["label"])
    dogs = [row for row in rows_of(tmp_path / "0/south/sites/south/audit.csv") if row["label"] == "dog"]
    original = dict(np.load(paths["south"]))
    predicted = dict(zip(original["id"], fedgeom.load(tmp_path / "0/south").predict(original), strict=True))
    assert [row["suggested"] for row in dogs] == [predicted[row["id"]] for row in dogs]
    assert [row["flagged"] for row in dogs] == [str(row["suggested"] != "dog").lower() for row in dogs] != []
    assert "'dog': under 5 rows here" in summary_of(federation.folder / "south")["warnings"][0]


@pytest.mark.parametrize(
    ("policy", "method", "settings", "told", "kept"),
    [
        ({"policy.refuse": ["ggeur"]}, "sce+ggeur", {}, "refuses this method", "asked for sce"),
        ({"policy.allow": ["fedjoint"]}, "fedavg", {}, "refuses this method", "asked for fedavg"),
        ({"policy.min_rows": 3}, "fedmix", {"method.fedmix.group_rows": 2}, "so few rows", "statistic of 2 rows"),
    ],
)
def test_a_policy_refuses(tmp_path, paths, policy, method, settings, told, kept):
    federation = Federation(tmp_path, paths, by_site={"north": policy})
    with pytest.raises(fedgeom.InputError, match=f"'north' cannot take part: its policy .*{told}"):
        federation.start(method, **settings)
    assert kept in str(federation.handlers["north"].error)
    assert [field["field"] for field in federation.log("north")[-1]["fields"]] == ["version", "fault"]


def test_the_log_has_every_message_with_its_fields_shapes_and_bytes(federation):
    federation.start("fedavg")
    assert sorted(line["bytes"] for name in SITES for line in federation.log(name)) == sorted(map(len, federation.sent))
    line = federation.log("east")[2]
    assert line["stage"] == "train"
    assert {"field": "reply/weights/classifier.weight", "shape": [4, 8], "bytes": 128} in line["fields"]


def test_the_report_shows_a_sites_figures_only_if_it_agrees(tmp_path, paths, page):
    consent = {"north": {"policy.share_noise_rate": True}, "east": {"policy.share_class_counts": True}}
    federation = Federation(tmp_path, paths, by_site=consent)
    run = federation.start(**{"data.test": write_table(tmp_path / "test.npz", blobs(100, seed=9))})
    east, north, south = summary_of(run)["sites"]
    assert north == {key: summary_of(tmp_path / "north")["sites"][0][key] for key in (*east, "flagged", "noise_rate")}
    assert list(east) == list(south) == ["name", "samples"]
    visit(page, run / "report.html")
    assert page.locator(".shaded >> nth=1 >> tbody th").all_inner_texts() == ["east"]
    assert page.inner_text("#sites").count("not shared") == 2
    assert "not shared by “east” and “south”" in page.inner_text(".answers")
    fedgeom.report(run)


def test_what_a_site_gained_stays_there_unless_it_agrees(tmp_path, paths):
    test = write_table(tmp_path / "test.npz", blobs(100, seed=9))
    by_site = {"north": {"policy.share_accuracy": True, "data.test": test}, "east": {"data.test": test}}
    federation = Federation(tmp_path, paths, by_site=by_site)
    run = federation.start()
    local = {name: summary_of(tmp_path / name)["sites"][0]["accuracy"] for name in SITES}
    assert [figures["source"] for figures in local.values()] == ["test", "test", "out-of-fold"]
    assert all((tmp_path / name / "sites" / name / "report.html").exists() for name in SITES)
    del local["north"]["recall"]
    assert [site.get("accuracy") for site in summary_of(run)["sites"]] == [None, local["north"], None]
    assert "What each site gained" in (run / "report.html").read_text()
    assert ["disclosed/accuracy" in str(federation.log(name)) for name in SITES] == [False, True, False]
    for damage in ({"gain": "much"}, {"intervals": {"alone": [0.5]}}, {"shared": 2.0}):
        assert "accuracy" not in site_entries({"north": 9}, {"north": {"accuracy": local["north"] | damage}}, 4)[0]


@pytest.mark.parametrize("method", ["fedcorr", "fednoro"])
@pytest.mark.parametrize("everyone", [False, True])
def test_a_methods_verdict_on_the_sites_takes_everyones_consent(tmp_path, paths, method, everyone):
    policy, by_site = OPEN | {"policy.share_noise_rate": True}, {"east": {"policy.share_noise_rate": everyone}}
    summary = summary_of(Federation(tmp_path, paths, policy, by_site).start(method))
    assert summary["details"] == (
        summary_of(local_run(paths, method, tmp_path / "local"))["details"] if everyone else {}
    )


def test_an_error_at_a_site_stays_there(federation, monkeypatch):
    def fail(self, request, outcome):
        raise ValueError(f"{MARK}1.png is a dog")

    monkeypatch.setattr(Site, "finish", fail)
    with pytest.raises(fedgeom.FedgeomError, match="its own terminal shows"):
        federation.start(**{"federation.missing": "stop"})
    assert not [answer for answer in federation.sent if MARK.encode() in answer or b"dog" in answer]


@pytest.mark.parametrize(
    "change",
    [
        {"plan": {"method": "evil.py:Method"}},
        {"plan": {"tables": {"model": {"name": "os:abort"}}}},
        {"plan": {"tables": {"data": {"sites": {"east": "elsewhere"}}}}},
        {"run": "../elsewhere"},
        {"request": {"versions": {"../other": 0}}},
        {"request": {"handouts": {"../other": {}}}},
    ],
)
def test_a_message_can_name_no_code_and_no_file(federation, change):
    messages = []
    federation.tamper = lambda site, message, answer: (
        messages.append(message) or [answer] * (message["kind"] == "hello")
    )
    with pytest.raises(Crash):
        federation.start("fedavg")
    message = next(sent for sent in messages if sent["kind"] == "step") | {"turn": 1}
    message |= {key: message[key] | value if isinstance(value, dict) else value for key, value in change.items()}
    federation.restart("east")
    assert decode(federation.handlers["east"].answer(encode(message)))["fault"] == "settings"


def test_the_handshake_names_the_site_with_another_version_classes_or_width(tmp_path, paths):
    federation = Federation(tmp_path / "a", paths)
    federation.tamper = lambda site, message, answer: [
        encode(decode(answer) | {"version": "9.9"}) if site == "north" else answer
    ]
    with pytest.raises(fedgeom.InputError, match=r"'north' has fedgeom 9\.9"):
        federation.start()

    federation = Federation(tmp_path / "b", paths)
    federation.invitations["south"] = federation.invitations["south"].model_copy(update={"classes": [*CLASSES, "eel"]})
    federation.restart("south")
    with pytest.raises(fedgeom.InputError, match="'south' cannot take part: its invitation lists other classes"):
        federation.start()

    federation = Federation(tmp_path / "c", paths | {"east": blobs(width=5)})
    with pytest.raises(fedgeom.InputError, match=r"differs at 'east'.\n.*'north', 'south': \[8\]\n.*'east': \[5\]"):
        federation.start()
    assert {line["kind"] for line in federation.log("north")} == {"hello"}


def test_images_another_encoder_or_size_and_the_next_run_with_corrections(tmp_path, encoder):
    sites = {name: write_site(tmp_path / MARK / name, site_rows(100, seed, wrong=8)) for seed, name in enumerate("ab")}
    other = save_tiny_encoder(tmp_path / "other", "resnet", seed=1)
    policy, settings = {"encoder.name": encoder}, {"encoder.name": encoder, "encoder.image_size": 32}
    federation = Federation(tmp_path, sites, policy, {"b": {"encoder.name": other}}, COLOURS, **settings)
    with pytest.raises(fedgeom.InputError, match="encoder must be the same everywhere, and differs at 'b'"):
        federation.start()
    federation.overrides["b"] = policy
    federation.restart("b")
    with pytest.raises(fedgeom.InputError, match="preprocessing must be the same everywhere, and differs at 'a', 'b'"):
        federation.start(**{"encoder.image_size": 40})

    run = federation.start()
    assert list(fedgeom.load(run).predict(sites["a"])) == list(fedgeom.load(tmp_path / "b").predict(sites["a"]))
    assert "data:image/png" in (tmp_path / "a/sites/a/audit.html").read_text()
    theirs = b"".join(
        [
            *federation.sent,
            *(path.read_bytes() for folder in (run, tmp_path / "home") for path in folder.rglob("*") if path.is_file()),
        ]
    )
    assert not [word for word in (MARK.encode(), b".png", b"\x89PNG", b"image/png") if word in theirs]

    first = rows_of(tmp_path / "a/sites/a/audit.csv")[0]
    federation.overrides["a"] = policy | {
        "data.corrections": [{"site": ["a"], "id": [first["id"]], "label": [first["suggested"]]}]
    }
    for name in sites:
        federation.restart(name)
    before = contents(run)
    federation.start(out="second")
    review = summary_of(tmp_path / "a")["review"]
    assert (review["relabelled"], review["before"]["flagged"] > 0, contents(run) == before) == (1, True, True)


def test_a_site_with_one_class_or_other_spellings_joins_and_one_with_a_strange_class_is_told(tmp_path, paths):
    only_cats = blobs(40) | {"label": ["CAT "] * 40}
    Federation(tmp_path / "a", paths | {"east": only_cats}).start()
    assert {row["label"] for row in rows_of(tmp_path / "a/east/sites/east/audit.csv")} == {"cat"}
    with pytest.raises(fedgeom.InputError, match='--rename-class "catt=cat"'):
        Federation(tmp_path / "b", {"east": only_cats | {"label": ["catt"] * 40}})
    with pytest.raises(fedgeom.InputError, match="ask the coordinator for a new invitation") as refused:
        Federation(tmp_path / "d", {"east": only_cats | {"label": ["grade3"] * 40}}, classes=["grade1", "grade2"])
    assert "rename" not in str(refused.value)
    with pytest.raises(fedgeom.InputError, match="No class here has 5 rows"):
        Federation(tmp_path / "c", {"east": blobs(12)}, policy={})


def test_a_site_gets_the_verdict_that_fit_gives_and_keeps_it_to_itself(federation, tmp_path, paths):
    coordinators, local = summary_of(federation.start()), summary_of(local_run(paths, "fedjoint", tmp_path / "local"))
    for expected in local["sites"]:
        summary = summary_of(tmp_path / expected["name"])
        assert summary["sites"][0]["trust"] == expected["trust"]
        assert min(summary["exchanges"], summary["bytes_up"]) > 0
    assert not any("trust" in site for site in coordinators["sites"])
