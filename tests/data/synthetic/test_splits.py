import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgeom import InputError
from fedgeom.core.random import Key
from fedgeom.data.names import in_natural_order
from fedgeom.data.synthetic.splits import SPLITS
from fedgeom.utils.settings import parse_choice

Y = np.arange(2000) % 10
DOMAINS = np.array(["art", "photo", "sketch", "toy"], object)[np.arange(2000) // 500]


def deal(kind, y=Y, seed=0, **settings):
    classes = [f"class {label}" for label in range(y.max() + 1)]
    return parse_choice(SPLITS, {"kind": kind, **settings}, "split").assign(y, classes, DOMAINS[: len(y)], Key(seed))


def counts(sites):
    return np.stack([np.bincount(Y[rows], minlength=10) for rows in sites.values()])


@given(
    st.sampled_from(["iid", "dirichlet", "dirichlet-floor", "fedcorr"]),
    st.integers(1, 10),
    st.sampled_from([0.05, 0.5, 100]),
    st.integers(0, 1000),
)
def test_every_row_goes_to_exactly_one_site(kind, sites, alpha, seed):
    dealt = deal(kind, seed=seed, sites=sites, alpha=alpha)
    assert len(dealt) == sites
    assert min(map(len, dealt.values())) >= (10 if kind == "dirichlet" else 1)
    assert sorted(np.concatenate(list(dealt.values()))) == list(range(len(Y)))
    assert repr(deal(kind, seed=seed, sites=sites, alpha=alpha)) == repr(dealt)


def test_iid_sites_are_even():
    assert sorted(map(len, deal("iid", sites=3).values())) == [666, 667, 667]
    assert not np.array_equal(deal("iid")["site-0"], deal("iid", seed=1)["site-0"])


@pytest.mark.parametrize("kind", ["dirichlet", "dirichlet-floor"])
def test_a_smaller_alpha_is_more_skewed(kind):
    largest_share = [counts(deal(kind, alpha=alpha)).max(0).mean() / 200 for alpha in (0.05, 1, 1000)]
    assert largest_share[0] > 0.65 > 0.45 > largest_share[1] > 0.15 > largest_share[2]


@given(st.integers(0, 1000))
def test_in_fedrgs_split_a_full_site_takes_no_more(seed):
    held = counts(deal("dirichlet", seed=seed))
    assert not held[held.cumsum(1) - held >= 200].any()


def test_in_ggeurs_split_every_site_has_every_class():
    held = counts(deal("dirichlet-floor", alpha=0.01))
    assert held.min() == 1
    assert np.mean(held == 1) > 0.75


def test_in_fedcorrs_split_classes_are_present_by_chance():
    assert np.mean(counts(deal("fedcorr", sites=20, presence=0.4)) > 0) == pytest.approx(0.4, abs=0.08)


def test_a_site_for_each_domain():
    assert {name: set(DOMAINS[rows]) for name, rows in deal("column").items()} == {d: {d} for d in DOMAINS}


@given(st.integers(0, 1000))
def test_label_and_domain_skew_keeps_shares_that_sum_to_one_over_domains(seed):
    dealt = deal("label-domain", seed=seed)
    assert all(set(DOMAINS[rows]) == {name} and len(set(rows)) == len(rows) for name, rows in dealt.items())
    assert set(counts(dealt).sum(0)) <= {47, 48, 49, 50}  # Each domain has 50, and shares are rounded down.
    assert (counts(dealt) == 0).any()


@pytest.mark.parametrize(
    ("kind", "y", "settings", "remedy"),
    [
        ("iid", Y[:5], {}, "Lower split.sites"),
        ("dirichlet", Y[:99], {}, "split.min_rows"),
        ("dirichlet", Y, {"sites": 100, "alpha": 0.001}, "Raise split.alpha"),
        ("fedcorr", Y, {"sites": 2, "presence": 1e-9}, "no split"),
        ("dirichlet-floor", Y[:95], {}, "'class 5' has 9 rows"),
        ("label-domain", Y[:501], {"alpha": 100}, "'photo' always kept no rows"),
    ],
)
def test_an_impossible_split_is_refused_with_a_remedy(kind, y, settings, remedy):
    with pytest.raises(InputError, match=remedy):
        deal(kind, y, **settings)


def test_names_are_ordered_as_people_count():
    assert in_natural_order(["b", "10", "a10", "2", "a2", "02", "2"]) == ["02", "2", "10", "a2", "a10", "b"]
