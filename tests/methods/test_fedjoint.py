import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import blobs, build, close, run_stages, samples_of, simulate, take
from sklearn.linear_model import LogisticRegression

import fedgeom
from fedgeom.core.random import Key
from fedgeom.methods.fedjoint.candidates import Candidate, Comparison, Selection, score_sums
from fedgeom.methods.fedjoint.folds import FOLDS
from fedgeom.methods.fedjoint.site_fit import SiteFit
from fedgeom.stats import label_noise, noise_level
from fedgeom.stats.label_noise import ClassConditionalNoise, Likelihood, by_row, transition_at
from fedgeom.stats.softmax_heads import discriminant, logit_spread, newton_step

COUNTS = torch.tensor([[[60.0, 2], [30, 8]], [[5, 10], [5, 80]]])
NOISY = {
    "data": {"train": blobs(600, distance=3)},
    "split": {"kind": "dirichlet", "sites": 3, "alpha": 1.0},
    "noise": {"kind": "pairflip", "rate": 0.3},
}


class TenPseudoCounts(ClassConditionalNoise):
    pseudo_counts = 10


def worked_sites(y):
    """Each site's likelihood and its rows' T[y, ·]."""
    mass, y = torch.stack([label_noise.class_mass(counts) for counts in COUNTS]), torch.tensor(y)
    transitions = torch.tensor([[[0.668, 0.26], [0.332, 0.74]], [[0.675, 0.115], [0.325, 0.885]]])
    return [
        (Likelihood(y, share, False), by_row(t, y)) for share, t in zip(mass / mass.sum(0), transitions, strict=True)
    ]


def test_worked_noise_model():
    keep = 68 / 101
    expected = [
        [(60 + 10 * keep) / 100, (2 + 10 * (1 - keep)) / 20],
        [(30 + 10 * (1 - keep)) / 100, (8 + 10 * keep) / 20],
    ]
    close(TenPseudoCounts(COUNTS[1]).transition(COUNTS[0]), expected)
    first, second = (likelihood.emitted(labelling) for likelihood, labelling in worked_sites([0, 1]))
    close(first.T, [[0.588476, 0.030952], [0.292476, 0.088095]])
    close(second.T, [[0.080357, 0.101310], [0.038690, 0.779643]])
    close((first + second).sum(1), [1, 1])


def test_worked_posterior_and_likelihood():
    (first, at_first), (second, at_second) = worked_sites([1])
    p = torch.tensor([[0.5], [0.5]])
    close(first.posterior(p, at_first)[:, 0], [0.768519, 0.231481])
    close(first.scores(p, at_first)[:, 0], [-1.659229, -1.659229 - np.log(0.5)])
    close(second.posterior(p, at_second)[:, 0], [0.047280, 0.952720])


def test_initial_counts():
    close(label_noise.initial_counts(torch.tensor([3, 1])), [[2.775, 0.225], [0.225, 0.775]])


def test_a_pattern_gives_its_transition_back_at_its_own_rate():
    transition = torch.tensor([[0.9, 0.3], [0.1, 0.7]])
    close(transition_at(0.15, label_noise.pattern_of(transition, torch.tensor([3.0, 1]))), transition)


def test_errors_resemble_hard_rows_only_between_classes_that_the_model_confuses():
    forecast, errors = torch.tensor([[0.5, 0], [0.5, 0], [0, 1]]), torch.zeros(3, 3, 3)
    errors[0, 0, 1] = errors[1, 0, 2] = 1
    errors[2] = errors[0] + errors[1]
    doubts = label_noise.expected_confusions(forecast)
    close([label_noise.resemblance(counts + torch.eye(3), doubts) for counts in errors], [1, 0, 0.5**0.5])


def test_errors_are_hidden_only_as_far_as_the_model_doubts_the_same_pairs():
    doubts = label_noise.expected_confusions(torch.tensor([[0.5, 0], [0.5, 0], [0, 1]]))
    alike, unlike = torch.eye(3), torch.eye(3)
    alike[0, 1] = unlike[0, 2] = 1
    close([label_noise.hidden_rate(alike, doubts, rate) for rate in (0.1, 0.4)], [0.025, 0.1])
    assert label_noise.hidden_rate(unlike, doubts, 0.1) == 0
    assert label_noise.hidden_rate(torch.ones(3, 3), doubts, 0.1) == 0
    assert label_noise.hidden_rate(alike[:2, :2], doubts[:2, :2], 0.1) == 0


