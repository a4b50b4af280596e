from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import blobs, build, close, run_stages, samples_of, simulate, take
from sklearn.linear_model import LogisticRegression

import fedgeom
from fedgeom.core.random import Key
from fedgeom.methods.fedjoint.candidates import Selection
from fedgeom.methods.fedjoint.folds import FOLDS
from fedgeom.methods.fedjoint.site_fit import SiteFit
from fedgeom.stats import label_noise
from fedgeom.stats.constants import FEDJOINT
from fedgeom.stats.label_noise import ClassConditionalNoise, Likelihood, UniformNoise
from fedgeom.stats.softmax_heads import discriminant, newton_step

COUNTS = torch.tensor([[[60.0, 2], [30, 8]], [[5, 10], [5, 80]]])
NOISY = {
    "data": {"train": blobs(600, distance=3)},
    "split": {"kind": "dirichlet", "sites": 3, "alpha": 1.0},
    "noise": {"kind": "pairflip", "rate": 0.3},
}


class TenPseudoCounts(ClassConditionalNoise):
    pseudo_counts = 10


def worked_sites(y):
    mass = torch.stack([label_noise.class_mass(counts) for counts in COUNTS])
    shares, errors = mass / mass.sum(0), [TenPseudoCounts(other) for other in COUNTS.flip(0)]
    return [Likelihood(torch.tensor(y), *each, False) for each in zip(COUNTS, errors, shares, strict=True)]


def test_worked_noise_model():
    first, second = worked_sites([0, 1])
    close(first.errors.transition(first.counts), [[0.668, 0.26], [0.332, 0.74]])
    close(first.emitted.T, [[0.588476, 0.030952], [0.292476, 0.088095]])
    close(second.emitted.T, [[0.080357, 0.101310], [0.038690, 0.779643]])
    close((first.emitted + second.emitted).sum(1), [1, 1])


def test_worked_posterior_and_likelihood():
    first, second = worked_sites([1])
    p = torch.tensor([[0.5], [0.5]])
    close(first.posterior(p)[:, 0], [0.768519, 0.231481])
    close(first.scores(p, counted=0 * p)[0], -1.659229)
    close(second.posterior(p)[:, 0], [0.047280, 0.952720])


def test_initial_counts():
    close(label_noise.initial_counts(torch.tensor([3, 1])), [[2.775, 0.225], [0.225, 0.775]])


def test_scattered_errors_borrow_the_pooled_rate():
    keep = (68 + 200 * 153 / 200) / 300
    close(UniformNoise(COUNTS.sum(0)).transition(COUNTS[0]), [[keep, 1 - keep], [1 - keep, keep]])


def test_a_class_never_seen_here_is_confused_as_it_is_elsewhere():
    elsewhere = torch.tensor([[50.0, 0, 15], [0, 50, 0], [0, 0, 50]])
    each = torch.tensor([[40.0, 10, 0], [10, 40, 0], [0, 0, 0]])
    close(ClassConditionalNoise(elsewhere).transition(each)[:, 2], [0.2 * 17.5 / 20, 0.2 * 2.5 / 20, 0.8])


def test_a_score_leaves_its_own_row_out_of_the_counts():
    first, _ = worked_sites([1])
    p, counted = torch.tensor([[0.5], [0.5]]), torch.tensor([[1.0], [0]])
    close(first.scores(p, counted)[0], np.log(0.5 * 32.2 / 99 * 92.5 / 105 + 0.5 * 0.088095))


@pytest.mark.parametrize("conditional", [False, True])
def test_all_temperatures_at_once_are_each_by_itself(conditional, monkeypatch):
    monkeypatch.setattr(label_noise, "_BLOCK", 1)
    each = replace(worked_sites([0, 1, 1] * 100)[0], conditional=conditional)
    logits, priors = Key("logits").normal(2, 300), Key("priors").normal(len(FEDJOINT.inverse_temperatures), 2)
    totals, forecasts = each.by_temperature(logits, priors)
    for t, prior, total, forecast in zip(FEDJOINT.inverse_temperatures, priors, totals, forecasts, strict=True):
        p = (t * logits + prior[:, None]).softmax(0)
        close(total, each.scores(p, 0 * p)[conditional], 1e-3)
        close(forecast, each.forecast(p).sum(1), 1e-3)


def test_the_newton_step_solves_its_model_of_the_hessian():
    gradient, centre, variances = (
        Key("g").normal(1, 4),
        torch.tensor([0.3, -0.2, 0.1, 0.5]),
        torch.tensor([1, 2, 3, 0.25]),
    )
    step = newton_step(gradient, 7 * centre[None], variances, constant=0.5, penalty=0.3)
    hessian = (((14 * variances).sqrt() + 0.3**0.5).square() + 0.3).diag() + 14 * centre.outer(centre)
    close(hessian @ step[0], gradient[0], 1e-3)


def test_the_start_divides_two_classes_halfway_between_their_means():
    head = discriminant(torch.tensor([[-0.5, 1], [1.5, 1]]) * 1e5, torch.ones(2), constant=1, penalty=0.3)
    close(head[1] @ torch.tensor([0.5, 1]), 0, 1e-4)
    assert head[1, 0] > 0


