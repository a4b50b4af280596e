"""The baselines for unlike sites, against worked numbers."""

import math

import numpy as np
import pytest
import torch
from helpers import FROM_PIXELS, blobs, close, run_stages, same, samples_of, simulate, task_for

from fedgeom.core.random import Key
from fedgeom.methods.baselines import ccvr, fedntd, moon
from fedgeom.methods.registry import PARTS
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.models.heads import MLP
from fedgeom.stats import moments

# Two sites with the losses ½w² and 2(w − 1)², whose sum is least at 0.8. A row is (curvature, centre).
BOWLS = {"a": samples_of([[0.5, 0]], [0]), "b": samples_of([[2, 1]], [0])}
PLAIN = {"rounds": 3, "epochs": 10, "learning_rate": 0.1, "momentum": 0, "weight_decay": 0}


def on_bowls(method, settings=None, sites=BOWLS, start=(0.0,), stack=False, **train):
    """The method's real stages, with one weight `w` and a bowl for the loss."""
    task = task_for(sites, 1, MLP(), **PLAIN | train)  # A stack of linear heads would bypass `loss`.
    task.network.roles, task.network.initial_weights = {}, lambda key: {"w": torch.tensor(start)}
    stages = PARTS[method](**settings or {}).stages(task)
    for stage in stages:
        stage.loss = lambda weights, carry, batch: (
            (batch["x"][0, 0] * (weights["w"] - batch["x"][0, 1:]).square()).sum(),
            carry,
        )
    return run_stages(stages, sites, stack=stack)


def iterates(done):
    sent = {request.number: request.message["weights"]["w"] for request, _ in done.messages("train")}
    return [*list(sent.values())[1:], done.state["train"]["weights"]["w"]]


@pytest.mark.parametrize(
    ("method", "settings", "rounds", "expected"),
    [
        ("fedavg", {}, 12, [0.496977, 0.585122, 0.600755, 0.604126]),
        ("fedprox", {}, 12, [0.482473, 0.582743, 0.603581, 0.609048]),
        ("fedinit", {}, 12, [0.496977, 0.593636, 0.609170, 0.612149]),
        ("scaffold", {}, 25, [0.496977, 0.685221, 0.756524, 0.8]),
        ("feddyn", {"alpha": 0.5}, 50, [0.886637, 0.857481, 0.760387, 0.8]),
        ("fedopt", {"server": "momentum"}, 200, [0.496977, 1.032401, 1.161968, 0.604126]),
        ("fedopt", {}, 200, [0.098028, 0.229593, 0.379678, 0.604126]),
    ],
)
def test_worked_trajectories(method, settings, rounds, expected):
    path = torch.cat(iterates(on_bowls(method, settings, rounds=rounds)))
    close(path[:3], expected[:3])
    close(path[-1], expected[-1], 3e-5)
    close(torch.cat(iterates(on_bowls(method, settings, stack=True))), expected[:3])


def test_fedprox_with_a_stronger_spring_and_with_one_step():
    close(on_bowls("fedprox", {"mu": 1}, rounds=20).model["w"], 0.641669)
    assert on_bowls("fedprox", {"mu": 9}, epochs=1).model["w"] == on_bowls("fedavg", epochs=1).model["w"]


def test_moons_loss():
    close(moon.contrast(torch.tensor(1.0), torch.tensor(0.0), 0.5), 0.126928)
    close(moon.contrast(torch.tensor(0.3), torch.tensor(0.3), 0.5), math.log(2))
    (stage,) = moon.MOON().stages(task_for(BOWLS, 2))
    current, previous = (
        {"classifier.weight": w, "classifier.bias": torch.zeros(2)} for w in (torch.eye(2), 1 - torch.eye(2))
    )
    batch = {"x": torch.tensor([[1.0, 0]]), "y": torch.tensor([0]), "mask": torch.ones(1)}
    close(stage.loss(current, {"global": current, "previous": previous}, batch)[0], math.log(1 + 1 / math.e) + 0.126928)


def test_moon_keeps_the_sites_own_model_with_its_statistics_and_acts_on_a_linear_head():
    done = simulate("moon", FROM_PIXELS | {"train.rounds": 1})
    for request, (reply, _) in done.messages("train"):
        kept = done.memory(request.site)["train"]["previous"]
        close(kept["backbone.1.running_mean"], reply["weights"]["backbone.1.running_mean"] / reply["share"])
    assert not torch.allclose(*(simulate(name).model["classifier.weight"] for name in ("moon", "fedavg")), atol=1e-5)