def test_posteriors_follow_a_review_but_its_slip_has_a_bounded_likelihood():
    likelihood = Likelihood(torch.tensor([0]), torch.ones(2), False, possible=torch.tensor([[1.0], [0]]))
    p, labelling = torch.tensor([[1e-20], [1]]), torch.tensor([[0.9], [0.1]])
    close(likelihood.posterior(p, labelling)[:, 0], [1, 0])
    close(likelihood.scores(p, labelling)[0], [np.log(0.01 * 0.1)])


def test_a_class_never_seen_here_is_confused_as_it_is_elsewhere():
    elsewhere = torch.tensor([[50.0, 0, 15], [0, 50, 0], [0, 0, 50]])
    here = torch.tensor([[40.0, 9, 0], [10, 40, 0], [0, 0, 0]])
    close(ClassConditionalNoise(elsewhere).transition(here)[:, 2], [0.2 * 17.5 / 20, 0.2 * 2.5 / 20, 0.8])


def test_a_score_leaves_its_own_row_out_of_the_counts():
    y, classes = torch.tensor([0, 0, 1, 1]), torch.tensor([0, 0, 0, 1])
    labelling = TenPseudoCounts(COUNTS[1]).leave_one_out(y, torch.eye(2)[classes].T, torch.tensor([0, 0, 1, 2]))
    close(labelling[:, 2], [(0 + 10 * 0.4) / 12, (1 + 10 * 0.6) / 11])
    close(labelling[:, 0], [(0 + 10 * 0.6) / 11, (0 + 10 * 0.4) / 11])


@pytest.mark.parametrize("conditional", [False, True])
def test_the_whole_grid_at_once_is_each_point_by_itself(conditional, monkeypatch):
    monkeypatch.setattr(label_noise, "_BLOCK", 1)
    possible = torch.ones(2, 300).index_put_((torch.tensor(0), torch.arange(20)), torch.tensor(0.0))
    likelihood = replace(worked_sites([0, 1, 1] * 100)[0][0], conditional=conditional, possible=possible)
    logits, priors = Key("logits").normal(2, 300), Key("priors").normal(3, 2)
    scales, rates, pattern = (
        torch.tensor([0.5, 1, 4]),
        torch.tensor([0.01, 0.3]),
        torch.tensor([[0.5, 1.5], [0.5, -0.5]]),
    )
    totals, forecasts = likelihood.on_grid(logits, scales, priors, pattern, rates)
    for scale, prior, by_rate, forecast in zip(scales, priors, totals, forecasts, strict=True):
        p = (scale * logits + prior[:, None]).softmax(0)
        labellings = (by_row(transition_at(float(rate), pattern), likelihood.y) for rate in rates)
        close(by_rate, [likelihood.scores(p, labelling)[int(conditional)].sum() for labelling in labellings], 1e-3)
        close(forecast, likelihood.forecast(p).sum(1), 1e-3)


def level_of(rows, scale, rate, pooled=None, unreadable=0, seed=0):
    """Infer the level of a site of two classes whose labels follow the model exactly."""
    rng, pattern = np.random.default_rng(seed), label_noise.uniform_pattern(2)
    logits = torch.tensor(rng.normal(size=rows), dtype=torch.float32) * torch.tensor([[-1], [1]])
    y = torch.tensor((rng.random(rows) < (scale * logits).softmax(0)[1].numpy()) ^ (rng.random(rows) < rate)).long()
    scales, _, rates = noise_level.grid()
    table, _ = Likelihood(y, torch.ones(2), True).on_grid(logits, scales, torch.zeros(len(scales), 2), pattern, rates)
    return noise_level.infer(table, noise_level.no_evidence() if pooled is None else pooled, pattern, unreadable)


@pytest.mark.parametrize(("scale", "rate"), [(1, 0), (3, 0), (1.5, 0.2), (3, 0.3)])
def test_a_large_site_shows_its_scale_and_its_rate(scale, rate):
    level = level_of(20_000, scale, rate)
    assert np.exp(level.log_scale) == pytest.approx(scale, rel=0.12)
    assert level.rate == pytest.approx(rate, abs=0.025)


def test_the_other_sites_settle_whether_a_small_one_is_hard_or_careless():
    hard, careless = level_of(20_000, 0.7, 0, seed=1).evidence, level_of(20_000, 2, 0.22, seed=1).evidence
    assert level_of(200, 0.7, 0, hard).rate < 0.04
    assert level_of(200, 0.7, 0, careless).rate > 0.15


