"""fedjoint's audit of a site: its labels, its other faults, and how far the audit itself can be believed."""

from __future__ import annotations

from fedgeom.core.record import Record
from fedgeom.core.samples import Audit, suggest
from fedgeom.core.trust import SMALL_SITE, Doubt
from fedgeom.methods.fedjoint.site_fit import SiteFit, pseudo_r2
from fedgeom.stats import outliers
from fedgeom.stats.constants import FEDJOINT
from fedgeom.utils.lazy import torch


def audit_of(fit: SiteFit, brief: Record, classes: tuple[str, ...]) -> Audit:
    """Judge the site's labels under its final fit. `brief` is the coordinator's closing message."""
    samples, posterior = fit.samples, fit.posterior.T
    y, z, logits = samples.y[: samples.real], samples.x[: samples.real], fit.out_of_fold[:, : samples.real]
    odds = (
        _tempering(fit)
        * posterior.scatter(1, samples.y[:, None], 0).sum(1)
        / posterior.gather(1, samples.y[:, None])[:, 0]
    )
    needed = (fit.class_mass.mean() / fit.class_mass).clamp(min=1)  # Being rare is not held against a label.
    flagged = (odds > needed[samples.y]) & ~brief["rare"][samples.y] & brief["signal"]
    p_wrong = (odds.log() * (FEDJOINT.softening if fit.candidate.errors == "confusions" else 1)).sigmoid()
    return Audit(
        p_wrong,
        flagged,
        suggest(posterior, samples.y, flagged),
        calibrated=True,
        no_class=outliers.of_no_class(z, brief["variances"], logits) & brief["signal"],
        duplicate_of=outliers.near_duplicates(z, y, logits),
        doubts=_doubts(fit, brief, classes, 1 - float(posterior.gather(1, y[:, None]).mean())),
    )


def _tempering(fit: SiteFit) -> float:
    """Return the factor that holds a site with blurred classes to the other sites' odds of error."""
    counts = fit.refit.likelihood.counts
    elsewhere = (fit.estimates["counts"] - counts).clamp(min=0)
    if _pseudo_r2(fit) >= FEDJOINT.blurred or fit.sites == 1:
        return 1
    here, others = ((each.sum() - each.trace() + 1) / (each.trace() + 1) for each in (counts, elsewhere))
    return min(1, float(others / here))


def _pseudo_r2(fit: SiteFit) -> float:
    return float(pseudo_r2(*(part.sum() for part in fit.cross_entropies)))


def _doubts(fit: SiteFit, brief: Record, classes: tuple[str, ...], noise_rate: float) -> Record:
    overall, class_rows = _pseudo_r2(fit), fit.posterior[:, : fit.samples.real].sum(1)
    by_class = torch.where(class_rows >= FEDJOINT.fewest_for_verdict, pseudo_r2(*fit.cross_entropies), 1)
    of_site = _first(
        {
            Doubt.NO_SIGNAL: not brief["signal"],
            Doubt.UNRECOGNISED: overall < (FEDJOINT.blurred if noise_rate > 0.5 else FEDJOINT.unrecognised),
            Doubt.MOSTLY_WRONG: noise_rate > 0.5,
            Doubt.BLURRED: overall < FEDJOINT.blurred,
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
                Doubt.UNRECOGNISED: of_site == Doubt.UNRECOGNISED or recognised[label] < FEDJOINT.unrecognised,
                Doubt.BLURRED: recognised[label] < FEDJOINT.blurred,
                Doubt.SCARCE_CLASS: rows[label] < FEDJOINT.scarce_class,
            }
        )
        for label in held
    }
    return {"site": of_site, "classes": of_classes}


def _first(found: dict[Doubt, bool]) -> str | None:
    return next((doubt.value for doubt, holds in found.items() if holds), None)
