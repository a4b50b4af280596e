"""The baselines for wrong labels, against worked numbers."""

import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers import blobs, build, close, rows_of, run_stages, same, samples_of, simulate, take, task_for

import fedgeom
from fedgeom.core.random import Key
from fedgeom.core.stage import StageRecords, Visit
from fedgeom.methods.baselines import fedcorr, fedrom
from fedgeom.methods.baselines.fedclean import FedClean, gain_of
from fedgeom.methods.baselines.fedcni import FedCNI, clean_partners
from fedgeom.methods.baselines.fedelc import FedELC
from fedgeom.methods.baselines.fedlsr import FedLSR
from fedgeom.methods.baselines.fednoro import FedNoRo
from fedgeom.methods.stages import site_detection
from fedgeom.methods.stages.edited_labels import EditedRounds, Relabelling
from fedgeom.outputs.audit_csv import COLUMNS
from fedgeom.train.learner import Local
from fedgeom.train.mixup import mixed, mixed_losses

ONE = torch.ones(1)
HIDDEN = {"model.name": "mlp", "model.hidden": 16}


def identity(classes):
    """A linear head under which a row is its own logits."""
    return {"classifier.weight": torch.eye(classes), "classifier.bias": torch.zeros(classes)}


def task_of(classes, **train):
    return task_for({"a": samples_of(torch.zeros(1, classes), [0])}, classes, **train)


def batch_of(logits, y, **others):
    return {"x": torch.as_tensor(logits).float(), "y": torch.tensor(y), "mask": torch.ones(len(y)), **others}


def visit_of(x, y, message=None, memory=None):
    editors = [Relabelling(None, name, None) for name in memory or ()]
    return Visit(samples_of(x, y), message or {}, StageRecords(editors, memory or {}), {}, Key(0))


def half_noisy():
    """Three clean sites, and two at which half the labels are shifted. Returns them, and their true labels."""
    data = blobs(600)
    sites = {name: take(data, slice(place, None, 5)) for place, name in enumerate(("a", "b", "c", "x", "y"))}
    truth = {name: columns["label"].copy() for name, columns in sites.items()}
    for name in "xy":
        sites[name]["label"] = np.r_[np.roll(truth[name][:60], 1), truth[name][60:]]
    return sites, truth


def on_half_noisy(method, **settings):
    train = {"rounds": 20, "batch_size": 32, "learning_rate": 0.05}
    return run_stages(*build({"methods": [method], "data": {"sites": half_noisy()[0]}, "train": train}, settings))


FIRST, SECOND = torch.tensor([[0.7, 0.2, 0.1]]).log(), torch.tensor([[0.5, 0.3, 0.2]]).log()


@pytest.mark.parametrize(
    ("settings", "ramp", "expected"),
    [
        ({}, 1, 1.325764),
        ({"consistency": "js"}, 1, 1.280860),
        ({"double_softmax": False}, 1, 0.812927),
        ({}, 0, 0.683531 + 0.6 * 0.984530),
        ({"entropy_weight": 0}, 0, 0.683531),
        ({"double_softmax": False, "entropy_weight": 0}, 0, 0.211970),
    ],
)
def test_fedlsrs_loss(settings, ramp, expected):
    close(FedLSR(**settings).losses(FIRST, SECOND, torch.tensor([0]), ONE / 2, ramp * ONE), [expected])


def test_fedlsrs_fit_is_bounded_and_its_consistency_ramps_up():
    logits = 30 * Key(0).normal(500, 10)
    fits = FedLSR(entropy_weight=0).losses(logits, logits, torch.arange(500) % 10, ONE / 2, ONE)
    close([fits.min(), fits.max()], [1.461150, 2.461150])
    done = simulate("fedlsr", {"train.rounds": 10, "split": {"sites": 1}})
    close([request.message["ramp"] for request, _ in done.messages("train")][:4], [0, 0.5, 1, 1])


def test_fednoros_losses():
    warm_up, _, taught = FedNoRo().stages(task_of(2))
    carry, batch = {"shares": torch.tensor([0.75, 0.25])}, batch_of([[0, 0]], [1])
    close(warm_up.loss(identity(2), carry, batch)[0], math.log(4))
    teacher = identity(2) | {"classifier.bias": torch.tensor([0.8, 0])}
    for share, expected in ((0.8, 0.278012), (1, 0.000941)):
        close(taught.loss(identity(2), carry | {"teacher": teacher}, batch | {"taught": share * ONE})[0], expected)


