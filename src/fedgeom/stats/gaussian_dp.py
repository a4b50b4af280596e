"""Gaussian differential privacy (Dong, Roth and Su, 2022): the accounting, and noise from the operating system.

A sum whose L2 sensitivity is 1, released with Gaussian noise of deviation σ, is 1/σ-Gaussian DP. Releases compose as
μ² = Σμᵢ². Private fedjoint draws its noise here, and a site's budget ledger adds up its runs here.
"""

from __future__ import annotations

import math
import os

from fedgeom.utils.lazy import np, torch

GRID = 2.0**-10
"""Noisy values are rounded to a multiple of this, because their last bits could betray the exact value."""


def delta_for(mu: float, epsilon: float) -> float:
    """Return the least δ for which a μ-Gaussian DP mechanism is (ε, δ)-DP."""
    from scipy.special import log_ndtr, ndtr

    return float(ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)))


def mu_for(epsilon: float, delta: float) -> float:
    """Return the largest μ for which a μ-Gaussian DP mechanism is (ε, δ)-DP."""
    from scipy.optimize import brentq

    return float(brentq(lambda mu: delta_for(mu, epsilon) - delta, 1e-9, 1e3))


def epsilon_for(mu: float, delta: float) -> float:
    """Return the least ε for which a μ-Gaussian DP mechanism is (ε, δ)-DP. It is 0 if `mu` is."""
    from scipy.optimize import brentq

    if mu == 0 or delta_for(mu, 0) <= delta:
        return 0.0
    return float(brentq(lambda epsilon: delta_for(mu, epsilon) - delta, 0, mu * (mu + 40)))


def detection_rate(mu: float, false_alarm_rate: float) -> float:
    """Return the most often that any test with this rate of false alarms can find a row, under μ-Gaussian DP."""
    from scipy.special import ndtr, ndtri

    return float(ndtr(ndtri(false_alarm_rate) + mu))


def with_noise(value: torch.Tensor, deviation: float) -> torch.Tensor:
    """Return `value` in float64 with independent Gaussian noise on every entry, rounded to `GRID`.

    The noise never comes from the run's seed, which the coordinator knows, so no two calls give the same result.
    """
    from scipy.special import ndtri

    bits = np.frombuffer(os.urandom(8 * value.numel()), np.uint64) >> np.uint64(12)
    noise = torch.from_numpy(ndtri((bits + 0.5) / 2**52)).reshape(value.shape)
    return ((value.double() + deviation * noise) / GRID).round() * GRID


def clip(rows: torch.Tensor, threshold: float) -> torch.Tensor:
    """Divide each row of a matrix by its length or by `threshold`, whichever is larger, so that none is longer than 1.

    A row with an entry that is not finite becomes zero. The bound therefore holds whatever the rows were computed from.
    """
    rows = torch.where(rows.isfinite().all(1, keepdim=True), rows, 0)
    return rows / rows.norm(dim=1, keepdim=True).clamp(min=threshold)
