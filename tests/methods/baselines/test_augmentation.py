"""FedMix, FedFA and FedGen."""

import math
from operator import add

import pytest
import torch
from helpers import FROM_PIXELS, blobs, build, close, run_stages, samples_of, simulate, take, task_for

from fedgeom.core.random import Key
from fedgeom.core.record import map_leaves
from fedgeom.core.stage import Visit
from fedgeom.methods.baselines import fedfa
from fedgeom.methods.baselines.fedgen import FedGen
from fedgeom.methods.baselines.fedmix import FedMix
from fedgeom.models.architectures import SmallImageResNet
from fedgeom.models.heads import MLP
from fedgeom.models.network import Placement

SITES = {"a": samples_of(Key(1).normal(6, 4), [0, 1, 2] * 2)}


def test_fedmix_is_within_the_square_of_its_share_of_naive_mixing():
    task = task_for(SITES, 3)
    weights = {name: 3 * tensor.double() for name, tensor in task.network.initial_weights(Key(0)).items()}
    batch = {"x": SITES["a"].x.double(), "y": SITES["a"].y, "mask": torch.ones(6)}
    batch |= {"mean_x": Key(2).normal(1, 4).double(), "mean_y": torch.tensor([[0.2, 0.3, 0.5]])}

    def gap(mix, mean_x=batch["mean_x"]):
        ours, naive = (FedMix(mix=mix, naive=is_naive).stages(task)[1] for is_naive in (False, True))
        return (ours.loss(weights, {}, batch | {"mean_x": mean_x})[0] - naive.loss(weights, {}, batch)[0]).abs()

    close(gap(0.002) / gap(0.001), 4, 0.05)
    close(gap(0.002, torch.zeros(1, 4)) / gap(0.001, torch.zeros(1, 4)), 2, 0.05)


def test_fedmix_hands_every_site_the_means_of_all():
    data = blobs(120)
    done = simulate(
        "fedmix", {"split": {"sites": 2}, "noise": {}, "model.scaling": "none", "method.fedmix.group_rows": 20}, data
    )
    pool = done.memory("site-0")["pool.handout"]
    assert len(pool["x"]) == 6
    close(pool["x"].mean(0), data["embedding"].mean(0))
    close(pool["y"].mean(0), 0.25)


def test_fedmix_never_hands_on_a_tiny_sites_rows():
    data = blobs(43)
    sites = {"tiny": take(data, slice(3)), "large": take(data, slice(3, None))}
    done = run_stages(*build({"methods": ["fedmix"], "data": {"sites": sites}, "train": {"rounds": 1}}))
    assert list(done.state["pool"]["means"]) == ["large"]


def test_fedfa_redraws_each_maps_mean_and_deviation():
    x, noise, gamma = 2 * Key(0).normal(5, 3, 4, 4) + 1, Key(1).normal(5, 2, 3), torch.tensor([[0.0, 1, 2], [3, 0, 0]])
    changed, usual = fedfa.jitter(x, noise, gamma, torch.ones(5))
    for place, statistic in enumerate((torch.mean, torch.std)):
        before = statistic(x, (2, 3))
        expected = before + noise[:, place] * ((1 + gamma[place]) * before.var(0)).sqrt()
        close(statistic(changed, (2, 3)), expected.abs() if place else expected, 1e-4)
        close(usual[place], before.mean(0))


def test_fedfa_on_embeddings_adds_noise_of_the_batchs_spread_and_ignores_padding():
    x, noise = Key(0).normal(5, 3), Key(1).normal(5, 2, 3)
    changed, _ = fedfa.jitter(x, noise, torch.ones(2, 3), torch.tensor([1.0, 1, 1, 1, 0]))
    close(changed[:4], (x + noise[:, 0] * (2 * x[:4].var(0)).sqrt())[:4], 1e-4)


def test_fedfas_emphasis_averages_one_and_is_largest_where_sites_disagree():
    close(fedfa.emphasis(torch.tensor([[1.0, 3, 0], [0, 0, 0]])), [[1.2, 1.8, 0], [1, 1, 1]])
    sites = {
        name: samples_of(Key(name).normal(64, 3) + torch.tensor([0, shift, 0]), [0, 1] * 32)
        for name, shift in (("a", 9), ("b", 0))
    }
    stages = fedfa.FedFA(chance=1).stages(task_for(sites, 2, rounds=2))
    gamma = run_stages(stages, sites).state["train"]["gamma"]["0"]
    assert gamma[0, 1] > 2.9
    close(gamma.mean(1), 1)
    alone = {"a": sites["a"]}
    close(run_stages(fedfa.FedFA(chance=1).stages(task_for(alone, 2, rounds=2)), alone).state["train"]["gamma"]["0"], 1)


