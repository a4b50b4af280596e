"""Reads what fedjoint's fit stored in a checkpoint of format 1, so that such a run can be finished.

That format has the same heads and counts, but its scores are means without standard errors, and it has a temperature
in place of the evidence on scales and rates. Each function returns anything newer as it is.
"""

from __future__ import annotations

import math

from fedgeom.core.record import Record
from fedgeom.stats import noise_level
from fedgeom.stats.constants import FEDJOINT
from fedgeom.stats.softmax_heads import logit_spread
from fedgeom.utils.lazy import torch

_INVERSE_TEMPERATURES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6, 8, 11, 16)
"""Format 1 has a row of offsets for each."""
_STANDARD_ERROR = 0.01
"""In nats a row. It stands in for those of all differences, if the run has no exchange left to measure them."""


def upgraded(entries: Record, variances: torch.Tensor) -> Record:
    """Return the stage's record in the present format. `variances` are those of the features."""
    if all("estimates" in entry for entry in entries.values()):
        return entries
    return {
        name: {
            "heads": entry["heads"],
            "previous": entry["previous"],
            "estimates": _estimates(entry, float(entry["scores"]["log_t"]), variances),
            "scores": _scores(name, entries),
            "sizes": torch.zeros(3, dtype=torch.float64),
        }
        for name, entry in entries.items()
    }


def upgraded_brief(brief: Record) -> Record:
    """Return a brief, which fine-tuning keeps in its own record, in the present format."""
    if "fit" in brief:
        return brief
    stored, variances = brief["estimates"], brief["variances"]
    fit = {"heads": stored["heads"], "spread": logit_spread(stored["heads"], variances)}
    return brief | {"fit": fit | {"estimates": _estimates(stored, float(stored["log_t"]), variances)}}


def upgraded_memory(memory: Record) -> Record:
    """Return a site's memory in the present format. It was the counts alone, and it is empty before the first step."""
    return memory if "counts" in memory else {"counts": memory, "margin": 0.0}


def _estimates(stored: Record, log_t: float, variances: torch.Tensor) -> Record:
    scales, log_scales, _ = noise_level.grid()
    log_scale = log_t + math.log(logit_spread(stored["heads"], variances))
    nearest = (torch.tensor(_INVERSE_TEMPERATURES).log() - log_t).abs().argmin()
    near_that_scale = -(((log_scales[:, None] - log_scale) / FEDJOINT.site_spread) ** 2) / 2
    return {
        "counts": stored["counts"],
        "offsets": stored["offsets"][nearest].repeat(len(scales), 1),
        "evidence": noise_level.no_evidence() + near_that_scale,
        "margin": float(stored.get("scores", stored)["lead"]) / logit_spread(stored["heads"], variances),
        "log_scale": log_scale,
    }


def _scores(name: str, entries: Record) -> Record:
    """Return score sums that have the stored differences, and that show a signal where format 1 saw one."""
    rows = float(entries[name]["counts"].sum())
    means = {
        other: torch.stack([entry["scores"]["joint"], entry["scores"]["conditional"]]).double()
        for other, entry in entries.items()
    }
    highest = torch.stack(list(means.values())).amax(0)
    has_signal = max(float(entry["scores"]["log_t"]) for entry in entries.values()) > math.log(0.5)
    # The conditional form must win clearly, as it had to then.
    handicaps = {other: 2 * _STANDARD_ERROR * other.startswith("conditional") for other in entries}
    totals = {other: rows * (mean - highest + has_signal - handicaps[other]) for other, mean in means.items()}
    variance = (rows * _STANDARD_ERROR) ** 2 / 2
    products = {other: totals[name].outer(totals[other]) / rows + variance * (other == name) for other in entries}
    return {"total": totals[name], "products": products}