def test_a_clean_site_among_careless_ones_is_found_clean():
    assert level_of(500, 2, 0, level_of(20_000, 2, 0.3, seed=1).evidence).rate < 0.005


def test_errors_beyond_the_others_are_put_down_to_unreadable_rows_as_far_as_margins_allow():
    pooled = level_of(20_000, 3, 0.1, seed=1).evidence
    clear, foggy = (level_of(3000, 3, 0.3, pooled, unreadable) for unreadable in (0, 0.5))
    assert (clear.rate, clear.unreadable) == pytest.approx((0.3, 0), abs=0.03)
    assert foggy.rate < 0.12 < foggy.unreadable
    assert [noise_level.unreadable_share(margin) for margin in (1.2, 0.9, 0.7, 0)] == pytest.approx(
        [0, 0.044, 0.509, 1], abs=1e-3
    )


def test_the_spread_of_logits_follows_from_the_heads():
    z, heads = Key("z").normal(20_000, 3) * torch.tensor([1, 2, 0]), Key("heads").normal(2, 4, 3)
    logits = heads @ z.T
    expected = (logits - logits.mean(1, keepdim=True)).square().mean().sqrt()
    assert logit_spread(heads, torch.tensor([1.0, 4, 9])) == pytest.approx(float(expected), rel=0.02)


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


WOBBLE = torch.tensor([1.0, -1] * 50)
"""Scores of 100 rows, whose sum has a standard error of 10."""
SELECTION = Selection(["conditional", "joint"], ["scattered", "confusions"], [0.3, 1.0])


def entries_of(candidates):
    """From each candidate's scores of the rows and its rate. Unless they are a pair, both kinds of score are alike."""
    sums = score_sums({name: scores.expand(2, 100) for name, (scores, _) in candidates.items()}, torch.arange(100))
    counts = {name: 100 * torch.tensor([[1 - rate, 0], [rate, 0]]) for name, (_, rate) in candidates.items()}
    return {name: {"scores": sums[name], "estimates": {"counts": counts[name]}} for name in candidates}


@pytest.mark.parametrize(("gain", "shared", "penalty"), [(0.09, 0, 0.3), (0.11, 0, 1), (0.11, 50, 1)])
def test_a_candidate_must_win_by_one_standard_error_of_the_paired_difference(gain, shared, penalty):
    first = shared * WOBBLE.sort().values
    entries = entries_of({"joint scattered 0.3": (first, 0.2), "joint scattered 1.0": (first + WOBBLE + gain, 0.2)})
    assert SELECTION.winner(entries).penalty == penalty


@pytest.mark.parametrize(
    ("rates", "errors"), [((0, 0.03), "scattered"), ((0.02, 0.03), "confusions"), ((0, 0.2), "confusions")]
)
def test_confusions_that_hard_rows_could_mimic_cannot_win_over_clean_labels(rates, errors):
    entries = entries_of({"joint scattered 0.3": (WOBBLE, rates[0]), "joint confusions 0.3": (WOBBLE + 1, rates[1])})
    assert SELECTION.winner(entries).errors == errors


@pytest.mark.parametrize(("rate", "form"), [(0.002, "joint"), (0.3, "conditional")])
def test_the_joint_score_counts_only_as_far_as_the_labels_are_clean(rate, form):
    joint, conditional = WOBBLE + torch.tensor([[0.1], [0]]), WOBBLE + torch.tensor([[0], [0.02]])
    entries = entries_of({"joint scattered 0.3": (joint, rate), "conditional scattered 0.3": (conditional, rate)})
    assert SELECTION.winner(entries).likelihood == form


@pytest.mark.parametrize(("gain", "expected"), [(0.09, False), (0.11, True)])
def test_a_signal_must_beat_the_label_counts(gain, expected):
    assert Comparison(entries_of({"only": (WOBBLE + gain, 0)})).has_signal("only") == expected


def test_trailing_candidates_leave_and_the_search_goes_past_the_strongest_penalty():
    scores = {"conditional scattered 0.3": 0.5, "conditional confusions 0.3": 0, "joint scattered 0.3": -1}
    first = SELECTION.narrowed(entries_of({name: (WOBBLE + gain, 0.2) for name, gain in scores.items()}))
    assert first.keys() == {"conditional scattered 0.3", "conditional scattered 1.0", "joint scattered 0.3"}
    assert SELECTION.winner(first).name == "conditional scattered 0.3"
    second = SELECTION.narrowed(entries_of({name: (WOBBLE + name.endswith("1.0"), 0.2) for name in first}))
    assert second.keys() == {
        "conditional scattered 1.0",
        "conditional scattered 3.0",
        "joint scattered 0.3",
        "joint scattered 1.0",
    }


