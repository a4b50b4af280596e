"""Each method's own mechanism moves the weights, and its coefficient switches that off."""

from functools import cache

import pytest
import torch
from helpers import FROM_PIXELS, NO_REPORTS, blobs, samples_of, simulate, swatches, take, task_for

import fedgeom
from fedgeom import InputError
from fedgeom.methods.registry import FAMILIES, PARTS

HIDDEN = {"model.name": "mlp", "model.hidden": 12, "train.learning_rate": 0.05}
SWITCHES = {
    "fedprox": ("fedavg", {"mu": 0}),
    "moon": ("fedavg", {"mu": 0}),
    "feddisco": ("fedavg", {"a": 0, "b": 0}),
    "fedsam": ("fedavg", {"rho": 0, "swa": False}),
    "fedinit": ("fedavg", {"beta": 0}),
    "fedopt": ("fedavg", {"server": "momentum", "beta1": 0}),
    "fedproto": ("fedavg", {"weight": 0}),
    "fedntd": ("fedavg", {"beta": 0}),
    "fedmix": ("fedavg", {"mix": 0}),
    "fedfa": ("fedavg", {"chance": 0}),
    "fedgen": ("fedavg", {"generated_weight": 0, "teacher_weight": 0, "generator_steps": 1}),
    "ggeur-local": ("fedavg", {"weight": 0}),
    "sce": ("fedavg", {"alpha": 1, "beta": 0}),
    "fedrom": ("sce", {"weight": 0}),
}
"""The method that each builds on, and the settings under which it is that method."""
UNSWITCHED = {
    **dict.fromkeys(("scaffold", "ccvr", "fedlsr", "fedcorr", "fedclean", "fedcni", "fednoro", "pooled"), "fedavg"),
    "feddyn": "fedprox",
    "fedelc": "fednoro",
}
ELSEWHERE = {"fedexp", "fed3r", "solo", *(part.name for family in ("main", "CLIP") for part in FAMILIES[family])}


@cache
def weights(method, from_pixels=False, **method_settings):
    settings = {f"method.{method}.{key}": value for key, value in method_settings.items()}
    shorter = FROM_PIXELS | {"train.rounds": 3, "train.learning_rate": 0.05, "split.sites": 3}
    model = simulate(method, (shorter if from_pixels else HIDDEN) | settings).model
    return torch.cat([model[name].flatten() for name in sorted(model) if not name.startswith("input")])


def gap(first, second):
    return (first - second).abs().max()


def test_every_method_is_covered():
    assert {*SWITCHES, *UNSWITCHED, *ELSEWHERE} == set(PARTS)


@pytest.mark.parametrize("from_pixels", [False, True], ids=["embeddings", "pixels"])
@pytest.mark.parametrize("method", SWITCHES)
def test_it_acts_unless_switched_off(method, from_pixels):
    base, off = SWITCHES[method]
    assert gap(weights(method, from_pixels, **off), weights(base, from_pixels)) < 2e-6
    assert gap(weights(method, from_pixels), weights(base, from_pixels)) > 1e-4


@pytest.mark.parametrize("method", UNSWITCHED)
def test_it_differs_from_what_it_builds_on(method):
    assert gap(weights(method), weights(UNSWITCHED[method])) > 1e-3


@pytest.mark.parametrize("method", ["moon", "fedinit", "fedproto", "fedgen", "scaffold"])
def test_the_first_round_is_fedavgs_and_the_second_is_not(method):
    ours, plain = (simulate(name, HIDDEN | {"train.rounds": 2}).models for name in (method, "fedavg"))
    gaps = [gap(ours[round]["hidden.weight"], plain[round]["hidden.weight"]) for round in (0, 1)]
    assert gaps[0] < 1e-6 < 1e-5 < gaps[1]


@pytest.mark.parametrize("host", ["fedavg", "scaffold", "moon", "feddyn", "fedopt", "fedproto", "fedntd"])
def test_ggeur_acts_on_each_host_of_the_slides_unless_there_is_nothing_to_fill(host):
    settings = HIDDEN | {"train.rounds": 2}
    alone = simulate(host, settings).model["hidden.weight"]
    filled, unfilled = (simulate(f"{host}+ggeur", settings | {"method.ggeur.per_class": rows}) for rows in (60, 1))
    assert torch.equal(unfilled.model["hidden.weight"], alone)
    assert gap(filled.model["hidden.weight"], alone) > 1e-3