def test_ccvr_pools_as_the_whole_data_would_and_draws_as_many_of_each_class():
    data = blobs(90, classes=3)
    pooled = simulate("ccvr", {"model.scaling": "none", "noise": {}}, data).messages("ccvr")
    totals = {name: sum(reply["classes"][name] for _, (reply, _) in pooled) for name in ("counts", "sums", "products")}
    drawn = ccvr.virtual_rows(**totals, count=40_000, key=Key(0))
    real, virtual = data["embedding"][data["label"] == "bee"], drawn["x"][drawn["y"] == 1]
    close(virtual.mean(0), real.mean(0), 0.03)
    close(virtual.T.cov(), np.cov(real.T), 0.03)

    x, y = torch.tensor([[0.0], [2], [7]]), torch.tensor([0, 0, 1])
    few = ccvr.virtual_rows(
        **moments.class_sums(x, y, 3), products=moments.class_products(x, y, 3), count=9999, key=Key(0)
    )
    assert few["y"].tolist() == [0] * 9999
    close(few["x"].var(), 2, 0.1)


def test_feddiscos_weights():
    sites = {str(ones): samples_of(torch.ones(10, 1), [1] * ones + [0] * (10 - ones)) for ones in (5, 1, 0)}
    done = run_stages(PARTS["feddisco"]().stages(task_for(sites, 2, rounds=1)), sites)
    close([reply["share"] for _, (reply, _) in done.messages("train")], [0.541667, 0.324895, 0.133438])


def test_feddisco_falls_back_on_sizes_where_every_weight_is_zero():
    sites = {"a": samples_of(torch.ones(3, 1), [0] * 3), "b": samples_of(torch.ones(1, 1), [1])}
    done = run_stages(PARTS["feddisco"](a=9, b=0).stages(task_for(sites, 2, rounds=1)), sites)
    close([reply["share"] for _, (reply, _) in done.messages("train")], [0.75, 0.25])


@pytest.mark.parametrize(("settings", "start", "end"), [({}, 1, 0.78), ({"adaptive": True, "eta": 0.2}, 2, 1.556)])
def test_one_sharpness_aware_step(settings, start, end):
    square = {"a": samples_of([[1, 0]], [0])}
    close(on_bowls("fedsam", settings, square, (float(start),), rounds=1, epochs=1).model["w"], end)


def test_swa_is_evaluated_and_never_broadcast():
    with_swa, without = (on_bowls("fedsam", {"swa": swa}, rounds=12, epochs=1) for swa in (True, False))
    assert iterates(with_swa) == iterates(without)
    close(with_swa.model["w"], sum(iterates(without)[10:]) / 2)
    assert with_swa.models[9] == without.models[9]


def test_swa_in_cycles_lowers_the_rate_and_averages_their_ends():
    done = on_bowls("fedsam", {"swa_start": 0.5, "swa_cycle": 2, "swa_rate": 0.02}, rounds=10, epochs=1)
    rates = [request.message.get("rate", 0.1) for request, _ in done.messages("train")][::2]
    close(rates, [0.1] * 5 + [0.02, 0.06, 0.02, 0.06, 0.02])
    close(done.model["w"], (iterates(done)[7] + iterates(done)[9]) / 2)


@pytest.mark.parametrize(
    ("centres", "damping", "rate"),
    [([(3, 1), (-3, 1)], 0, 5), ([(3, 1), (-3, 1)], 1e6, 1), ([(0, 1), (0, 1)], 0, 1), ([(0, 1)], 0, 1)],
)
def test_fedexps_step(centres, damping, rate):
    """One step takes each site to its bowl's centre."""
    sites = {str(place): samples_of([[5, *centre]], [0]) for place, centre in enumerate(centres)}
    done = on_bowls("fedexp", {"damping": damping}, sites, (0.0, 0.0), rounds=1, epochs=1)
    close(iterates(done)[0], [0, rate])
    close(done.model["w"], [0, rate / 2])