@pytest.mark.parametrize(
    ("trailing", "gap", "stays"), [("scattered", 0.02, True), ("scattered", 0.04, False), ("confusions", 0.02, False)]
)
def test_uniform_noise_stays_at_first_if_its_gap_is_small_however_certain(trailing, gap, stays):
    entries = entries_of(
        {f"joint {errors} 0.3": (WOBBLE - gap * (errors == trailing), 0.2) for errors in SELECTION.errors}
    )
    assert not Comparison(entries).is_within(f"joint {trailing} 0.3", 2.5)
    assert (f"joint {trailing} 0.3" in SELECTION.narrowed(entries)) == stays


def test_uniform_noise_that_did_not_catch_up_does_not_choose_the_penalty():
    gains = {"joint scattered 0.3": 0, "joint confusions 0.3": 0.02, "joint scattered 1.0": 0.03}
    entries = entries_of({name: (WOBBLE + gain, 0.2) for name, gain in gains.items()})
    assert SELECTION.narrowed(entries).keys() == {"joint confusions 0.3"}


def evidence_for(rate):
    return noise_level.no_evidence() - 1e4 * (noise_level.grid().rates - rate).abs()


def test_the_tasks_rate_follows_the_evidence():
    close([noise_level.task_rate(evidence_for(rate), 2) for rate in (0, 0.2)], [0, 0.2], tolerance=0.02)


@pytest.mark.parametrize(
    ("gain", "rate", "usual_rate", "kinds"),
    [
        (0.15, 0.2, 0.2, {"confusions"}),
        (0.05, 0.2, 0.2, {"scattered"}),
        (0.15, 0.005, 0.2, {"scattered"}),
        (0.15, 0.005, 0.02, {"confusions"}),
    ],
)
def test_the_kind_of_noise_is_judged_at_one_penalty_unless_hard_rows_may_explain_it(gain, rate, usual_rate, kinds):
    scores = {
        "joint scattered 0.3": WOBBLE * 0,
        "joint confusions 0.3": WOBBLE + gain,
        "joint scattered 1.0": WOBBLE * 0 + 0.5,
    }
    rates = {name: rate if "scattered" in name else 0.2 for name in scores}
    entries = entries_of({name: (rows, rates[name]) for name, rows in scores.items()})
    entries["joint confusions 0.3"]["estimates"]["evidence"] = evidence_for(usual_rate)
    kept = SELECTION.narrowed(entries)
    assert {Candidate.named(name).errors for name in kept} == kinds
    assert f"joint {min(kinds)} 1.0" in kept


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
    done = run_stages(stages[:2], sites)
    first, second = (done.messages("fit")[n * len(sites) : (n + 1) * len(sites)] for n in (0, 1))
    for name, message in second[0][0].message["candidates"].items():
        heads, objective = message["heads"].clone().requires_grad_(), 0
        for (request, _), (_, sent) in zip(second, first, strict=True):
            samples = stages[0].view(sites[request.site], stages[0].handout(done.state, ""), Key(0))
            counts = sent.reply["noise"][name]["counts"]
            noise = SiteFit(samples, Candidate.named(name), message, counts, 0, len(sites)).noise
            likelihood, level, prior = noise.likelihood, noise.level, noise.class_mass.log()
            log_scale = level.log_scale + np.log(1.5)
            offsets = noise_level.at_scale(message["estimates"]["offsets"], log_scale)
            for fold in range(FOLDS):
                rows = samples.groups % FOLDS != fold
                logits = samples.x[rows] @ heads[fold].T
                p = (np.exp(log_scale) / message["spread"] * logits.detach() + prior + offsets).softmax(1)
                p = (1 - level.unreadable) * p + level.unreadable * prior.softmax(0)
                targets = (p * noise.labelling.T[rows] * likelihood.share).log().softmax(1)
                shifted = logits + prior + likelihood.share.log() * likelihood.conditional
                objective += torch.nn.functional.cross_entropy(shifted, targets, reduction="sum")
        objective.backward()
        assert heads.grad.abs().max() > 0.5
        close(sum(response.reply["gradients"][name] for _, response in second), heads.grad, 1e-3)


