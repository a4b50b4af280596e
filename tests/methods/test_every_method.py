"""What must hold for every method. A new method joins by a line in CASES."""

import json
import signal
import subprocess
import sys
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from helpers import blobs, build, close, contents, run_stages, same, write_table

import fedgeom
from fedgeom.core.record import decode, encode, leaves, size_in_bytes
from fedgeom.core.site import Site
from fedgeom.core.store import Store
from fedgeom.methods import PARTS, rounds

CASES = {
    "fedavg": {},
    "fedavg, mlp": {"model.name": "mlp", "model.hidden": 16, "train.optimizer": "adam", "train.epochs": 2},
    "fedavg, isolated": {"train.restart": False, "train.weighting": "uniform"},
    "sce": {},
    "fedrg": {},
    "fedrg, by visit": {"method.fedrg.schedule": "visit", "method.fedrg.shared_transition": True},
    "ggeur-local": {"method.ggeur-local.min_class_rows": 5},
    "ggeur": {},
    "fedrg+ggeur": {"method.ggeur.prototypes": True, "method.ggeur.coverage": 0.8},
    "fedjoint": {},
    "fedjoint+ggeur": {"method.ggeur.anchor": "global"},
}
HERE = Path(__file__).parent


@pytest.fixture(params=CASES)
def case(request):
    return request.param


def settings_of(case):
    return {"methods": [case.split(",")[0]], **CASES[case]}


def study(folder, rows=400):
    train = blobs(rows)
    train["embedding_2"] = train["embedding"] + 0.1 * blobs(rows, seed=5, distance=0)["embedding"]
    return {
        "data": {
            "train": str(write_table(folder / f"train-{rows}.npz", train)),
            "test": str(write_table(folder / "test.npz", blobs(200, seed=1))),
        },
        "split": {"kind": "dirichlet", "sites": 4, "alpha": 1.0},
        "noise": {"kind": "symmetric", "rate": 0.2},
        "train": {"rounds": 10, "fraction": 0.5, "batch_size": 32},
    }


def run(folder, case, out, **settings):
    (row,) = fedgeom.run(study(folder), out=folder / out, settings=settings_of(case) | settings, progress=False)
    return row


def trace(tmp_path, case, rows=400, settings=None, **options):
    return run_stages(*build(study(tmp_path, rows), settings_of(case) | (settings or {})), **options)


def test_the_table_holds_every_method():
    assert {part for case in CASES for part in case.split(",")[0].split("+")} == set(PARTS)


def test_it_learns(tmp_path, case):
    assert run(tmp_path, case, "out", **{"train.rounds": 20})["accuracy"] > 0.85


def test_the_same_seed_gives_the_same_bytes(tmp_path, case):
    before = torch.get_rng_state()
    for out, seed in (("first", 0), ("again", 0), ("other", 1)):
        run(tmp_path, case, out, seeds=[seed])
    assert contents(tmp_path / "first") == contents(tmp_path / "again")
    first, other = (next(tmp_path.glob(f"{out}/runs/*/model/*.safetensors")) for out in ("first", "other"))
    assert first.read_bytes() != other.read_bytes()
    assert torch.equal(before, torch.get_rng_state())


def test_a_killed_run_ends_as_an_unbroken_one(tmp_path, case, capsys):
    job = {"study": study(tmp_path), "settings": settings_of(case), "out": str(tmp_path / "killed")}
    killed = subprocess.run([sys.executable, HERE / "die_while_saving.py", json.dumps(job)])
    assert killed.returncode == -signal.SIGKILL

    fedgeom.run(job["study"], out=job["out"], settings=job["settings"])
    assert "after exchange 10 " in capsys.readouterr().err
    run(tmp_path, case, "unbroken")
    assert contents(tmp_path / "killed") == contents(tmp_path / "unbroken")
    assert not list((tmp_path / "killed").glob("runs/*/.*"))


def test_no_message_grows_with_a_site(tmp_path, case):
    def shapes(rows):
        log = trace(tmp_path, case, rows).engine.log
        records = [{"up": response.reply, "down": r.message, "left": r.handouts} for r, response in log]
        return [
            [(path, leaf.shape if torch.is_tensor(leaf) else size_in_bytes({"": leaf})) for path, leaf in leaves(r)]
            for r in records
        ]

    assert shapes(400) == shapes(1200)


