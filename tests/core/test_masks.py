"""The arithmetic of secure sums, and the aggregation that uses it."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import fedgeom
from fedgeom.core import masks
from fedgeom.core.aggregation import PLAIN
from fedgeom.core.engine import Request
from fedgeom.core.secure_sums import Keys, SecureSums
from fedgeom.core.stage import Upload

SITES = ["a", "b", "c"]


class Summing:
    name = "stage"
    uploads = {"x": Upload("sum", "")}


def secure_sums(smallest=3):
    return SecureSums(Keys.simulated(SITES), {"stage": smallest, "other": smallest})


def masked(sums, site, value, number=0, cohort=SITES, stage=Summing):
    return sums.encode(stage, Request(site, stage.name, number, {}, {}, {}, {"cohort": cohort}), {"x": value})


def total_of(sums, encoded):
    total = {}
    for site, reply in encoded.items():
        total = sums.add(Summing, total, site, reply)
    return sums.decode(Summing, total)["x"]


def test_the_worked_numbers():
    assert masks.to_words(np.array([-1.5])).tolist() == [[0xFFFE800000000000, 0xFFFFFFFFFFFFFFFF]]
    assert (
        masks.masked(np.zeros(1), [masks.mask_stream(bytes(32), b"test")], []).tobytes().hex()
        == "b4d9c13e11843446bef1c527b102d021"
    )


@pytest.mark.parametrize("value", [0.0, 2.0**-48, 2.0**15, 3 * 2.0**15, 2.0**16, 2.0**15 - 2.0**-38, 1e23, 0.1])
@pytest.mark.parametrize("sign", [1, -1])
def test_words_are_the_twos_complement_of_the_scaled_value(value, sign):
    ((low, high),) = masks.to_words(np.array([sign * value])).tolist()
    assert low + (high << 64) == round(Fraction(sign * value) * 2**48) % 2**128


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e22, 1e22) | st.floats(-1, 1), min_size=3, max_size=3))
def test_the_decoded_sum_is_exact_to_rounding(values):
    sums, exact = secure_sums(), sum(map(Fraction, values))
    total = total_of(sums, {site: masked(sums, site, value) for site, value in zip(SITES, values, strict=True)})
    assert abs(Fraction(total) - exact) <= Fraction(3, 2**49) + abs(exact) / 2**51


def test_every_leaf_keeps_its_type_and_shape_whatever_the_order_of_its_keys():
    leaves = {"w": torch.ones(2, 3), "in": {"n": torch.tensor(7), "none": torch.zeros(0), "e": {}}, "rows": 3, "f": 0}
    replies = {"a": leaves, "b": dict(reversed(leaves.items())), "c": leaves | {"f": 0.5}}
    sums = secure_sums()
    total = total_of(sums, {site: masked(sums, site, reply) for site, reply in replies.items()})
    torch.testing.assert_close(total, total_of(PLAIN, {site: {"x": reply} for site, reply in replies.items()}))
    assert list(total) == list(leaves)
    assert (type(total["rows"]), type(total["f"])) == (int, float)


def test_masked_zeros_look_uniform_and_differ_between_exchanges_stages_and_runs():
    sums, zeros, other = secure_sums(), torch.zeros(20_000), type("Other", (Summing,), {"name": "other"})
    next_run = SecureSums(Keys("next", sums.keys.public, sums.keys.private), sums.smallest_cohorts)
    replies = [masked(sums, "b", zeros), masked(sums, "b", zeros, 1), masked(sums, "b", zeros, stage=other)]
    first, *others = (reply["x"]["masked"].numpy() for reply in (*replies, masked(next_run, "b", zeros)))
    assert len(np.unique(first)) == first.size
    for words in (first, *(first - each for each in others)):
        assert chisquare(np.bincount(words.view(np.uint8).ravel(), minlength=256)).pvalue > 1e-9


def test_two_fields_have_different_masks():
    stage = type("Two", (Summing,), {"uploads": dict.fromkeys("xy", Upload("sum", ""))})
    reply = secure_sums().encode(stage, Request("a", "stage", 0, {}, {}, {}, {"cohort": SITES}), {"x": 0, "y": 0})
    assert (reply["x"]["masked"] != reply["y"]["masked"]).all()


def test_keys_do_not_follow_from_anything():
    assert Keys.simulated(SITES).public["a"] != Keys.simulated(SITES).public["a"]


@pytest.mark.parametrize("value", [1e23, -1e23, float("inf"), float("nan")])
def test_overflow_is_refused(value):
    with pytest.raises(fedgeom.DivergedError, match="secure sums cannot hold"):
        masked(secure_sums(), "a", torch.tensor([1.0, value]))


@pytest.mark.parametrize("cohort", [["a"], ["a", "b"], ["a", "b", "b"], ["a", "b", "stranger"], []])
def test_a_site_does_not_hide_among_too_few(cohort):
    with pytest.raises(fedgeom.InputError, match="at least 3"):
        masked(secure_sums(), "a", 1.0, cohort=cohort)


def test_a_sum_without_one_site_or_with_other_shapes_is_an_error_and_never_a_result():
    sums = secure_sums()
    encoded = {site: masked(sums, site, torch.zeros(64)) for site in SITES[:2]}
    with pytest.raises(fedgeom.FedgeomError, match="did not cancel"):
        total_of(sums, encoded)
    with pytest.raises(fedgeom.InputError, match="'c' sent other fields or shapes"):
        total_of(sums, encoded | {"c": masked(sums, "c", torch.zeros(8, 8))})


@pytest.mark.parametrize("aggregation", [PLAIN, secure_sums()])
def test_an_undeclared_field_never_leaves(aggregation):
    with pytest.raises(TypeError, match="'y', which its `uploads` do not list"):
        aggregation.encode(Summing, Request("a", "stage", 0, {}, {}, {}, {"cohort": SITES}), {"y": 1})