def test_a_row_is_judged_by_the_head_that_leaves_its_fold_out():
    heads = torch.arange(float(FOLDS)).view(FOLDS, 1, 1)
    samples = samples_of(torch.ones(2 * FOLDS, 1), [0] * 2 * FOLDS)
    close(SiteFit(samples, None, {"heads": heads}, None, 0, 1).out_of_fold[0], samples.groups % FOLDS)


def test_the_heads_rest_where_the_gradient_balances_the_penalty():
    stages, sites = build(NOISY, {"method.fedjoint.exchanges": 6})
    done, fit = run_stages(stages, sites), stages[1]
    heads = {name: entry["heads"] for name, entry in done.state["fit"].items()}
    balancing = {name: -Candidate.named(name).penalty * head for name, head in heads.items()}
    after = fit.apply(done.state, fit.length - 1, done.messages("fit")[-1][1].reply | {"gradients": balancing})
    for name, head in heads.items():
        close(after[name]["heads"], head)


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


@pytest.mark.parametrize("wrong", [np.r_[:14, 120:126], np.r_[:42:6]], ids=["every class", "one class"])
def test_wrong_labels_in_tight_clusters_are_not_taken_for_hard_rows(tmp_path, wrong):
    y = np.arange(240) % 3
    x = 100 * np.eye(3, 32)[y] + np.random.default_rng(0).normal(size=(240, 32))
    y[wrong] = (y[wrong] + 1) % 3
    data = {"embedding": x, "label": y, "id": np.arange(240), "site": np.arange(240) // 120}
    done = fedgeom.fit([data], site_column="site", out=tmp_path, settings={"report.pages": False})
    assert sorted(int(row["id"]) for site in "01" for row in done.audit(site) if row["flagged"]) == wrong.tolist()


@pytest.mark.parametrize("classes", [2, 10, 100])
def test_overlapping_classes_allow_any_scale(classes):
    logits = Key("logits").normal(classes, 500) + 2 * torch.eye(classes)[:, torch.arange(500) % classes]
    assert noise_level.least_scale(logits) == 0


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


@pytest.mark.parametrize("rate", [0, 0.3])
def test_two_hard_classes_are_audited_nearly_as_well_as_by_the_true_model(rate):
    data = blobs(2000, classes=2, width=40, distance=1.8)
    tables = {"data": {"train": data}, "split": {"kind": "iid", "sites": 2}}
    clean = build(tables)[1]
    stages, sites = build(tables | ({"noise": {"kind": "symmetric", "rate": rate}} if rate else {}))
    done = run_stages(stages, sites)
    flagged = torch.cat([done.audit(site).flagged for site in sites])
    wrong = torch.cat([sites[site].y != clean[site].y for site in sites])
    # The best classifier is right in 90% of the rows, which would give an F1 of 0.85.
    assert 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()) > 0.8 if rate else flagged.sum() <= 10


def test_a_weak_models_own_mistakes_are_not_counted_as_wrong_labels():
    """The classes overlap in pairs, and the noise swaps those same pairs among others."""
    rng = np.random.default_rng(0)
    truth, means = rng.integers(10, size=6000), 1.2 * (np.eye(10, 16) + np.eye(5, 16, 10).repeat(2, 0))
    tables = {
        "data": {"train": {"embedding": means[truth] + rng.normal(size=(6000, 16)), "label": truth}},
        "split": {"kind": "dirichlet", "sites": 10, "alpha": 0.1},
    }
    clean = build(tables)[1]
    stages, sites = build(tables | {"noise": {"kind": "pairflip", "rate": 0.4, "scope": "global"}})
    done = run_stages(stages, sites)
    flagged = torch.cat([done.audit(site).flagged for site in sites])
    wrong = torch.cat([sites[site].y != clean[site].y for site in sites])
    assert flagged.float().mean() == pytest.approx(0.4, abs=0.03)
    assert 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()) > 0.9


@pytest.mark.parametrize("moment", ["midway", "before-closing"])
def test_a_fit_that_format_1_left_unfinished_is_finished(tmp_path, moment, capsys):
    """The folders are checkpoints of commit 90191ff, which went on to flag 12 rows at each site."""
    stored = Path(__file__).parents[1] / "fixtures/unfinished-fedjoint"
    out, settings = shutil.copytree(stored / moment, tmp_path / "run"), {"report.pages": False, "report.gains": False}
    done = fedgeom.fit([dict(np.load(stored / "data.npz"))], site_column="site", out=out, settings=settings)
    assert "after exchange" in capsys.readouterr().err
    assert [site["flagged"] for site in done.summary["sites"]] == pytest.approx([12, 12], abs=1)
