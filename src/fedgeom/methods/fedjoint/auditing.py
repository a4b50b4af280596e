"""fedjoint's audit of a site: its labels, its other faults, and how far the audit itself can be believed."""

from __future__ import annotations

from fedgeom.core.record import Record
from fedgeom.core.samples import Audit, suggest
from fedgeom.core.trust import SMALL_SITE, Doubt
from fedgeom.methods.fedjoint.candidates import UNRECOGNISED
from fedgeom.methods.fedjoint.site_half import SiteFit, recognition
from fedgeom.stats import outliers
from fedgeom.utils.lazy import torch

_SOFTENING = 0.75
"""Confusions are estimated from sharpened heads, and their odds come out too extreme."""
_BLURRED = 0.6
_SCARCE_CLASS, _FEWEST_TO_TELL = 50, 10


def audit_of(fit: SiteFit, brief: Record, classes: tuple[str, ...]) -> Audit:
    samples, belief = fit.samples, fit.refit.belief.T
    y, z, logits = samples.y[: samples.real], samples.x[: samples.real], fit.out_of_fold[:, : samples.real]
    odds = (
        _tempering(fit) * belief.scatter(1, samples.y[:, None], 0).sum(1) / belief.gather(1, samples.y[:, None])[:, 0]
    )
    needed = (fit.class_mass.mean() / fit.class_mass).clamp(min=1)  # Being rare is not held against a label.
    flagged = (odds > needed[samples.y]) & ~brief["rare"][samples.y] & brief["signal"]
    p_wrong = (odds.log() * (_SOFTENING if fit.candidate.errors == "confusions" else 1)).sigmoid()
    return Audit(
        p_wrong,
        flagged,
        suggest(belief, samples.y, flagged),
        calibrated=True,
        no_class=outliers.of_no_class(z, brief["variances"], logits) & brief["signal"],
        duplicate_of=outliers.near_duplicates(z, y, logits),
        doubts=_doubts(fit, brief, classes, 1 - float(belief.gather(1, y[:, None]).mean())),
    )


def _tempering(fit: SiteFit) -> float:
    """Where classes are blurred, their rate of errors is a guess. It is held to that of the other sites."""
    counts = fit.refit.likelihood.counts
    elsewhere = (fit.estimates["counts"] - counts).clamp(min=0)
    if _recognition(fit) >= _BLURRED or fit.sites == 1:
        return 1
    own, others = ((each.sum() - each.trace() + 1) / (each.trace() + 1) for each in (counts, elsewhere))
    return min(1, float(others / own))


def _recognition(fit: SiteFit) -> float:
    return float(recognition(*(own.sum() for own in fit.surprise)))


def _doubts(fit: SiteFit, brief: Record, classes: tuple[str, ...], noise_rate: float) -> Record:
    overall, believed = _recognition(fit), fit.refit.belief[:, : fit.samples.real].sum(1)
    by_class = torch.where(believed >= _FEWEST_TO_TELL, recognition(*fit.surprise), 1)
    of_site = _first(
        {
            Doubt.NO_SIGNAL: not brief["signal"],
            Doubt.UNRECOGNISED: overall < (_BLURRED if noise_rate > 0.5 else UNRECOGNISED),
            Doubt.MOSTLY_WRONG: noise_rate > 0.5,
            Doubt.BLURRED: overall < _BLURRED,
            Doubt.SMALL_SITE: fit.samples.real < SMALL_SITE,
        }
    )
    held = fit.samples.y[: fit.samples.real].unique().tolist()
    rare, rows, recognised = brief["rare"].tolist(), brief["labels"].tolist(), by_class.tolist()
    of_classes = {
        classes[label]: _first(
            {
                Doubt.NO_SIGNAL: of_site == Doubt.NO_SIGNAL,
                Doubt.RARE_CLASS: rare[label],
                Doubt.UNRECOGNISED: of_site == Doubt.UNRECOGNISED or recognised[label] < UNRECOGNISED,
                Doubt.BLURRED: recognised[label] < _BLURRED,
                Doubt.SCARCE_CLASS: rows[label] < _SCARCE_CLASS,
            }
        )
        for label in held
    }
    return {"site": of_site, "classes": of_classes}


def _first(found: dict[Doubt, bool]) -> str | None:
    return next((doubt.value for doubt, holds in found.items() if holds), None)
