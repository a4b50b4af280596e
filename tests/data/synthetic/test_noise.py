from collections import Counter

import numpy as np
import pytest
from helpers import blobs, close
from hypothesis import given
from hypothesis import strategies as st

from fedgeom import InputError
from fedgeom.core.random import Key
from fedgeom.data.synthetic import flips
from fedgeom.data.synthetic.noise import NOISES, Population
from fedgeom.utils.settings import parse_choice

WORKED = np.repeat([1, 4, 7], [10, 5, 2])
MANY = np.arange(20_000) % 10


def noise(kind, **settings):
    return parse_choice(NOISES, {"kind": kind, **settings}, "noise")


def corrupt(kind, y, classes=10, sites=1, seed=0, x=None, **settings):
    rows = {str(site): own for site, own in enumerate(np.array_split(np.arange(len(y)), sites))}
    x = np.zeros((len(y), 2)) if x is None else x
    return noise(kind, **settings).corrupt(Population(x, y, classes, rows), Key(seed))


def site_rates(labels, y, sites):
    return (labels != y).reshape(sites, -1).mean(1)


@pytest.mark.parametrize("kind", NOISES)
def test_every_model_is_seeded_and_leaves_its_input_alone(kind):
    data = blobs(200)
    x, y = data["embedding"], np.unique(data["label"], return_inverse=True)[1]
    before = y.copy()
    first, again, other = (corrupt(kind, y, 4, sites=10, seed=seed, x=x) for seed in (0, 0, 1))
    assert np.array_equal(y, before)
    assert np.array_equal(first, again)
    assert np.array_equal(first, other) == (kind == "none")
    assert set(first) <= {0, 1, 2, 3}


@pytest.mark.parametrize("kind", ["symmetric", "pairflip"])
def test_at_rate_one_no_label_survives(kind):
    assert (corrupt(kind, MANY, rate=1) != MANY).all()


def test_pairflip_takes_the_previous_class():
    assert corrupt("pairflip", np.arange(4), 4, rate=1).tolist() == [3, 0, 1, 2]


def test_with_two_classes_the_kinds_coincide():
    assert np.array_equal(corrupt("symmetric", MANY % 2, 2), corrupt("pairflip", MANY % 2, 2))


def test_symmetric_noise_is_even():
    labels = corrupt("symmetric", np.zeros(90_000, int))
    close(np.bincount(labels) / 90_000, [0.6] + [0.4 / 9] * 9, 0.003)


@pytest.mark.parametrize("kind", ["symmetric", "pairflip"])
@pytest.mark.parametrize("scope", ["global", "local"])
def test_exactly_the_floor_of_each_class_changes(kind, scope):
    changed = corrupt(kind, WORKED, scope=scope) != WORKED
    assert [changed[label == WORKED].sum() for label in (1, 4, 7)] == [4, 2, 0]
    close(changed.mean(), 0.352941)


def test_the_floor_is_taken_as_on_paper():
    assert corrupt("pairflip", np.zeros(100, int), rate=0.29).astype(bool).sum() == 29


def test_worked_pairflip_counts():
    assert Counter(corrupt("pairflip", WORKED)) == {0: 4, 1: 6, 3: 2, 4: 3, 7: 2}
    assert Counter(corrupt("pairflip", WORKED, scope="local")) == {1: 8, 4: 3, 7: 6}


@given(
    st.sampled_from(["symmetric", "pairflip", "fednoisy-symmetric", "fednoisy-next"]),
    st.lists(st.integers(0, 9), min_size=2).filter(lambda labels: len(set(labels)) > 1),
)
def test_local_labels_stay_among_the_sites_classes(kind, labels):
    assert set(corrupt(kind, np.array(labels), scope="local", rate=0.9)) <= set(labels)


def test_a_site_with_one_class_falls_back_to_the_global_rule():
    assert Counter(corrupt("pairflip", np.full(10, 3), scope="local")) == {3: 6, 2: 4}


def test_fednoisy_global_corrupts_the_pool():
    labels = corrupt("fednoisy-next", MANY, sites=10, rate=0.3)
    assert (labels != MANY).sum() == 6000
    assert len(set(site_rates(labels, MANY, 10))) > 1
    assert set((labels - MANY) % 10) == {0, 1}


def test_fednoisy_local_draws_a_rate_for_each_site():
    rates = site_rates(corrupt("fednoisy-symmetric", MANY, sites=100, scope="local"), MANY, 100)
    assert 0.3 <= rates.min() < 0.32 < 0.48 < rates.max() <= 0.5
    always = {"scope": "local", "rate_range": [1, 1]}
    assert corrupt("fednoisy-next", np.array([1, 4, 7]), **always).tolist() == [4, 7, 1]
    with pytest.raises(InputError, match="holds one class"):
        corrupt("fednoisy-next", np.full(10, 3), **always)


def test_fednoisy_can_cycle_within_blocks():
    assert corrupt("fednoisy-next", np.arange(10), rate=1, block=5).tolist() == [1, 2, 3, 4, 0, 6, 7, 8, 9, 5]