def test_fedfa_averages_over_the_sites_that_answered():
    sites = {name: samples_of(Key(name).normal(rows, 3), [0, 1] * (rows // 2)) for name, rows in (("a", 8), ("b", 20))}
    (stage,) = fedfa.FedFA(chance=1).stages(task_for(sites | {"absent": sites["a"]}, 2))
    state = {"train": stage.start({}, Key(0))}
    outcomes = [stage.site_step(Visit(samples, state["train"], {}, {}, Key(0))) for samples in sites.values()]
    after = stage.apply(state, 0, map_leaves(add, *(outcome.reply for outcome in outcomes)))
    close(after["running"]["0"], [0.01 * sum(samples.x.mean(0) for samples in sites.values()).numpy() / 2, [1, 1, 1]])


@pytest.mark.parametrize(("name", "widths"), [("resnet-small", [32, 64, 128]), ("resnet18", [64, 128, 256, 512])])
def test_a_networks_stages_are_found(name, widths):
    assert SmallImageResNet(name=name).build((32, 32, 3), 10, Placement()).stage_widths == widths


def test_fedfa_leaves_evaluation_alone():
    done = simulate("fedfa", FROM_PIXELS | {"train.rounds": 1, "method.fedfa.chance": 1})
    network, images = done.stages[0].task.network, torch.full((3, 8, 8, 3), 9, dtype=torch.uint8)
    assert torch.equal(network.scan(done.model, images), network.scan(done.model, images))


def test_fedgens_generated_rows_do_not_move_the_features():
    task = task_for(SITES, 3, MLP(hidden=5))
    (stage,) = FedGen().stages(task)
    weights = {name: tensor.requires_grad_() for name, tensor in task.network.initial_weights(Key(0)).items()}
    batch = {"x": SITES["a"].x, "y": SITES["a"].y, "mask": torch.ones(6), "same_label": Key(1).normal(6, 5)}
    batch |= {"generated": Key(2).normal(1, 32, 5), "generated_y": torch.zeros(1, 32, dtype=torch.int64)}
    with_term, without = (
        stage.loss(weights, {"loss_weights": torch.tensor([weight, 0])}, batch)[0] for weight in (1.0, 0.0)
    )
    (with_term - without).backward()
    assert weights["classifier.weight"].grad.any()
    close(weights["hidden.weight"].grad, 0, 1e-7)


def test_fedgen_distils_from_the_generated_features_to_the_real_row():
    (stage,) = FedGen().stages(task_for(SITES, 2))
    weights = {"classifier.weight": torch.eye(2), "classifier.bias": torch.zeros(2)}
    batch = {"x": torch.zeros(1, 2), "y": torch.tensor([0]), "mask": torch.ones(1)}
    batch |= {"same_label": torch.tensor([[0.75, 0.25]]).log(), "generated": batch["x"], "generated_y": batch["y"]}
    loss, _ = stage.loss(weights, {"loss_weights": torch.tensor([0, 1.0])}, batch)
    close(loss, math.log(2) + 0.75 * math.log(1.5) + 0.25 * math.log(0.5))


def test_fedgen_weighs_each_teacher_by_its_share_of_the_class():
    (stage,) = FedGen().stages(task_for(SITES, 2))
    record = stage.start({}, Key(0))

    def loss(second):
        teachers = {"classifier.weight": torch.zeros(2, 2, 4), "labels": torch.tensor([[3, 0], [1, 0]])}
        teachers["classifier.bias"] = torch.tensor([[0.5, 0.5], second]).log()
        return stage._generator_loss(record["generator"], record["running"], teachers, Key(1))

    close(loss([0.25, 0.75]) - loss([0.5, 0.5]), math.log(2) / 4)


def test_fedgens_generator_learns_a_class_from_the_one_site_that_holds_it():
    data = blobs(200)
    sites = {
        "a": (data["embedding"][data["label"] != "dog"], data["label"][data["label"] != "dog"]),
        "b": (data["embedding"], data["label"]),
    }
    done = run_stages(*build({"methods": ["fedgen"], "data": {"sites": sites}, "train": {"rounds": 2, "epochs": 3}}))
    record, teacher = done.state["train"], done.messages("train")[-1][1].reply["teachers"]
    z, _ = done.stages[1].generate(record["generator"], record["running"], torch.full((200,), 3), Key(5))
    assert ((z @ teacher["classifier.weight"].T + teacher["classifier.bias"]).argmax(1) == 3).all()
    close([request.message["loss_weights"][0] for request, _ in done.messages("train")], [0, 0, 9.8, 9.8])