def test_fedinit_starts_on_the_far_side_from_its_last_weights_which_at_first_are_the_first_model():
    flat = {name: samples_of([[0, 0]], [0]) for name in "ab"}
    done = on_bowls("fedinit", sites=flat, start=(3.0,), rounds=1)
    request = done.messages("train")[0][0]
    request.message["weights"] = {"w": torch.tensor([1.0])}
    close(next(done.engine.exchange([request])).reply["weights"]["w"], 0.8)


def test_scaffolds_control_is_the_weighted_mean_of_all_sites_under_partial_participation():
    sites = BOWLS | {"c": samples_of([[1, 3]] * 2, [0, 0])}
    for rounds in (1, 2, 5):
        done = on_bowls("scaffold", sites=sites, rounds=rounds, fraction=0.7)
        memories = [done.engine.memory(site, done.ledger.sites[site]).get("train", {}) for site in sites]
        controls = [
            len(samples) * kept["control"]["w"] for samples, kept in zip(sites.values(), memories, strict=True) if kept
        ]
        close(done.state["train"]["control"]["w"], sum(controls) / 4)


def test_scaffold_reaches_the_optimum_with_momentum():
    close(on_bowls("scaffold", rounds=60, learning_rate=0.01, momentum=0.9).model["w"], 0.8, 1e-4)


def test_feddyn_first_goes_twice_as_far_as_fedprox_and_evaluates_the_plain_mean():
    dynamic, proximal = on_bowls("feddyn", {"alpha": 0.5}, rounds=1), on_bowls("fedprox", {"mu": 0.5}, rounds=1)
    close(iterates(dynamic)[0], 2 * proximal.model["w"])
    close(dynamic.model["w"], proximal.model["w"])


def test_feddyn_reaches_the_size_weighted_optimum_under_partial_participation():
    sites = BOWLS | {"c": samples_of([[1, 3]] * 2, [0, 0])}
    done = on_bowls("feddyn", {"alpha": 1}, sites, rounds=150, fraction=0.7)
    close(done.model["w"], (0.5 * 0 + 2 * 1 + 2 * 1 * 3) / (0.5 + 2 + 2 * 1), 1e-3)


@pytest.mark.parametrize(("server", "second"), [("adam", 0.99 * 4), ("yogi", 4), ("adagrad", 4)])
def test_fedopts_second_moment_in_a_round_with_no_update(server, second):
    close(PARTS["fedopt"](server=server).step(torch.zeros(()), torch.zeros(()), torch.tensor(4.0))[2], second)


@pytest.mark.parametrize(("server", "second"), [("yogi", 4 - 0.01), ("adagrad", 5)])
def test_fedopts_second_moment_after_an_update(server, second):
    close(PARTS["fedopt"](server=server).step(torch.ones(()), torch.zeros(()), torch.tensor(4.0))[2], second)


@pytest.mark.parametrize("method", ["fedexp", "fedopt", "feddyn", "scaffold"])
def test_running_statistics_get_a_plain_average(method):
    settings = {"train.rounds": 1, "method.scaffold.server_rate": 3, "method.fedexp.damping": 0}
    done = simulate(method, FROM_PIXELS | settings)
    replies = [reply for _, (reply, _) in done.messages("train")]
    mean = sum(reply["weights"]["backbone.1.running_var"] for reply in replies) / sum(r["share"] for r in replies)
    close(done.state["train"]["weights"]["backbone.1.running_var"], mean)


def prototype_stage(**settings):
    sites = {"a": samples_of(torch.ones(2, 3), [0, 1])}
    return PARTS["fedproto"](**settings).stages(task_for(sites, 2, MLP(hidden=2)))[0]


def test_fedprotos_penalty_is_a_mean_over_rows_and_dimensions_and_moves_the_features_alone():
    weights = {"hidden.weight": torch.eye(2, 3), "hidden.bias": torch.zeros(2)}
    weights |= {"classifier.weight": torch.zeros(2, 2), "classifier.bias": torch.zeros(2)}
    weights = {name: tensor.requires_grad_() for name, tensor in weights.items()}
    carry = {"prototypes": torch.tensor([[3.0, 1], [9, 9]]), "known": torch.tensor([1.0, 0])}
    batch = {"x": torch.ones(2, 3), "y": torch.tensor([0, 1]), "mask": torch.ones(2)}
    penalty = (
        prototype_stage().loss(weights, carry, batch)[0] - prototype_stage(weight=0).loss(weights, carry, batch)[0]
    )
    close(penalty, 1)
    penalty.backward()
    assert weights["hidden.weight"].grad.any()
    assert not weights["classifier.weight"].grad.any()