def test_fednoro_masks_a_label_that_the_site_lacks():
    weights = {name: tensor.requires_grad_() for name, tensor in identity(3).items()}
    teacher = identity(3) | {"classifier.bias": torch.tensor([0.8, 0, 0])}
    carry = {"shares": torch.tensor([0.75, 0.25, 0]), "teacher": teacher}
    loss = FedNoRo().stages(task_of(3))[2].loss(weights, carry, batch_of([[0, 0, 0]], [1], taught=ONE))[0]
    close(loss, -0.515776)
    loss.backward()
    assert weights["classifier.bias"].grad.isfinite().all()
    assert weights["classifier.bias"].grad[2] == 0


def test_fednoros_schedule():
    warm_up, _, taught = FedNoRo().stages(task_of(2, rounds=500))
    assert (warm_up.length, taught.length, taught.rounds_before) == (10, 490, 10)
    close(
        [taught.broadcast({"robust": {}}, t - 10)["taught"] for t in (10, 30, 49, 99)], [0.005390, 0.244177, 0.8, 0.8]
    )


def test_the_table_of_losses():
    means, held = torch.tensor([[1.0, 0, 7], [2, 4, 7], [5, 2, 7]]), torch.tensor([[1, 0, 1], [1, 1, 1], [1, 1, 0]]) > 0
    close(site_detection.normalised_losses(means, held), [[0, 0, 0], [0.25, 1, 0], [1, 0, 0]])
    close(site_detection.normalised_losses(means, held & False), 0)
    assert site_detection.high_rows(np.zeros((3, 2))) == (False, False, False)


@pytest.mark.parametrize(("noisy", "expected"), [("bc", 0.679843), ("", 1), ("abc", 1)])
def test_the_distance_aware_average(noisy, expected):
    models = {site: {"w": place * ONE} for place, site in enumerate("abc")}
    state = {"detection": {"noisy": list(noisy)}, "robust": {"weights": models["a"]}}
    replies = {"weights": models, "share": dict.fromkeys("abc", 5)}
    close(site_detection.DistanceAwareRounds(task_of(2)).apply(state, 0, replies)["weights"]["w"], [expected])
    assert site_detection.distance({"a": 3 * ONE, "b": 4 * ONE}, {"a": 0 * ONE, "b": 0 * ONE}) == 7


def test_fednoro_finds_the_noisy_sites_and_distils_there_alone():
    taught, untaught = (
        on_half_noisy(
            "fednoro", **{"method.fednoro": {"warm_up": 0.5, "distillation": weight, "ramp": 0}, "train.rounds": 6}
        )
        for weight in (0.8, 0)
    )
    assert taught.state["detection"]["noisy"] == ["x", "y"]
    pairs = zip(taught.messages("robust")[:5], untaught.messages("robust"), strict=False)
    assert [same(first.reply, second.reply) for (_, first), (_, second) in pairs] == [True] * 3 + [False] * 2


def test_fedelcs_loss_label_step_and_merge():
    stage, p = FedELC().stages(task_of(3))[2], torch.tensor([[0.1, 0.8, 0.1]])
    batch = batch_of(p.log(), [0], label_logits=torch.tensor([[10.0, 0, 0]]), doubted=ONE > 0)
    loss, after = stage.loss(identity(3), {"shares": torch.ones(3)}, batch)
    close(loss, 2.829667)
    close(after["label_logits"], [[5.313682, 4.166076, 0.520242]])
    kept = stage.keep(visit_of(p.log(), [0], {"noisy": True}), Local(identity(3), after))
    close(kept["label_logits"], [[4.271651, 5.197105, 0.531244]])


@pytest.mark.parametrize("epochs", [1, 5])
def test_fedelc_flips_a_label_with_five_epochs_and_never_with_one(epochs):
    stage, logits = FedELC().stages(task_of(10))[2], torch.tensor([[0.1 / 9, 0.9, *[0.1 / 9] * 8]]).log()
    rows, carry = {"label_logits": 10 * torch.eye(10)[:1]}, {"shares": torch.ones(10)}
    for _ in range(30):
        for _ in range(epochs):
            rows = {
                "label_logits": stage.loss(identity(10), carry, batch_of(logits, [0], doubted=ONE > 0, **rows))[1][
                    "label_logits"
                ]
            }
        rows = stage.keep(visit_of(logits, [0], {"noisy": True}), Local(identity(10), rows))
    assert rows["label_logits"].argmax() == (epochs == 5)
    if epochs == 1:
        close(rows["label_logits"].softmax(1)[0, :2], [0.590, 0.376], 1e-3)


