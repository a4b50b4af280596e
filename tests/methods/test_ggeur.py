import numpy as np
import pytest
import torch
from helpers import blobs, close, run_stages, same, samples_of, simulate, task_for
from hypothesis import given
from hypothesis import strategies as st

from fedgeom import InputError
from fedgeom.core.random import Key
from fedgeom.core.stage import Visit
from fedgeom.evaluation.metrics import spread
from fedgeom.methods.baselines.ggeur_local import LocalGGEUR, PerturbedRounds
from fedgeom.methods.ggeur import GGEUR, Filling
from fedgeom.stats import moments

CROSS = np.array([[2, 0.5], [2, -0.5], [-2, 0.5], [-2, -0.5]])
"""Four points with the covariance diag(4, 0.25)."""


class Pooled:
    def __init__(self, sites, classes=1, domains=None, **settings):
        self.sites = {
            name: samples_of(*rows) if isinstance(rows, tuple) else samples_of(rows, [0] * len(rows))
            for name, rows in sites.items()
        }
        self.stage = Filling(task_for(self.sites, classes, domains=domains), GGEUR(**settings))
        self.done = run_stages([self.stage], self.sites)

    def covariance(self, label=0):
        factor = self.done.state["ggeur"]["shape"][label]
        return factor.T @ factor

    def filled(self, site):
        return self.stage.view(self.sites[site], self.stage.handout(self.done.state, site), Key(0))

    def new_points(self, site):
        return self.filled(site).x[len(self.sites[site]) :].double().numpy()


def offsets(points, **settings):
    """Site a's one row is the only anchor of its new points."""
    return Pooled({"a": points[:1], "b": points[1:]}, per_class=40_000, **settings).new_points("a") - points[0]


@given(st.integers(0, 1000), st.lists(st.integers(0, 60), max_size=5))
def test_pooled_statistics_are_the_centralised_ones(seed, cuts):
    rng = np.random.default_rng(seed)
    x, y = torch.tensor(rng.normal(3, 2, (60, 5))), torch.arange(60) % 3
    parts = [torch.tensor(rows) for rows in np.split(rng.permutation(60), sorted(cuts))]
    sums = [moments.class_sums(x[rows], y[rows], 4) for rows in parts]
    counts = sum(totals["counts"] for totals in sums)
    means = moments.class_means(counts, sum(totals["sums"] for totals in sums))
    products = sum(moments.class_products(x[rows], y[rows], 4) for rows in parts)
    for label in range(3):
        close(means[label], x[y == label].mean(0), 1e-10)
        pooled = moments.covariance(int(counts[label]), means[label], products[label])
        close(pooled, x[y == label].T.cov(correction=0), 1e-10)
    assert not moments.covariance(0, means[3], products[3]).any()


def test_the_spread_between_sites_is_included():
    pooled = Pooled({"a": [[0], [2]], "b": [[10]]}, ridge=0)
    close(moments.class_means(**pooled.done.state["ggeur"]["totals"]), [[4]])
    close(pooled.covariance(), [[56 / 3]])


def test_the_slides_uncentred_form():
    # (2·(2 + 9) + 1·(100 + 36)) / 3: each site's XXᵀ/n, plus its squared distance from the mean.
    close(Pooled({"a": [[0], [2]], "b": [[10]]}, ridge=0, centred=False).covariance(), [[158 / 3]], 1e-4)


def test_coverage_pools_only_the_largest_holders():
    sites = {"small": [[100], [200]], "large": [[0], [2]] * 4}
    close(Pooled(sites, coverage=0.8).covariance(), [[1]])
    assert Pooled(sites, coverage=0.81).covariance() > 1000
    assert len(Pooled(sites, coverage=0.8).filled("small")) == 10


