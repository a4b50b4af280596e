from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import blobs, build, close, run_stages, same, samples_of, simulate, task_for
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture

from fedgeom.core.random import Key
from fedgeom.core.record import leaves
from fedgeom.core.stage import Visit
from fedgeom.methods.fedrg import FedRG, GeometryRounds
from fedgeom.stats import vmf
from fedgeom.stats.gmm import low_posterior
from fedgeom.train.losses import forward_corrected, nt_xent

Z = torch.tensor([[1, 0, 0], [0.6, 0.8, 0], [0, 0, 1]])
R = torch.tensor([1.0, 2, 1])
Y = torch.tensor([0, 1, 0])
MIXTURE = vmf.initial_mixture(torch.eye(3)[:2], 2, 5) | {"affinity": torch.tensor([[0.9, 0.1], [0.2, 0.8]])}
TRANSITION = torch.tensor([[0.6, 0.4, 0], [0, 1, 0], [0, 0, 1]])
LOGITS = torch.tensor([[0.7, 0.2, 0.1]]).log()


def stage(classes=3, **settings):
    return GeometryRounds(task_for({"a": samples_of(Z, Y)}, classes), FedRG(**settings))


def test_concentration():
    close(vmf.concentration_of(torch.tensor(0.5), 3), 1.833333)
    close(vmf.concentration_of(torch.tensor(0.9, dtype=torch.float64), 512), 2421.426316)
    assert vmf.concentration_of(torch.tensor(1.0), 512).isfinite()


def test_nt_xent():
    close(nt_xent(torch.eye(2), torch.eye(2), temperature=0.5).mean(), 0.239545)


def test_responsibilities_and_label_agreement():
    gamma = vmf.responsibilities(MIXTURE, Z, R)
    close(
        gamma,
        [[0.023426, 0.902492, 0.074081], [0.004216, 0.267807, 0.727976], [0.136527, 0.431736, 0.431736]],
    )
    close(vmf.label_agreement(MIXTURE, gamma, Y), [0.819651, 0.635942, 0.431736])


def test_one_update():
    after = vmf.updated(MIXTURE, Z, vmf.responsibilities(MIXTURE, Z, R), Y, clean=torch.tensor([1.0, 1, 0]))
    close(after["directions"], [[0.999133, 0.018503, 0.037286], [0.059470, 0.996964, 0.050258]])
    close(after["concentrations"], [4.883543, 4.869347])
    close(after["weights"], [0.502350, 0.497650])
    close(after["background"], [0.063976])
    close(after["affinity"], [[0.880956, 0.119044], [0.218471, 0.781529]])


def test_affinity_stays_when_no_row_is_clean():
    after = vmf.updated(MIXTURE, Z, vmf.responsibilities(MIXTURE, Z, R), Y, clean=torch.zeros(3))
    assert torch.equal(after["affinity"], MIXTURE["affinity"])


def test_reliability_compares_views_with_a_running_median():
    angles = torch.tensor([1.0, 1.2, 3.0, 0.1, 0.0])
    z, second = torch.tensor([[1.0, 0]] * 5), torch.stack([angles.cos(), angles.sin()], 1)
    k = vmf.concentration_of((angles / 2).cos(), 2)
    mask = torch.tensor([1.0, 1, 1, 0, 0])
    r, median = vmf.reliability(z, second, mask, torch.zeros(1))
    close(median, [k[1]])
    close(r[:4], [k[0] / k[1], 1, 0.2, 2])
    close(vmf.reliability(z, second, mask, torch.tensor([10.0]))[1], [9 + 0.1 * k[1]])


def test_worked_loss():
    y = torch.tensor([1])
    close(forward_corrected(LOGITS, y, TRANSITION), [0.733969])
    close(forward_corrected(LOGITS, y, TRANSITION.T), [1.609438])
    weights = {"classifier.weight": torch.eye(3), "classifier.bias": torch.zeros(3), "transition": TRANSITION}
    batch = {"x": LOGITS, "y": y, "mask": torch.ones(1), "disagreement": torch.zeros(1)}
    judged = stage(schedule="visit")
    close(judged.loss(weights, {}, batch | {"p_clean": torch.zeros(1)})[0], 3.745655)
    close(judged.loss(weights, {}, batch | {"p_clean": torch.ones(1)})[0], 3.745655 - 0.733969)


def test_a_label_that_is_foreign_to_its_cluster_is_noisy_and_is_not_learnt_from():
    z = vmf.unit(torch.eye(3)[[0] * 6 + [1] * 6] + 0.01 * torch.arange(12)[:, None])
    y = torch.tensor([0] * 5 + [1] + [1] * 5 + [0])
    verdict, after = stage(2).examine(MIXTURE, {"z": z, "y": y})
    assert (verdict["p_clean"] < 0.5).nonzero().flatten().tolist() == [5, 11]
    gamma, clean = vmf.responsibilities(MIXTURE, z, torch.ones(12)), (torch.arange(12) % 6 < 5).float()
    close(after["affinity"], vmf.updated(MIXTURE, z, gamma, y, clean)["affinity"])


