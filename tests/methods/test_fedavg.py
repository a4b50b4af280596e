import math
from dataclasses import replace

import pytest
import torch
from helpers import blobs, close, run_stages, same, samples_of, simulate, task_for

from fedgeom.core.random import Key
from fedgeom.methods.fedavg import DoubleSoftmaxRounds
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.batches import shuffled_batches

X = torch.tensor(blobs(50, classes=3)["embedding"])
Y = torch.arange(50) % 3
UNEQUAL = {"a": samples_of(X[:10], Y[:10]), "b": samples_of(X[10:], Y[10:])}


def linear_layer(weights):
    layer = torch.nn.Linear(8, 3)
    layer.load_state_dict({name.removeprefix("classifier."): value for name, value in weights.items()})
    return layer


@pytest.mark.parametrize(("weighting", "agrees"), [("samples", True), ("uniform", False)])
def test_one_full_batch_step_is_a_centralised_step(weighting, agrees):
    plain = {"rounds": 1, "batch_size": 50, "momentum": 0, "weight_decay": 0, "learning_rate": 0.5}
    done = run_stages([Rounds(task_for(UNEQUAL, 3, weighting=weighting, **plain))], UNEQUAL)
    layer = linear_layer(done.engine.log[0][0].message["weights"])
    torch.nn.functional.cross_entropy(layer(X), Y).backward()
    expected = layer.weight - 0.5 * layer.weight.grad
    assert torch.allclose(done.model["classifier.weight"], expected, atol=1e-6) == agrees


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_one_site_trains_as_pytorch_does_with_a_new_optimizer_each_round(optimizer):
    sites = {"only": samples_of(X, Y)}
    task = task_for(sites, 3, rounds=3, epochs=2, batch_size=16, optimizer=optimizer, weight_decay=0.01)
    done = run_stages([Rounds(task)], sites)
    layer = linear_layer(done.engine.log[0][0].message["weights"])
    for number in range(3):
        kind, extra = {"sgd": (torch.optim.SGD, {"momentum": 0.9}), "adam": (torch.optim.Adam, {})}[optimizer]
        theirs = kind(layer.parameters(), lr=0.01, weight_decay=0.01, **extra)
        for rows in shuffled_batches(50, task.train, Key(0, "train", number, "only", "batches"))["numbers"]:
            theirs.zero_grad()
            torch.nn.functional.cross_entropy(layer(X[rows[rows >= 0]]), Y[rows[rows >= 0]]).backward()
            theirs.step()
    close(done.model["classifier.weight"], layer.weight.detach())


@pytest.mark.parametrize(("fraction", "sites", "chosen"), [(0.5, 5, 2), (0.01, 4, 1), (0.29, 100, 29)])
def test_the_cohort_is_rounded_down_and_never_empty(fraction, sites, chosen):
    samples = dict.fromkeys(map(str, range(sites)), UNEQUAL["a"])
    stage = Rounds(task_for(samples, 3, fraction=fraction))
    cohorts = [stage.plan({"train": {}}, number, Key(number)).cohort for number in range(20)]
    assert {len(set(cohort)) for cohort in cohorts} == {chosen}
    assert len(set(map(tuple, cohorts))) > 1


def test_weighting_can_leave_out_synthetic_rows():
    sites = {"a": UNEQUAL["a"], "b": replace(UNEQUAL["b"], synthetic=25)}
    for weighting, shares in {"samples": [10, 40], "real": [10, 15], "uniform": [1, 1]}.items():
        log = run_stages([Rounds(task_for(sites, 3, rounds=1, weighting=weighting))], sites).engine.log
        assert [response.reply["share"] for _, response in log] == shares


def test_without_restarts_no_site_depends_on_another():
    def weights_at_a(sites):
        done = run_stages([Rounds(task_for(sites, 3, rounds=3, restart=False))], sites)
        assert done.ledger.bytes_down == 0
        return done.memory("a")["train"]

    assert same(weights_at_a(UNEQUAL), weights_at_a({"a": UNEQUAL["a"]}))


def test_sites_with_their_own_learning_rates_keep_them_in_a_stack():
    class BySize(Rounds):
        def optimizer(self, visit):
            return self.task.train.model_copy(update={"learning_rate": 1 / len(visit.samples)})

    apart, stacked = (run_stages([BySize(task_for(UNEQUAL, 3, rounds=1))], UNEQUAL, stack=on) for on in (False, True))
    close(stacked.model["classifier.weight"], apart.model["classifier.weight"])


def test_a_second_softmax_bounds_the_loss():
    certain = torch.tensor([[100.0] + [0.0] * 9])
    losses = DoubleSoftmaxRounds(task_for(UNEQUAL, 10)).row_losses(certain, torch.tensor([0]))
    close(losses, [math.log(math.e + 9) - 1])
    assert not same(simulate("fedavg", {"method.fedavg.double_softmax": True}).model, simulate("fedavg").model)


@pytest.mark.parametrize("scaling", ["standard", "per-feature", "length", "none"])
def test_scaling_uses_the_statistics_of_all_sites(scaling):
    data = blobs()
    data["embedding"] = data["embedding"] * [1, 2, 3, 4, 5, 6, 7, 0] + 5
    model = simulate("fedavg", {"model.scaling": scaling, "train.rounds": 1}, data).model
    x = torch.tensor(data["embedding"])
    scaled = (x - model["input.shift"]) / model["input.scale"]
    if scaling in ("standard", "per-feature"):
        close(scaled.mean(0), 0)
    measured, expected = {
        "standard": (scaled.std(correction=0), 1),
        "per-feature": (scaled.std(0, correction=0), [1] * 7 + [0]),
        "length": (scaled.norm(dim=1).mean(), 10),
        "none": (scaled, x),
    }[scaling]
    close(measured, expected)