def test_fedprotos_prototypes_take_the_first_value_then_move_slowly_and_wait_for_a_missing_class():
    stage = prototype_stage()
    record = stage.start({}, Key(0))
    for counts, sums in (([2, 0], [[4, 8], [0, 0]]), ([1, 1], [[12, 4], [5, 5]]), ([0, 0], [[0, 0], [0, 0]])):
        record |= stage.update(record, 0, {"classes": {"counts": torch.tensor(counts), "sums": torch.tensor(sums)}})
    close(record["prototypes"], [[3, 4], [5, 5]])


def test_fedproto_in_its_original_form_sends_no_weights_and_without_its_penalty_is_solo():
    hidden = {"model.name": "mlp", "method.fedproto.share_weights": False}
    original, solo = simulate("fedproto", hidden | {"method.fedproto.weight": 0}), simulate("solo", hidden)
    assert not any("weights" in request.message | reply for request, (reply, _) in original.messages("train"))
    close(*(done.memory("site-1")["train"]["own"]["hidden.weight"] for done in (original, solo)))


def test_fedntds_term():
    logits, y = torch.tensor([[5.0, 1, 0]], requires_grad=True), torch.tensor([0])
    term = fedntd.not_true_divergence(logits, torch.tensor([[-3.0, 0, 1]]), y, 1)
    close(term, [0.462117])
    assert torch.autograd.grad(term, logits)[0][0, 0] == 0
    assert fedntd.not_true_divergence(logits[:, :2], torch.tensor([[-3.0, 0]]), y, 1) == 0
    # From the teacher's (¾, ¼) to an even student, at the temperature 2. The other way round is larger.
    warm = fedntd.not_true_divergence(torch.zeros(1, 3), torch.tensor([[0, 2 * math.log(3), 0]]), y, 2)
    close(warm, [4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5))])


def test_fed3r_scales_its_inputs_only_if_asked():
    assert simulate("fed3r").ledger.exchanges == 2
    assert simulate("fed3r", {"model.scaling": "per-feature"}).model["input.scale"].max() > 1.5


def test_pooled_is_one_site_with_the_sites_wrong_labels_and_solo_sends_nothing():
    pooled, solo = simulate("pooled"), simulate("solo")
    assert list(pooled.ledger.sites) == ["pooled"]
    assert torch.equal(pooled.state["scaling"]["labels"], solo.state["scaling"]["labels"])
    assert all(not request.message and set(reply) == {"share"} for request, (reply, _) in solo.messages("train"))
    assert type(pooled.stages[1]) is Rounds


def test_solo_trains_as_fedavg_does_without_restarts():
    solo, isolated = simulate("solo"), simulate("fedavg", {"train.restart": False})
    assert same(solo.memory("site-0")["train"]["own"], isolated.memory("site-0")["train"]["weights"])


@pytest.mark.parametrize(
    "settings", [{}, {"ridge": 0, "bias": False, "normalise": False}, {"gaussian": True, "ridge": 0}]
)
def test_a_closed_form_equals_the_centralised_fit_for_any_split(settings):
    data = blobs(120, classes=3)
    x, labels = data["embedding"].astype(float), np.eye(3)[np.unique(data["label"], return_inverse=True)[1]]
    if settings.get("gaussian"):
        means = labels.T @ x / 40
        weight = np.linalg.solve(np.cov(x.T), means.T).T
        expected = np.c_[weight, np.log(1 / 3) - (weight * means).sum(1) / 2]
    elif settings:
        expected = np.c_[np.linalg.lstsq(x, labels, rcond=None)[0].T, np.zeros(3)]
    else:
        rows = np.c_[x, np.ones(120)]
        expected = np.linalg.solve(rows.T @ rows + 0.01 * np.eye(9), rows.T @ labels).T
        expected /= np.linalg.norm(expected[:, :-1], axis=1, keepdims=True)
    for split in ({"sites": 1}, {"kind": "dirichlet", "sites": 7, "alpha": 0.5, "min_rows": 1}):
        model = simulate("fed3r", {"split": split, "noise": {}, "method.fed3r": settings}, data).model
        close(torch.cat([model["classifier.weight"], model["classifier.bias"][:, None]], 1), expected, 2e-6)