def test_a_site_that_sits_out_keeps_its_state(tmp_path, case):
    """Each visit starts from exactly the memory that the site's last one left, however long ago."""
    folder = tmp_path / "checkpoint"
    done = trace(tmp_path, case, folder=folder, save_every=0)
    _, samples = build(study(tmp_path), settings_of(case))
    sat_out = False
    for number, name in enumerate(samples):
        own = [(request, response) for request, response in done.engine.log if request.site == name]
        alone = Site(name, samples[name], done.stages, 0, Store(tmp_path / "never-written"))
        for (earlier, left), (later, _) in pairwise(own):
            assert later.versions == left.versions
            sat_out |= later.stage == earlier.stage and later.number > earlier.number + 1
        for request, response in own:  # This copy of the site is not there when others train.
            alone.answer(request)
            kept = Store(folder / f"site-{number}").checkout(response.versions)
            assert same(alone.store.checkout(response.versions), kept)
    assert sat_out != case.startswith("fedjoint")  # fedjoint asks every site every time.


def test_a_site_step_gives_the_same_reply_in_a_fresh_process(tmp_path, case):
    log = trace(tmp_path, case, folder=tmp_path / "checkpoint", save_every=0).engine.log
    requests = {str(place): asdict(request) for place, (request, _) in enumerate(log)}
    (tmp_path / "requests").write_bytes(encode(requests))
    job = {"study": study(tmp_path), "settings": settings_of(case), "folder": str(tmp_path)}
    subprocess.run([sys.executable, HERE / "answer_afresh.py", json.dumps(job)], check=True)

    replies = decode((tmp_path / "replies").read_bytes())
    assert same(replies, {str(place): response.reply for place, (_, response) in enumerate(log)})


def test_two_sites_stacked_give_what_they_give_one_by_one(tmp_path, case, monkeypatch):
    stacks, train_stacked = [], rounds.train_stacked
    monkeypatch.setattr(rounds, "train_stacked", lambda *args: stacks.append(len(args[2])) or train_stacked(*args))
    apart = trace(tmp_path, case, settings={"train.rounds": 3})
    assert stacks == []
    stacked = trace(tmp_path, case, settings={"train.rounds": 3}, stack=True)
    assert stacks == ([] if case.startswith("fedjoint") else [2, 2, 2])  # fedjoint has no local loop.

    def outcome(done):
        replies = {str(place): response.reply for place, (_, response) in enumerate(done.engine.log)}
        return dict(leaves(replies | {site: done.memory(site) for site in done.ledger.sites}))

    expected, actual = outcome(apart), outcome(stacked)
    assert actual.keys() == expected.keys()
    for path, value in expected.items():
        value = torch.as_tensor(value).double()
        close(actual[path], value, tolerance=1e-4 * max(1, value.abs().max().item()))


def test_test_data_changes_nothing_in_training(tmp_path, case):
    other = write_table(tmp_path / "other.npz", blobs(50, classes=6, seed=7))
    run(tmp_path, case, "first", **{"train.rounds": 3})
    run(tmp_path, case, "second", **{"train.rounds": 3, "data.test": other, "data.validation": other})
    first, second = (
        {name: own for name, own in contents(tmp_path / out).items() if "/model/" in name or "/sites/" in name}
        for out in ("first", "second")
    )
    assert first
    assert first == second


def awkward_sites():
    data = blobs(400)
    x, y = data["embedding"], data["label"]
    first_two = (y == "ant") | (y == "bee")
    return {
        "smaller than a batch": {"a": (x[:1], y[:1]), "b": (x[1:4], y[1:4]), "c": (x[4:], y[4:])},
        "one class": {"a": (x[y == "cat"][:40], y[y == "cat"][:40]), "b": (x, y)},
        "no shared class": {"a": (x[first_two], y[first_two]), "b": (x[~first_two], y[~first_two])},
        "duplicated rows": {"a": (x[:150].repeat(3, 0), y[:150].repeat(3)), "b": (x, y)},
    }


@pytest.mark.parametrize("kind", awkward_sites())
def test_awkward_sites_work(tmp_path, case, kind):
    settings = settings_of(case) | {"train.rounds": 15}
    done = fedgeom.fit(awkward_sites()[kind], test=blobs(200, seed=1), out=tmp_path, settings=settings)
    assert done.summary["test"]["accuracy"] > 0.7