def test_mixup():
    batch, partners = batch_of([[0, 0], [4, 0]], [0, 1], mix=ONE / 4), torch.tensor([1, 0])
    close(mixed(batch, partners), [[3, 0], [1, 0]])
    close(
        mixed_losses(torch.tensor([[0.8, 0.2]] * 2).log(), batch, partners)[0],
        -math.log(0.8) / 4 - 0.75 * math.log(0.2),
    )


def test_local_dimension():
    for scale in (1, 1e-3):
        close(fedcorr.local_dimensions(scale * torch.tensor([[0.0], [1], [2], [4]]), 3)[0], 1.442695)
    close(fedcorr.local_dimensions(torch.ones(5, 2)), 0)
    close(fedcorr.local_dimensions(torch.eye(2)), 0)


@pytest.mark.parametrize(("plain", "expected"), [(False, [0.767950, 1.367950]), (True, [0.356675, 2.302585])])
def test_fedcorrs_row_losses(plain, expected):
    sweeps, visit = (
        fedcorr.FedCorr(double_softmax=not plain).stages(task_of(3))[0],
        visit_of(FIRST.repeat(2, 1), [0, 2]),
    )
    close(sweeps.end(visit, Local(identity(3), {"y": visit.samples.y})).memory["losses"], expected)


@pytest.mark.parametrize(("squared", "expected"), [(False, 10), (True, 50)])
def test_fedcorrs_penalty(squared, expected):
    sweeps = fedcorr.FedCorr(squared=squared).stages(task_of(2))[0]
    start = sweeps.begin(visit_of([[0, 0]], [0], {"weights": identity(2)}, {"sweeps": {"noise": 0.4}}))
    batch = batch_of([[0, 0]], [0], mix=ONE, lots=ONE)

    def penalty(bias):
        weights = identity(2) | {"classifier.bias": bias}
        pulled, free = (sweeps.loss(weights, start.carry, batch | {"pulled": on * ONE})[0] for on in (1, 0))
        return pulled - free

    close(penalty(torch.tensor([3.0, 4])), expected)
    close(torch.func.grad(penalty)(torch.zeros(2)), 0)


def test_a_sweep_flags_the_sites_of_high_dimension():
    sweeps = fedcorr.FedCorr().stages(task_for(dict.fromkeys("abc", samples_of([[0]], [0])), 2))[0]
    state = {"sweeps": {"weights": {}, "server": {"dimension": {"a": 1.0, "b": 4.0, "c": 1.2}}}}
    assert [message["flagged"] for message in sweeps.plan(state, 3, Key(0)).private.values()] == [False, True, False]


def test_a_sweep_edits_at_most_half_the_suspect_rows_and_none_at_an_unflagged_site():
    sweeps = fedcorr.FedCorr().stages(task_of(2))[0]
    memory = {"sweeps": {"losses": torch.arange(100) / 1000 + (torch.arange(100) >= 60)}}
    for flagged, noise, edited in ((True, 0.4, [*range(80, 100)]), (False, 0, [])):
        visit = visit_of([[0, 9]] * 100, [0] * 100, {"weights": identity(2), "flagged": flagged}, memory)
        reply, kept = sweeps.site_step(visit)
        assert (reply["noise"], kept["labels"]["y"].nonzero().flatten().tolist()) == (pytest.approx(noise), edited)


def test_fedcorr_passes_the_model_from_site_to_site_and_then_trains_among_the_clean():
    assert [stage.length for stage in fedcorr.FedCorr().stages(task_of(2, rounds=500))] == [5 * 2, 250, 1, 245]
    done = on_half_noisy("fedcorr", **{"method.fedcorr.sweeps": 2})
    visits = [(request, reply) for request, (reply, _) in done.messages("sweeps") if "weights" in reply]
    assert [sorted(request.site for request, _ in visits[start : start + 5]) for start in (0, 5)] == [list("abcxy")] * 2
    for (_, earlier), (later, _) in pairwise(visits):
        close(later.message["weights"]["classifier.weight"], earlier["weights"]["classifier.weight"] / earlier["share"])
    server = done.state["sweeps"]["server"]
    close(server["dimension"]["a"], sum(reply["dimension"] for request, reply in visits if request.site == "a"))
    clean = {site for site, noise in server["noise"].items() if noise <= 0.1}
    assert {request.site for request, _ in done.messages("train")} == clean