def scores_of(recognition=0.8, **entries):
    """Under names such as `joint_scattered`: the joint and the conditional score, and the share of confident_errors."""
    keys = ("joint", "conditional", "blunders")
    return {
        f"{name.replace('_', ' ')} 0.3": dict(zip(keys, each, strict=True)) | {"recognition": recognition}
        for name, each in entries.items()
    }


@pytest.mark.parametrize(
    ("gain", "confident_errors", "errors"),
    [(0.02, 0, "scattered"), (0.02, 0.01, "confusions"), (0.03, 0, "confusions")],
)
def test_confusions_need_a_clear_win_unless_some_labels_are_surely_wrong(gain, confident_errors, errors):
    scores = scores_of(joint_scattered=(0, 0, confident_errors), joint_confusions=(gain, gain, 0))
    assert Selection(["joint"], ["scattered", "confusions"], [0.3]).winner(scores).errors == errors


def test_confusions_cannot_win_where_the_classes_are_not_recognised():
    scores = scores_of(recognition=0.4, joint_scattered=(0, 0, 0.1), joint_confusions=(0.1, 0.1, 0.2))
    assert Selection(["joint"], ["scattered", "confusions"], [0.3]).winner(scores).errors == "scattered"


def test_halfway_the_hopeless_leave_and_the_leader_tries_other_penalties():
    scores = scores_of(
        joint_scattered=(0, 0, 0),
        joint_confusions=(0.2, 0.2, 0.3),
        conditional_scattered=(0, 0.2, 0),
        conditional_confusions=(0, 0.23, 0.3),
    )
    selection = Selection(["joint", "conditional"], ["scattered", "confusions"], [0.3, 1.0])
    assert [each.name for each in selection.finalists(scores)] == [
        "joint confusions 0.3",
        "conditional scattered 0.3",
        "conditional confusions 0.3",
        "conditional confusions 1.0",
    ]


def test_the_features_are_as_specified():
    stages, sites = build(NOISY)
    done = run_stages(stages[:1], sites)
    z = torch.cat([stages[0].view(each, stages[0].handout(done.state, ""), Key(0)).x for each in sites.values()])
    w = np.linalg.eigvalsh(np.cov(NOISY["data"]["train"]["embedding"].T, bias=True))
    variances = w / (w + 3 * w.mean())
    close(z[:, :-1].mean(0), 0)
    close(z[:, :-1].T.cov(correction=0), np.diag(variances / variances.sum()))
    close(z[:, -1], 3 / 8**0.5)
    close(done.state["whitening"]["mean_squares"], z.square().mean(0))


def test_the_summed_gradient_is_autograd_on_the_cross_entropy_to_sharpened_posteriors():
    stages, sites = build(NOISY)
    done = run_stages(stages, sites)
    second, third = (done.messages("fit")[n * len(sites) : (n + 1) * len(sites)] for n in (1, 2))
    for name, estimates in third[0][0].message["candidates"].items():
        heads, objective = estimates["heads"].clone().requires_grad_(), 0
        for (request, _), (_, sent) in zip(third, second, strict=True):
            each = stages[0].view(sites[request.site], stages[0].handout(done.state, ""), Key(0))
            fit = SiteFit(each, stages[1].selection.named(name), estimates, sent.reply["counts"][name], len(sites))
            likelihood, sharpness = fit.refit.likelihood, max(1, 1.5 * fit.refit.inverse_temperature)
            prior = fit.class_mass.log()
            for fold in range(FOLDS):
                rows = each.groups % FOLDS != fold
                logits = each.x[rows] @ heads[fold].T
                posteriors = (sharpness * logits.detach() + prior + likelihood.emitted.T[rows].log()).softmax(1)
                shifted = logits + prior + likelihood.share.log() * likelihood.conditional
                objective += torch.nn.functional.cross_entropy(shifted, posteriors, reduction="sum")
        objective.backward()
        assert heads.grad.abs().max() > 0.5
        close(sum(response.reply["gradients"][name] for _, response in third), heads.grad, 1e-3)


def test_a_row_is_judged_by_the_head_that_leaves_its_fold_out():
    heads = torch.arange(float(FOLDS)).view(FOLDS, 1, 1)
    samples = samples_of(torch.ones(2 * FOLDS, 1), [0] * 2 * FOLDS)
    close(SiteFit(samples, None, {"heads": heads}, None, 1).out_of_fold[0], samples.groups % FOLDS)


def test_the_heads_rest_where_the_gradient_balances_the_penalty():
    stages, sites = build(NOISY, {"method.fedjoint.exchanges": 6})
    done, fit = run_stages(stages, sites), stages[1]
    heads = {name: each["heads"] for name, each in done.state["fit"].items()}
    balancing = {name: -fit.selection.named(name).penalty * each for name, each in heads.items()}
    after = fit.apply(done.state, fit.length - 1, done.messages("fit")[-1][1].reply | {"gradients": balancing})
    for name, each in heads.items():
        close(after[name]["heads"], each)