def test_fedcorrs_expected_rate_and_clean_sites():
    y = np.arange(200_000) % 10
    rates = site_rates(corrupt("fedcorr", y, sites=2000, noisy_sites=0.6), y, 2000)
    assert rates.mean() == pytest.approx(0.405, abs=0.02)
    assert np.mean(rates == 0) == pytest.approx(0.4, abs=0.03)
    assert rates[rates > 0].min() > 0.25


def test_fedcorrs_new_label_may_be_the_true_one_or_any_of_a_hundred():
    everywhere = {"noisy_sites": 1, "rate_range": [1, 1]}
    assert np.mean(corrupt("fedcorr", MANY, **everywhere) != MANY) == pytest.approx(0.9, abs=0.01)
    assert len(set(corrupt("fedcorr", MANY, 100, **everywhere))) == 100


@given(st.integers(0, 1000))
def test_fednoro_has_an_exact_number_of_noisy_sites(seed):
    rates = site_rates(corrupt("fednoro", MANY, sites=10, seed=seed), MANY, 10)
    assert (rates > 0).sum() == 4
    assert 0.4 < rates[rates > 0].min() <= rates.max() < 0.68


def test_rising_rates_stop_one_step_short():
    rates = site_rates(corrupt("rising", MANY, sites=10), MANY, 10)
    close(rates, np.arange(10) * 0.04)
    close(rates.mean(), 0.18)


def test_mixed_noise_rises_twice_with_one_kind_at_each_site():
    labels = corrupt("mixed", MANY, sites=10)
    close(site_rates(labels, MANY, 10), [0, 0.08, 0.16, 0.24, 0.32] * 2)
    assert [len(set(steps)) for steps in ((labels - MANY) % 10).reshape(10, -1)] == [
        1,
        10,
        10,
        10,
        10,
        1,
        2,
        2,
        2,
        2,
    ]
    assert [kind for kind, _ in noise("mixed").schedule(3)] == ["symmetric", "symmetric", "pairflip"]


def test_groups_may_have_their_own_size_and_range():
    groups = [{"kind": "clean", "sites": 1}, {"kind": "pairflip", "rate_range": [0.2, 0.2]}]
    assert noise("rising", groups=groups).schedule(3) == [("clean", 0), ("pairflip", 0.2), ("pairflip", 0.2)]
    with pytest.raises(InputError, match="add up to 1"):
        noise("rising", groups=groups[:1]).schedule(3)


def test_sites_draw_independently():
    changed = (corrupt("rising", MANY, sites=2, rate_range=[0.4, 0.4]) != MANY).reshape(2, -1)
    assert np.mean(changed[0] == changed[1]) < 0.6


def test_worked_projection_probabilities():
    probabilities = flips.projected_probabilities(np.array([[50.0, 1, 0]]), np.array([0]), np.array([0.3]))
    close(probabilities, [[0.7, 0.219318, 0.080682]])


def test_projection_of_zero_inputs_is_symmetric():
    labels = corrupt("instance-projection", np.zeros(40_000, int), 3)
    close(np.bincount(labels) / 40_000, [0.6, 0.2, 0.2], 0.01)


def test_truncation_shifts_the_rate_and_zero_means_no_noise():
    rng = np.random.default_rng(0)
    means = [noise("instance-projection", rate=rate).row_rates(200_000, rng).mean() for rate in (0.4, 0.2, 0)]
    close(means, [0.400013, 0.205525, 0.079788], 1e-3)
    assert np.array_equal(corrupt("instance-projection", MANY, rate=0), MANY)


@pytest.mark.parametrize("shared", [True, False])
def test_the_input_decides_where_a_projected_label_goes(shared):
    y, x = np.zeros(1000, int), np.ones((1000, 6))
    labels = corrupt("instance-projection", y, sites=10, x=x, scale=1e4, shared_projection=shared)
    assert (len(set(labels) - {0}) == 1) == shared


def test_worked_model_based_draws():
    close(flips.without_true_class(np.array([[0.5, 0.4, 0.1]]), np.array([0])), [[0, 0.8, 0.2]])
    probabilities, rng = np.array([[0.9, 0.1], [0.5, 0.5]]), np.random.default_rng(0)
    close(np.mean([flips.hardest(probabilities, np.array([0, 0]), 1, rng) for _ in range(5000)]), 5 / 6, 0.02)
    assert len(flips.hardest(np.eye(2), np.arange(2), 2, rng)) == 2  # Even a certain probe allows a draw.


def test_model_based_noise_falls_on_ambiguous_rows():
    y = np.arange(2000) % 2
    x = (2 * y - 1 + np.random.default_rng(0).normal(size=2000))[:, None]
    changed = corrupt("instance-model", y, 2, x=x, noisy_sites=1, rate_range=[0.1, 0.1]) != y
    assert changed.sum() == 200
    margin = x[:, 0] * (2 * y - 1)
    assert margin[changed].mean() < margin[~changed].mean() - 0.7