def test_fedcleans_first_correction():
    """The third row gains as much as the first two, but the two models name different classes for it."""
    p = torch.tensor([[0.1, 0.8, 0.1]] * 2 + [[0.05, 0.55, 0.4]] + [[0.4, 0.5, 0.1]] * 2 + [[0.01, 0.98, 0.01]])
    memory = {"private": {"inferred": torch.tensor([1, 1, 2, 1, 1, 0]), "labels": {"active": torch.arange(6) == 5}}}
    close(gain_of(p.log(), torch.ones(6).long(), torch.zeros(6).long())[0], 2.079442)
    for share, edited in ((1, [1, 1, 0, 0, 0, 0]), (0.5, [1, 0, 0, 0, 0, 0])):
        kept = FedClean(first_relabelled=share).first_correction(visit_of(p, [0] * 6, memory=memory), p.log())
        assert (kept["y"].tolist(), kept["active"].tolist()) == (edited, [*edited[:5], 1])


def test_fedcleans_second_correction():
    p = torch.tensor(
        [[0.9, 0.1, 0], [0.8, 0.2, 0], [0.01, 0.99, 0], [0.011, 0.49, 0.499], [0.02, 0.98, 0], [0.021, 0.979, 0]]
    )
    visit = visit_of(p, [0] * 6, memory={"private": {"labels": {"active": torch.zeros(6, dtype=torch.bool)}}})
    kept = FedClean().second_correction(visit, p.log())
    assert (kept["y"].tolist(), kept["active"].tolist()) == ([0, 0, 1, 0, 0, 0], [1, 1, 1, 0, 0, 0])


def test_only_active_rows_are_trained_on_and_counted():
    stage, x = EditedRounds(task_of(2), mixup=1), Key(0).normal(100, 2)

    def reply(x, active):
        memory = {"private": {"labels": {"active": torch.arange(100) < active}}}
        return stage.site_step(visit_of(x, [0, 1] * 50, {"weights": identity(2)}, memory)).reply

    assert [reply(x, active)["share"] for active in (90, 30, 0)] == [90, 30, 0]
    assert same(reply(x, 30), reply(torch.cat([x[:30], -x[30:]]), 30))
    state = {"train": {"weights": identity(2)}}
    assert same(stage.apply(state, 0, reply(x, 0)), state["train"])


def test_fedcleans_active_rows_only_grow_and_never_change_again():
    assert [stage.length for stage in FedClean().stages(task_of(2, rounds=500))] == [1, 100, 1, 200, 1, 200]
    done = on_half_noisy("fedclean", **{"method.fedclean.private_epochs": 9})
    private, first, second = (
        done.memory("x")[name]["labels"] for name in ("private", "first correction", "second correction")
    )
    assert private["active"].sum() < first["active"].sum() < second["active"].sum()
    assert first["active"][private["active"]].all()
    assert second["active"][first["active"]].all()
    assert torch.equal(first["y"][first["active"]], second["y"][first["active"]])


def test_fedcni_flags_by_features_alone_and_spares_small_classes():
    (stage,) = FedCNI().stages(task_of(2))
    h = torch.tensor([[1.0, 0], [1, 0], [0, 1]])
    few = stage.detect(h, torch.zeros(3, dtype=torch.int64))
    close(few.prototypes[0], [0.894427, 0.447214])
    close(few.p_clean, 1)
    many = stage.detect(h.repeat(5, 1), torch.zeros(15, dtype=torch.int64))
    assert (many.p_clean < 0.5).tolist() == [False, False, True] * 5
    close(many.prototypes, [[1, 0], [0, 0]])


def test_fedcni_trains_a_suspect_row_under_its_nearest_prototypes_label():
    (stage,) = FedCNI().stages(task_of(2))
    start = stage.begin(visit_of([[1, 0]] * 8 + [[0, 1]] * 6, [0] * 10 + [1] * 4, {"weights": identity(2)}))
    assert start.rows["y"].tolist() == [0] * 8 + [1] * 6
    assert (~start.rows["clean"]).nonzero().flatten().tolist() == [8, 9]