@pytest.mark.parametrize(("exponent", "variances"), [(0.5, [4, 0.25]), (1, [16, 0.0625])])
@pytest.mark.parametrize("angle", [0, 0.6])
def test_offsets_have_the_pooled_shape(exponent, variances, angle):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    measured = np.cov((offsets(CROSS @ turn, exponent=exponent) @ turn.T).T)
    np.testing.assert_allclose(measured, np.diag(variances), rtol=0.03, atol=0.015)


def test_scaling_the_embeddings_scales_the_offsets():
    close(offsets(7 * CROSS), 7 * offsets(CROSS), 1e-3)


def test_one_row_gives_a_cloud_around_itself_with_the_global_shape():
    close(offsets(CROSS).mean(0), [0, 0], 0.03)
    close(offsets(CROSS).var(0), [4, 0.25], 0.1)


def test_global_anchors_put_the_cloud_at_the_class_mean():
    close(offsets(CROSS, anchor="global").mean(0), -CROSS[0], 0.03)


def test_the_controls():
    assert not offsets(CROSS, offsets="none").any()
    close(np.cov(offsets(CROSS, offsets="isotropic").T), np.eye(2) * 4.25 / 2, 0.05)


def test_anchors_are_distinct_while_there_are_enough():
    points = np.arange(100)[:, None]
    assert len(np.unique(Pooled({"a": points}, per_class=200, offsets="none").new_points("a"))) == 100


def test_step_two_gives_equal_clusters_at_the_foreign_prototypes():
    corners = {"a": [0, 0], "b": [90, 0], "c": [0, 90]}
    sites = {name: CROSS + corner for name, corner in corners.items()}
    # The pooled shape spans the domains, so the anchors are seen best without it.
    points = Pooled(sites, domains=tuple(sites), per_class=9004, offsets="none").new_points("a")
    near = {name: np.mean(np.linalg.norm(points - corner, axis=1) < 3) for name, corner in corners.items()}
    close(list(near.values()), 1 / 3, 0.02)
    assert sum(near.values()) == pytest.approx(1)  # None is at the global mean, (30, 30).
    assert Pooled(sites, domains=tuple(sites), prototypes=False, offsets="none").new_points("a").max() < 3


def test_sites_of_one_domain_share_a_prototype():
    sites = {"a": [[0]], "b": [[10]], "c": [[20], [20], [20]], "d": [[1]]}
    pooled = Pooled(sites, domains=("home", "away", "away", "home"), per_class=50, offsets="none")
    assert set(pooled.new_points("a").flatten()) == {0, 17.5}


def test_an_absent_class_is_skipped_unless_there_is_an_anchor():
    sites = {"a": ([[0], [1]], [0, 0]), "b": ([[10], [20]], [1, 1])}
    assert Pooled(sites, 3, per_class=5).filled("a").y.bincount(minlength=3).tolist() == [5, 0, 0]
    for settings in ({"absent": "fill"}, {"prototypes": True}):
        filled = Pooled(sites, 3, per_class=5, offsets="none", **settings).filled("a")
        assert filled.y.bincount(minlength=3).tolist() == [5, 5, 0]
        assert filled.x[filled.y == 1].eq(15).all()


def test_a_class_is_not_mixed_with_one_whose_name_starts_alike():
    x, y = np.random.default_rng(0).normal(size=(110, 3)), np.arange(110) % 11
    before, after = (Pooled({"a": (inputs, y)}, 11) for inputs in (x, np.where(y[:, None] == 10, 5 * x, x)))
    assert torch.equal(before.covariance(1), after.covariance(1))
    assert not torch.equal(before.covariance(10), after.covariance(10))


@pytest.mark.parametrize(("per_class", "sizes"), [(None, [13, 5]), (8, [10, 8]), (30, [30, 30])])
def test_real_rows_survive_and_classes_are_filled_exactly(per_class, sizes):
    x = np.random.default_rng(0).normal(size=(18, 3))
    pooled = Pooled({"a": (x[:12], [0] * 10 + [1] * 2), "b": (x[12:], [0, 1] * 3)}, 2, per_class=per_class)
    filled = pooled.filled("a")
    assert filled.real == 12
    assert torch.equal(filled.x[:12], pooled.sites["a"].x)
    assert torch.equal(filled.y[:12], pooled.sites["a"].y)
    assert filled.y.bincount().tolist() == sizes


