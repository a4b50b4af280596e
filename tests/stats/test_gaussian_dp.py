import math

import pytest
import torch

from fedgeom.stats.gaussian_dp import GRID, clip, epsilon_for, mu_for, with_noise


@pytest.mark.parametrize(
    ("epsilon", "mu", "twice"), [(1, 0.268051, 1.465), (3, 0.719117, 4.463), (8, 1.666031, 12.256)]
)
def test_worked_numbers(epsilon, mu, twice):
    assert mu_for(epsilon, 1e-5) == pytest.approx(mu, abs=1e-6)
    assert epsilon_for(math.sqrt(2) * mu, 1e-5) == pytest.approx(twice, abs=1e-3)


@pytest.mark.parametrize("epsilon", [0.01, 0.5, 20, 1000])
@pytest.mark.parametrize("delta", [1e-12, 1e-5, 0.01])
def test_the_two_directions_agree(epsilon, delta):
    assert epsilon_for(mu_for(epsilon, delta), delta) == pytest.approx(epsilon, rel=1e-6)


def test_nothing_spent_is_an_epsilon_of_zero():
    assert epsilon_for(0, 1e-5) == 0


def test_noise_is_normal_on_the_grid_and_ignores_every_seed():
    from scipy.stats import kstest

    def draw():
        torch.manual_seed(0)
        return with_noise(torch.full((5000,), 1 / 3), 7.0)

    first = draw()
    assert kstest((first - 1 / 3) / 7, "norm").pvalue > 1e-9
    assert torch.equal(first / GRID, (first / GRID).round())
    assert not torch.equal(first, draw())


def test_clip_bounds_any_row():
    rows = torch.tensor([[3, 4], [0.03, 0.04], [0, 0], [math.nan, 1], [math.inf, 1], [1e308, 1e308]], dtype=float)
    expected = torch.tensor([[0.6, 0.8], [0.12, 0.16], [0, 0], [0, 0], [0, 0], [0, 0]], dtype=float)
    torch.testing.assert_close(clip(rows, 0.25), expected)