def test_fedcnis_curriculum_and_weights():
    (stage,) = FedCNI().stages(task_of(2, rounds=500))
    posterior = torch.tensor([[0.9, 0.1]] * 4 + [[0.1, 0.9]] * 3 + [[0.9, 0.1]] * 3)
    close(stage.thresholds(posterior, torch.tensor([0] * 5 + [1] * 5), torch.full((2,), 0.5)), [0.5, 0.25])
    for number, expected in ((74, [100, 100]), (75, [90, 30])):
        visit = visit_of(torch.zeros(100, 2), [0] * 100, stage.broadcast({"train": {}}, number))
        close([stage.share(visit, Local({}, {"clean": torch.arange(100) < clean})) for clean in (90, 30)], expected)


def test_fedcni_never_mixes_two_suspect_rows():
    clean, y = torch.tensor([1, 1, 1, 0, 0, 1]) > 0, torch.tensor([0, 1, 0, 1, 2, 2])
    for seed in range(20):
        batch = {"clean": clean, "y": y, "lots": Key(seed).uniform(1, 6), "mask": torch.tensor([1.0] * 5 + [0])}
        partners = clean_partners(batch).tolist()
        assert (sorted(partners[:3]), partners[3:5]) == ([0, 1, 2], [1, 4])
        assert all(partner != row for row, partner in enumerate(partners[:3]))


def test_fedroms_pull():
    h, sums = torch.tensor([[3.0, 4], [12, 5]]), torch.tensor([[7.0, 0], [0, 2], [0, 0]])
    for scale in (1, 9):
        close(fedrom.nearest_gap(scale * h, sums), [0.2, 0.076923])
    close(fedrom.nearest_gap(h, sums).mean(), 0.138462)
    close(fedrom.nearest_gap(-h, sums), [1.6, 1 + 5 / 13])


def test_fedroms_pull_is_on_the_unreliable_rows_alone_and_spares_the_last_layer():
    (stage,) = fedrom.FedROM().stages(task_of(2))
    x = torch.tensor([[9.0, 0]] * 3 + [[0, 9]] * 3 + [[21, 28], [12, 5]])
    batch = batch_of(x, [0, 0, 0, 1, 1, 1, 0, 1], goes_on=0 * ONE, certain=torch.zeros(8, dtype=torch.bool))
    weights = {name: tensor.requires_grad_() for name, tensor in identity(2).items()}
    (pulled, after), (free, _) = (
        stage.loss(weights, {"sums": torch.ones(2, 2), "pull": weight}, batch) for weight in (0.5, 0)
    )
    close(pulled - free, 0.069231)
    close(after["sums"], [[27, 0], [0, 27]])
    close(torch.autograd.grad(pulled - free, weights["classifier.weight"])[0], 0)


def test_fedrom_is_sce_during_its_warm_up():
    ours, sce = (simulate(name, HIDDEN | {"method.fedrom.warm_up": 0.5}).models for name in ("fedrom", "sce"))
    assert [same(*pair) for pair in zip(ours, sce, strict=True)] == [True, True, False, False]


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("fedelc", {"train.epochs": 5, "train.rounds": 8, "method.fedelc.warm_up": 0.3, "method.fedelc.alpha": 0.05}),
        ("fedcorr", {}),
        ("fedclean", {"method.fedclean.private_epochs": 9}),
        ("fedcni", HIDDEN),
        ("fedrom", HIDDEN),
    ],
)
def test_a_method_that_judges_labels_writes_an_audit_with_the_wrong_ones_first(tmp_path, method, settings):
    sites, truth = half_noisy()
    train = {"train": {"rounds": 16, "batch_size": 32, "learning_rate": 0.05}}
    fedgeom.fit(sites, method=method, out=tmp_path, settings=train | settings)
    rows = rows_of(tmp_path / "sites/x/audit.csv")
    assert tuple(rows[0]) == COLUMNS
    right = [truth["x"][int(row["id"])] for row in rows]
    wrong = np.array([row["label"] for row in rows]) != right
    flags = [row["flagged"] == "true" for row in rows]
    assert flags == sorted(flags, reverse=True)
    assert wrong[:30].mean() > 0.75 > wrong.mean() + 0.3
    assert np.mean(np.array([row["suggested"] for row in rows])[wrong & flags] == np.array(right)[wrong & flags]) > 0.8