@pytest.mark.parametrize("host", ["fedavg", "sce", "fedrg", "fedjoint"])
def test_with_nothing_to_fill_the_run_is_the_hosts_bit_for_bit(host):
    alone = simulate(host, {"train.fraction": 0.5}).model
    for per_class, equal in ((1, True), (None, False)):
        model = simulate(f"{host}+ggeur", {"train.fraction": 0.5, "method.ggeur.per_class": per_class}).model
        assert same({name: model[name] for name in alone}, alone) == equal


def test_the_geometry_is_sent_once_and_step_one_uploads_only_sums():
    done = simulate("ggeur")
    assert sorted(r.site for r, _ in done.engine.log if "ggeur" in r.handouts) == sorted(done.ledger.sites)
    assert all(set(response.reply) == {"totals", "holders", "pooled"} for _, response in done.messages("ggeur"))


@pytest.mark.parametrize("settings", [{}, {"per_class": 20}, {"absent": "fill"}, {"prototypes": True}])
def test_the_models_class_shares_are_those_after_filling(settings):
    pooled = Pooled({"a": ([[0], [1]], [0, 0]), "b": ([[10], [20], [3]], [1, 1, 0])}, 2, **settings)
    counts = sum(pooled.filled(site).y.bincount(minlength=2) for site in "ab")
    close(pooled.done.model["class_shares"], counts / counts.sum())


def test_a_filling_that_cannot_fit_is_refused():
    with pytest.raises(InputError, match=r"method\.ggeur\.per_class"):
        simulate("ggeur", {"method.ggeur.per_class": 10**9})


def test_avg_and_std_over_domains():
    close(spread([78.33, 79.01, 90.17, 88.46]), [83.99, 5.36], 0.005)


def test_the_local_variant_perturbs_large_classes_in_twenty_directions():
    samples = samples_of(np.random.default_rng(0).normal(size=(139, 30)), [0] * 100 + [1] * 20 + [2] * 19)
    stage = PerturbedRounds(task_for({"a": samples}, 3), LocalGGEUR())
    visit = Visit(samples, stage.start({}, Key(0)), {}, {}, Key(0))
    start = stage.begin(visit)
    drawn = stage.batches(visit, start)["noise"].flatten(0, 2) @ start.carry["factors"]
    assert [int(torch.linalg.matrix_rank(offsets)) for offsets in drawn] == [20, 20, 0]
    assert start.rows["eligible"].tolist() == [True] * 120 + [False] * 19
    strongest = torch.linalg.eigvalsh(samples.x[:100].T.cov(correction=0)).flip(0)[:20]
    close(start.carry["factors"][0].square().sum(1), strongest + 1e-4)


def test_the_local_variant_moves_each_row_along_its_own_classs_directions():
    samples = samples_of(np.zeros((2, 2)), [0, 1])
    weights = {"classifier.weight": torch.eye(2), "classifier.bias": torch.zeros(2)}
    carry = {"factors": torch.tensor([[[1.0, 1]], [[1, 3]]]).log()}
    batch = {"x": samples.x, "y": samples.y, "mask": torch.ones(2), "eligible": torch.ones(2)}
    stage = PerturbedRounds(task_for({"a": samples}, 2), LocalGGEUR())
    loss, _ = stage.loss(weights, carry, batch | {"noise": torch.ones(2, 1, 1)})
    close(loss, np.log(2) + 0.5 * (np.log(2) + np.log(4 / 3)) / 2)


def test_the_local_variant_with_no_weight_is_fedavg():
    data = blobs(600)
    fedavg = simulate("fedavg", data=data).model
    assert same(simulate("ggeur-local", {"method.ggeur-local.weight": 0}, data).model, fedavg)
    assert not same(simulate("ggeur-local", data=data).model, fedavg)
