"""What must hold for every method. A new method joins by a line in CASES."""

import signal
from dataclasses import asdict
from itertools import pairwise

import pytest
import torch
from helpers import FROM_PIXELS, TINY_NETWORK, blobs, build, close, contents, run_stages, same, swatches, take
from processes import answer_afresh, die_while_saving, exit_status_of

import fedgeom
from fedgeom.core.record import decode, encode, leaves, size_in_bytes
from fedgeom.core.store import Store
from fedgeom.methods import PARTS, rounds

CASES = {
    "fedavg": {},
    "fedavg, mlp": {"model.name": "mlp", "model.hidden": 16, "train.optimizer": "adam", "train.epochs": 2},
    "fedavg, isolated": {"train.restart": False, "train.weighting": "uniform", "train.fraction": 0.75},
    "sce": {},
    "fedrg": {},
    "fedrg, by visit": {"method.fedrg.schedule": "visit", "method.fedrg.shared_transition": True},
    "ggeur-local": {"method.ggeur-local.min_class_rows": 5},
    "ggeur": {},
    "fedrg+ggeur": {"method.ggeur.prototypes": True, "method.ggeur.coverage": 0.8},
    "fedjoint": {},
    "fedjoint+ggeur": {"method.ggeur.anchor": "global"},
}
ON_EMBEDDINGS_ONLY = {"ggeur"}
PIXELS = FROM_PIXELS | {"pixels.reuse": False}
CASES |= {f"{case}, pixels": PIXELS | CASES[case] for case in CASES if case in PARTS.keys() - ON_EMBEDDINGS_ONLY}
CASES |= {
    "fedavg, pixels, tuned": PIXELS
    | {"pixels.tuned": True, "model.name": TINY_NETWORK.replace("batchnorm", "dropout")},
    "sce, pixels, policies": PIXELS
    | {
        "pixels.pretrain": 0.1,
        "train.epochs": 3,
        "model.local": ["backbone.1.weight"],
        "model.frozen": ["backbone.0.*"],
    },
    "fedrg, pixels, by visit": PIXELS | {"method.fedrg.schedule": "visit", "method.fedrg.mask": "random"},
    "fedjoint, pixels, frozen": PIXELS | {"method.fedjoint.fine_tune": False},
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return request.param


def settings_of(case):
    return {"methods": [case.split(",")[0]], **CASES[case]}


def data(case, rows, **options):
    if "pixels" in case:
        return swatches(rows, **options)
    columns = blobs(rows, **options)
    return columns | {"embedding_2": columns["embedding"] + 0.1 * blobs(rows, seed=5, distance=0)["embedding"]}


def study(case, rows=240):
    return {
        "data": {"train": data(case, rows), "test": data(case, 100, seed=1)},
        "split": {"kind": "dirichlet", "sites": 4, "alpha": 3.0},
        "noise": {"kind": "symmetric", "rate": 0.2},
        "train": {"rounds": 12, "fraction": 0.5, "batch_size": 32, "learning_rate": 0.05},
    }


def run(case, out, **settings):
    (row,) = fedgeom.run(study(case), out=out, settings=settings_of(case) | settings, progress=False)
    return row


def trace(case, rows=240, settings=None, **options):
    return run_stages(*build(study(case, rows), settings_of(case) | (settings or {})), **options)


@pytest.fixture(scope="module")
def unbroken(case, tmp_path_factory):
    """A whole run's folder, and its row of the results."""
    before, out = torch.get_rng_state(), tmp_path_factory.mktemp("unbroken")
    row = run(case, out)
    assert torch.equal(before, torch.get_rng_state())
    return out, row


@pytest.fixture(scope="module")
def recorded(case, tmp_path_factory):
    """Every message of a run, and the folder with every version of its sites' memories."""
    folder = tmp_path_factory.mktemp("recorded")
    return trace(case, folder=folder / "checkpoint", save_every=0), folder


def models_and_audits(folder):
    return {
        name.partition("/")[2].partition("/")[2]: own
        for name, own in contents(folder).items()
        if "/model/" in name or "/sites/" in name
    }


def test_the_table_holds_every_method():
    assert {part for case in CASES for part in case.split(",")[0].split("+")} == set(PARTS)


def test_it_learns(unbroken):
    assert unbroken[1]["accuracy"] > 0.85


def test_a_killed_run_ends_with_the_bytes_of_an_unbroken_one(tmp_path, case, unbroken, capsys):
    """By the eleventh exchange every method has state on both sides."""
    assert exit_status_of(die_while_saving, study(case), settings_of(case), tmp_path, 11) == -signal.SIGKILL
    fedgeom.run(study(case), out=tmp_path, settings=settings_of(case))
    assert "after exchange 10 " in capsys.readouterr().err
    assert contents(tmp_path) == contents(unbroken[0])
    assert not list(tmp_path.glob("runs/*/.*"))


def test_the_seed_changes_the_result_and_the_test_data_does_not(tmp_path, case, unbroken):
    other = data(case, 50, classes=6, seed=7)
    run(case, tmp_path / "other data", **{"data.test": other, "data.validation": other})
    run(case, tmp_path / "other seed", seeds=[1])
    expected = models_and_audits(unbroken[0])
    assert models_and_audits(tmp_path / "other data") == expected
    assert (
        models_and_audits(tmp_path / "other seed")["model/weights.safetensors"] != expected["model/weights.safetensors"]
    )


def test_no_message_grows_with_a_site(case, recorded):
    def shapes(done):
        records = [{"up": response.reply, "down": r.message, "left": r.handouts} for r, response in done.engine.log]
        return {
            (path, leaf.shape) for record in records for path, leaf in leaves(record) if torch.is_tensor(leaf)
        }, max(
            size_in_bytes({"": leaf}) for record in records for _, leaf in leaves(record) if not torch.is_tensor(leaf)
        )

    assert shapes(recorded[0]) == shapes(trace(case, 480))


def test_a_site_that_sits_out_keeps_its_state(case, recorded):
    """Each visit starts from exactly the memory that the site's last one left, however long ago."""
    done, sat_out = recorded[0], False
    for name in done.ledger.sites:
        own = [(request, response) for request, response in done.engine.log if request.site == name]
        for (earlier, left), (later, _) in pairwise(own):
            assert later.versions == left.versions
            sat_out |= later.stage == earlier.stage and later.number > earlier.number + 1
    assert sat_out == any(isinstance(stage, rounds.Rounds) for stage in done.stages)


def test_a_site_step_gives_the_same_reply_and_memory_in_a_fresh_process(case, recorded):
    (done, folder), sites = recorded, list(recorded[0].stages[-1].sites)
    requests = {str(place): asdict(request) for place, (request, _) in enumerate(done.engine.log)}
    (folder / "requests").write_bytes(encode(requests))
    assert exit_status_of(answer_afresh, study(case), settings_of(case), folder) == 0

    answers = decode((folder / "answers").read_bytes())
    for place, (request, response) in enumerate(done.engine.log):
        kept = Store(folder / "checkpoint" / f"site-{sites.index(request.site)}").checkout(response.versions)
        assert same(answers[str(place)], {"reply": response.reply, "memory": kept})


@pytest.mark.parametrize("case", [case for case in CASES if "pixels" not in case], scope="module")
def test_two_sites_stacked_give_what_they_give_one_by_one(case, recorded, monkeypatch):
    stacks, train_stacked = [], rounds.train_stacked
    monkeypatch.setattr(rounds, "train_stacked", lambda *args: stacks.append(len(args[2])) or train_stacked(*args))
    stacked = trace(case, stack=True)
    assert (2 in stacks) == any(isinstance(stage, rounds.Rounds) for stage in stacked.stages)

    def outcome(done):
        replies = {str(place): response.reply for place, (_, response) in enumerate(done.engine.log)}
        return dict(leaves(replies | {site: done.memory(site) for site in done.ledger.sites}))

    expected, actual = outcome(recorded[0]), outcome(stacked)
    assert actual.keys() == expected.keys()
    for path, value in expected.items():
        value = torch.as_tensor(value).double()
        close(actual[path], value, tolerance=2e-4 * max(1, value.abs().max().item()))


AWKWARD_SITES = {
    "tiny, one class, copies": lambda y: [
        [0],
        [1, 2, 3],
        (y == "cat").nonzero()[0][:20],
        [*range(40)] * 3,
        slice(4, None),
    ],
    "no shared class": lambda y: [y < "cat", y >= "cat"],
}


@pytest.mark.parametrize("kind", AWKWARD_SITES)
def test_awkward_sites_work(tmp_path, case, kind):
    whole, settings = data(case, 200), {"train": {"rounds": 10, "batch_size": 32, "learning_rate": 0.05}}
    sites = [take(whole, rows) for rows in AWKWARD_SITES[kind](whole["label"])]
    done = fedgeom.fit(sites, test=data(case, 100, seed=1), out=tmp_path, settings=settings | settings_of(case))
    averages_all = done.summary["settings"].get("train", {}).get("restart", True) and "policies" not in case
    assert done.summary["test"]["accuracy"] > (0.7 if averages_all else 0.5)