@pytest.mark.parametrize("host", ["moon", "fedsam", "fedrg", "fedcorr", "fedjoint", "fed3r"])
def test_ccvr_changes_the_last_layer_of_any_host_and_nothing_else(host):
    alone, calibrated = (simulate(name, HIDDEN) for name in (host, f"{host}+ccvr"))
    changed = {name for name, tensor in calibrated.model.items() if not torch.equal(tensor, alone.model[name])}
    assert changed - {"class_shares"} == {"classifier.weight", "classifier.bias"}
    assert torch.equal(alone.models[-1]["classifier.weight"], calibrated.models[-2]["classifier.weight"])


@pytest.mark.parametrize(
    ("method", "settings", "warning"),
    [
        ("fedproto", {}, "fedproto: a linear head has no features"),
        ("fedrom", {}, "trains as sce does"),
        ("fedcni", {}, "pull to prototypes does nothing"),
        ("fedntd", {"data.train": blobs(classes=2)}, "with two classes it is FedAvg"),
        ("feddisco", {"train.fraction": 0.1}, "with one site in a round"),
        ("fedexp", {"train.fraction": 0.1}, "never extrapolates"),
        ("fedelc", {}, "hardly ever change"),
        ("fedprox", {"train.restart": False}, "no site receives the average"),
        ("fedprox", {"train.batch_size": 500}, "one step"),
        ("pooled+ggeur", {}, "nothing to fill"),
        ("fedclean", {"method.fedclean.private_epochs": 1}, "take 3 rounds"),
        ("fedrom", FROM_PIXELS | {"data.train": swatches(40), "model.frozen": ["backbone.*"]}, "a frozen backbone"),
    ],
)
def test_a_combination_that_does_nothing_is_warned_of(tmp_path, capsys, method, settings, warning):
    study = {"methods": [method], "data": {"train": blobs()}, "split": {"sites": 3}, "train": {"rounds": 2}}
    (row,) = fedgeom.run(study | {"report": NO_REPORTS}, out=tmp_path, settings=settings)
    assert warning in capsys.readouterr().err
    assert any(warning in text for text in fedgeom.Run(tmp_path / "runs" / row["run"]).summary["warnings"])


@pytest.mark.parametrize("method", ["pooled", "solo"])
def test_a_yardstick_is_not_warned_of_an_average_that_it_never_takes(method):
    assert PARTS[method]().cautions(task_for({"a": samples_of([[0]], [0])}, 2, restart=False)) == []


@pytest.mark.parametrize(
    ("method", "message"),
    [("solo+ccvr", "one shared model"), ("zeroshot", "needs a CLIP encoder"), ("ccvr+sce", "Name one method")],
)
def test_a_combination_that_cannot_work_is_refused(tmp_path, method, message):
    with pytest.raises(InputError, match=message):
        fedgeom.fit([blobs()], method=method, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("method", "extra"), [("fednoro", {}), ("ccvr", {"method.ccvr.calibration_epochs": 100})])
def test_a_model_that_is_balanced_already_is_not_balanced_twice(tmp_path, method, extra):
    data = blobs(900, classes=2, distance=1.5)
    skewed = take(data, (data["label"] == "bee") | (torch.arange(900) < 90).numpy())
    test = fedgeom.fit([skewed], test=data, method=method, out=tmp_path, settings={"train.rounds": 20} | extra).summary[
        "test"
    ]
    assert test["positive"] == "ant"
    assert test["balanced_prediction"]["balanced_accuracy"] == test["balanced_accuracy"] > 0.75


def test_without_restarts_a_site_carries_its_model_into_a_later_stage():
    done = simulate("fednoro", {"train.restart": False, "method.fednoro.warm_up": 0.75, "train.learning_rate": 1e-5})
    assert gap(*(done.memory("site-0")[stage]["weights"]["classifier.weight"] for stage in ("train", "robust"))) < 1e-3
