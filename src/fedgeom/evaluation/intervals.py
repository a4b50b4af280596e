"""95% confidence intervals that hold for few rows and for a perfect score. They take rows to be independent."""

import math

Z = 1.959964
"""The number of standard deviations on each side that holds 95% of a normal distribution."""


def wilson(successes: float, trials: int) -> list[float]:
    """Return Wilson's score interval for a proportion, as [low, high].

    SciPy has it too, but `scipy.stats` is too slow an import for every page.
    """
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    half = Z * math.sqrt(successes * (trials - successes) / trials + Z**2 / 4) / (trials + Z**2)
    return [max(centre - half, 0.0), min(centre + half, 1.0)]


def for_auroc(auroc: float, positives: int, negatives: int) -> list[float]:
    """Return Newcombe's score interval for an AUROC: every area within 1.96 of its deviations of the one seen."""
    from scipy.optimize import brentq

    others = (positives + negatives) / 2 - 1

    def excess(area: float) -> float:
        spread = 1 + others * ((1 - area) / (2 - area) + area / (1 + area))
        return (area - auroc) ** 2 - Z**2 * area * (1 - area) * spread / (positives * negatives)

    inside = min(max(auroc, 1e-9), 1 - 1e-9)
    return [float(brentq(excess, end, inside)) if excess(end) > 0 else float(end) for end in (0, 1)]