def test_with_one_site_the_two_likelihoods_coincide():
    joint, conditional = (
        run_stages(*build(NOISY, {"split.sites": 1, "method.fedjoint.likelihood": form})).model
        for form in ("joint", "conditional")
    )
    close(joint["classifier.weight"], conditional["classifier.weight"], 1e-3)


TURN = torch.linalg.qr(Key("turn").normal(8, 8))[0]
CHANGES = {
    "scaling": lambda each: replace(each, x=each.x * 1e-6),
    "shifting": lambda each: replace(each, x=each.x + 100),
    "rotating": lambda each: replace(each, x=each.x @ TURN),
    "renaming": lambda each: replace(each, y=torch.tensor([2, 0, 3, 1])[each.y]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_with_fixed_folds_no_flag_depends_on_units_or_names(change):
    stages, sites = build(NOISY)
    before = run_stages(stages, sites)
    after = run_stages(stages, {name: CHANGES[change](each) for name, each in sites.items()})
    for site in sites:
        assert before.audit(site).flagged.any()
        assert torch.equal(after.audit(site).flagged, before.audit(site).flagged)
        close(after.audit(site).p_wrong, before.audit(site).p_wrong, 1e-3)


def test_the_coordinator_sees_only_sums_in_thirteen_exchanges():
    done = simulate("fedjoint")
    assert {upload.combine for stage in done.stages for upload in stage.uploads.values()} == {"sum"}
    assert done.ledger.exchanges == 13


def test_clean_sites_that_share_no_class_reach_the_pooled_accuracy(tmp_path):
    data, test = blobs(900, classes=6, distance=2.5), blobs(3000, classes=6, seed=1, distance=2.5)
    pairs = (["ant", "bee"], ["cat", "dog"], ["eel", "fox"])
    done = fedgeom.fit([take(data, np.isin(data["label"], pair)) for pair in pairs], test=test, out=tmp_path)
    pooled = LogisticRegression().fit(data["embedding"], data["label"]).score(test["embedding"], test["label"])
    assert done.summary["details"]["likelihood"] == "joint"
    assert done.summary["test"]["accuracy"] > pooled - 0.01


def test_tripling_every_row_costs_under_a_point(tmp_path):
    data, test = blobs(600, width=64, distance=3), blobs(4000, width=64, seed=1, distance=3)
    data["label"][:150] = np.roll(data["label"][:150], 1)
    once, thrice = (
        fedgeom.fit(
            [take(data, np.arange(site, 600, 3).repeat(copies)) for site in range(3)],
            test=test,
            out=tmp_path / str(copies),
        ).summary["test"]["accuracy"]
        for copies in (1, 3)
    )
    assert thrice > once - 0.01 > 0.8


def test_the_audit_finds_the_wrong_labels_and_the_rate(tmp_path):
    data = blobs(900)
    truth = data["label"].copy()
    data["label"][np.flatnonzero(truth[:300] == "cat")[:30]] = "dog"
    done = fedgeom.fit({"bad": take(data, slice(300)), "good": take(data, slice(300, None))}, out=tmp_path)
    bad, good = done.summary["sites"]
    assert bad["noise_rate"] == pytest.approx(0.1, abs=0.02)
    assert good["noise_rate"] < 0.01
    flagged = [row for row in done.audit("bad") if row["flagged"]]
    assert 28 <= len(flagged) <= 32
    assert sum(row["suggested"] == truth[int(row["id"])] != row["label"] for row in flagged) >= 28


def test_synthetic_rows_do_not_make_a_rare_label_common(tmp_path):
    data = blobs(200)
    data["label"][:3] = "fox"
    done = fedgeom.fit([data], method="fedjoint+ggeur", out=tmp_path, settings={"method.ggeur.per_class": 60})
    assert any("No row labelled 'fox' is flagged" in text for text in done.summary["warnings"])


def test_a_rare_label_is_not_flagged_and_the_summary_says_why(tmp_path):
    data = blobs(400)
    data["label"][:3] = "fox"
    guarded, unguarded = (
        fedgeom.fit([data], out=tmp_path / str(least), settings={"method.fedjoint.min_class_rows": least})
        for least in (20, 1)
    )
    assert any(row["flagged"] for row in unguarded.audit("site-0") if row["label"] == "fox")
    assert not any(row["flagged"] for row in guarded.audit("site-0") if row["label"] == "fox")
    assert "No row labelled 'fox'" in guarded.summary["warnings"][-1]


def test_features_with_no_signal_flag_nothing(tmp_path):
    done = fedgeom.fit([blobs(300, width=40, distance=0, seed=seed) for seed in range(3)], out=tmp_path)
    assert [site["flagged"] for site in done.summary["sites"]] == [0, 0, 0]
    assert "next to nothing" in done.summary["warnings"][0]


def test_a_site_whose_labels_are_mostly_wrong_is_warned_of(tmp_path):
    careless = blobs(200, seed=3)
    careless["label"] = np.roll(careless["label"], 1)
    done = fedgeom.fit({"a": blobs(400), "b": blobs(400, seed=1), "careless": careless}, out=tmp_path)
    assert "Over half the labels look wrong at 'careless'." in done.summary["warnings"][0]