def test_padding_changes_nothing():
    rows = {"z": Z, "y": Y, "second_z": vmf.unit(Z + 0.3)}
    padded = {name: torch.cat([column, column[:1], column[:1]]) for name, column in rows.items()}
    verdict, mixture = stage(2).examine(MIXTURE, rows)
    of_padded, other = stage(2).examine(MIXTURE, padded | {"mask": torch.tensor([1.0, 1, 1, 0, 0])})
    close(of_padded["p_clean"][:3], verdict["p_clean"])
    for name, value in mixture.items():
        close(other[name], value)


def test_shuffling_the_labels_changes_nothing_in_the_label_free_geometry():
    stages, sites = build({"methods": ["fedrg"], "data": {"train": blobs()}, "train": {"rounds": 3}})
    shuffled = {name: replace(site, y=site.y.roll(1)) for name, site in sites.items()}
    first, second = (run_stages(stages, data).memory("site-0")["train"]["mixture"] for data in (sites, shuffled))
    assert not torch.equal(first.pop("affinity"), second.pop("affinity"))
    assert same(first, second)


def test_without_its_loss_the_transition_stays_the_identity():
    idle = simulate("fedrg", {"method.fedrg.noise_weight": 0})
    close(idle.memory("site-0")["train"]["transition"], np.eye(4))
    learnt = simulate("fedrg").memory("site-0")["train"]["transition"]
    assert (learnt - torch.eye(4)).abs().max() > 0.01
    assert learnt.min() > 0
    close(learnt.sum(1), 1)


def test_a_visit_starts_from_the_sites_last_transition():
    memory, handouts = {"train": {"transition": TRANSITION}}, {"scaling": {"centre": torch.zeros(3)}}
    visit = Visit(samples_of(Z, Y), stage().start({}, Key(0)), memory, handouts, Key(0))
    close(stage().begin(visit).weights["transition"], TRANSITION)


def test_weight_decay_leaves_the_transition_alone():
    still = {"method.fedrg.noise_weight": 0, "train.weight_decay": 100, "train.momentum": 0}
    close(simulate("fedrg", still).memory("site-0")["train"]["transition"], np.eye(4))


def test_only_the_model_is_uploaded_unless_the_transition_is_shared():
    def fields(done):
        return {path for _, response in done.messages("train") for path, _ in leaves(response.reply)}

    private, shared = simulate("fedrg"), simulate("fedrg", {"method.fedrg.shared_transition": True})
    assert fields(private) == fields(simulate("fedavg"))
    assert fields(shared) - fields(private) == {("transition",)}
    sites = shared.ledger.sites
    sizes = [response.reply["share"] for _, response in shared.messages("train")[-len(sites) :]]
    kept = [shared.memory(site)["train"]["transition"] for site in sites]
    close(shared.state["train"]["transition"], np.average(kept, axis=0, weights=sizes))


@pytest.mark.parametrize(("schedule", "updates"), [("visit", 1), ("batch", 10)])
def test_the_schedule_says_how_often_the_mixture_moves(schedule, updates, monkeypatch):
    sizes, updated = [], vmf.updated
    monkeypatch.setattr(vmf, "updated", lambda mixture, z, *rest: sizes.append(len(z)) or updated(mixture, z, *rest))
    one_visit = {"split.sites": 1, "train.rounds": 1, "train.batch_size": 30}
    simulate("fedrg", one_visit | {"method.fedrg.schedule": schedule})
    assert sizes == [300 // updates] * updates


def test_a_site_that_never_trained_flags_nothing():
    done = simulate("fedrg", {"train.rounds": 1, "train.fraction": 0.25})
    flagged = {site: bool(done.audit(site).flagged.any()) for site in done.ledger.sites}
    assert [site for site in flagged if flagged[site]] == [done.messages("train")[0][0].site]


@given(st.integers(0, 1000), st.integers(4, 80), st.floats(0, 5))
def test_the_gaussian_mixture_is_scikit_learns(seed, count, gap):
    rng = np.random.default_rng(seed)
    values = np.sort(rng.normal(size=count) + gap * (rng.random(count) < 0.3))
    cut = min(range(1, count), key=lambda at: at * values[:at].var() + (count - at) * values[at:].var())
    parts = (values[:cut], values[cut:])
    theirs = GaussianMixture(
        2,
        init_params="random",
        weights_init=[len(part) / count for part in parts],
        means_init=[[part.mean()] for part in parts],
        precisions_init=[[[1 / (part.var() + 1e-6)]] for part in parts],
    ).fit(values[:, None])
    expected = theirs.predict_proba(values[:, None])[:, theirs.means_.argmin()]
    close(low_posterior(torch.tensor(values), torch.ones(count)), expected, tolerance=1e-6)


def test_mixtures_in_a_stack_do_not_affect_each_other():
    values = torch.tensor(np.random.default_rng(0).beta(1, 3, (6, 40)))
    values[0] = 0.3
    mask = (torch.arange(40) < torch.tensor([40, 1, 2, 17, 33, 40])[:, None]).float()
    stacked = torch.vmap(low_posterior)(values, mask)
    for row, kept, result in zip(values, mask > 0, stacked, strict=True):
        close(result[kept], low_posterior(row[kept], torch.ones(int(kept.sum()))), tolerance=1e-9)
    assert stacked[:2].eq(1).all()  # Under two distinct values, nothing is flagged.
