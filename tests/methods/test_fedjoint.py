from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import blobs, build, close, run_stages, simulate, take
from sklearn.linear_model import LogisticRegression

import fedgeom
from fedgeom.core.random import Key
from fedgeom.methods.fedjoint import FOLDS
from fedgeom.stats import labelling
from fedgeom.stats.labelling import Likelihood

COUNTS = torch.tensor([[[60.0, 2], [30, 8]], [[5, 10], [5, 80]]])
NOISY = {
    "data": {"train": blobs(600, distance=3)},
    "split": {"kind": "dirichlet", "sites": 3, "alpha": 1.0},
    "noise": {"kind": "pairflip", "rate": 0.3},
}


def worked_sites():
    mass = labelling.class_mass(COUNTS)
    return [Likelihood(own, share, False) for own, share in zip(COUNTS, mass / mass.sum(0), strict=True)]


def test_worked_noise_model():
    first, second = worked_sites()
    close(labelling.keep_rate(COUNTS), [0.68, 0.85])
    close(labelling.transition(first.counts), [[0.668, 0.26], [0.332, 0.74]])
    close(first.emission, [[0.588476, 0.030952], [0.292476, 0.088095]])
    close(second.emission, [[0.080357, 0.101310], [0.038690, 0.779643]])
    close((first.emission + second.emission).sum(0), [1, 1])


def test_worked_belief_and_likelihood():
    first, second = worked_sites()
    p, y = torch.tensor([[0.5], [0.5]]), torch.tensor([1])
    close(first.belief(p, y)[:, 0], [0.768519, 0.231481])
    close(first.of_rows(p, y), [-1.659229])
    close(second.belief(p, y)[:, 0], [0.047280, 0.952720])


def test_initial_counts():
    close(labelling.initial_counts(torch.tensor([0, 0, 0, 1]), 2), [[2.775, 0.225], [0.225, 0.775]])


def test_the_features_are_as_specified():
    stages, sites = build(NOISY)
    done = run_stages(stages[:1], sites)
    z = torch.cat([stages[0].view(own, stages[0].handout(done.state, ""), Key(0)).x for own in sites.values()])
    w = np.linalg.eigvalsh(np.cov(NOISY["data"]["train"]["embedding"].T, bias=True))
    variances = w / (w + 3 * w.mean())
    close(z[:, :-1].mean(0), 0)
    close(z[:, :-1].T.cov(correction=0), np.diag(variances / variances.sum()))
    close(z[:, -1], 3 / 8**0.5)
    close(done.state["whitening"]["mean_squares"], z.square().mean(0))


def test_the_summed_gradient_is_autograd_on_the_pooled_objective():
    stages, sites = build(NOISY)
    done = run_stages(stages, sites)
    last = done.messages("fit")[-len(sites) :]
    heads = last[0][0].message["heads"].double().requires_grad_()
    earlier = done.messages("fit")[-2 * len(sites) : -len(sites)]
    objective = 0
    for (request, _), (_, sent) in zip(last, earlier, strict=True):
        own = stages[0].view(sites[request.site], stages[0].handout(done.state, ""), Key(0))
        share = (sent.reply["class_mass"] / request.message["class_mass"]).double()
        emission = labelling.transition(done.memory(request.site)["fit"]["counts"]) * share[:, None]
        for place, candidate in enumerate(stages[1].candidates):
            for fold in range(FOLDS):
                rows = own.groups % FOLDS != fold
                p = (own.x[rows].double() @ heads[place, fold].T).softmax(1)
                objective -= (p * emission[place, own.y[rows]]).sum(1).log().sum()
                objective += (p @ share[place]).log().sum() if candidate.conditional else 0
    objective.backward()
    assert heads.grad.abs().max() > 1
    close(sum(response.reply["gradients"] for _, response in last), heads.grad, 1e-3)


def test_with_one_site_the_two_likelihoods_coincide():
    record = run_stages(*build(NOISY, {"split.sites": 1})).state["fit"]
    close(record["heads"][:4], record["heads"][4:], 1e-3)
    close(record["scores"]["own"][:4], record["scores"]["own"][4:])


TURN = torch.linalg.qr(Key("turn").normal(8, 8))[0]
CHANGES = {
    "scaling": lambda own: replace(own, x=own.x * 1e-6),
    "shifting": lambda own: replace(own, x=own.x + 100),
    "rotating": lambda own: replace(own, x=own.x @ TURN),
    "renaming": lambda own: replace(own, y=torch.tensor([2, 0, 3, 1])[own.y]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_with_fixed_folds_no_flag_depends_on_units_or_names(change):
    stages, sites = build(NOISY)
    before = run_stages(stages, sites)
    after = run_stages(stages, {name: CHANGES[change](own) for name, own in sites.items()})
    for site in sites:
        assert before.audit(site).flagged.any()
        assert torch.equal(after.audit(site).flagged, before.audit(site).flagged)
        close(after.audit(site).p_wrong, before.audit(site).p_wrong, 1e-3)


def test_the_coordinator_sees_only_sums_in_twenty_exchanges():
    done = simulate("fedjoint")
    assert {upload.combine for stage in done.stages for upload in stage.uploads.values()} == {"sum"}
    assert done.ledger.exchanges == 20
    assert [request.message["refit"] for request, _ in done.messages("fit")[::4]] == [False] * 6 + [True] * 12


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
