"""How far a site's audit can be believed, judged without true labels. `core/trust.py` puts the doubts into words."""

from __future__ import annotations

from collections.abc import Sequence

from fedgeom.core.record import Record
from fedgeom.core.stage import Visit
from fedgeom.core.trust import SMALL_SITE, Doubt
from fedgeom.methods.fedjoint.noise_fit import NoiseFit
from fedgeom.methods.fedjoint.whitening import Whitening
from fedgeom.stats import disagreement
from fedgeom.stats.constants import FEDJOINT
from fedgeom.stats.label_noise import noise_rate, soft_counts
from fedgeom.utils.lazy import torch

_MOST_AXES = 512
"""Directions are compared along the strongest axes, which come last."""
_FEW_FLAGS = 20
"""Fewer flags are judged as if there were so many, since a handful of false ones costs a reviewer nothing."""


def doubts_of(noise: NoiseFit, y: torch.Tensor, flagged: torch.Tensor, brief: Record, classes: Sequence[str]) -> Record:
    """Return the `Audit.doubts` for the labels `y`, which are those of the fit's first rows."""
    posterior = noise.posterior[:, : len(y)]
    predicted = noise.likelihood.forecast(noise.calibrated[:, : len(y)]).argmax(0)
    rows, recognised = posterior.sum(1), soft_counts(predicted, posterior).diag()
    counts = soft_counts(y, posterior)
    disputes = disagreement.contradictions(counts, noise.elsewhere) if brief["signal"] else []
    unrecognised = bool(_lacks_skill(recognised.sum(), rows.sum(), len(classes)))
    blurred, disputed = _lacks_skill(recognised, rows, len(classes)), {here for here, _ in disputes}
    held, rows_by_label = y.unique(return_counts=True)
    of_classes = {
        classes[label]: _first(
            {
                Doubt.NO_SIGNAL: not brief["signal"],
                Doubt.RARE_CLASS: bool(brief["rare"][label]),
                Doubt.UNRECOGNISED: unrecognised,
                Doubt.CONTRADICTED: label in disputed,
                Doubt.BLURRED: bool(blurred[label]),
                Doubt.SCARCE_CLASS: bool(brief["labels"][label] < FEDJOINT.few_rows),
            }
        )
        for label in held.tolist()
    }
    doubted = torch.tensor([doubt is not None for doubt in of_classes.values()])
    of_site = _first(
        {
            Doubt.NO_SIGNAL: not brief["signal"],
            Doubt.UNRECOGNISED: unrecognised,
            Doubt.CONTRADICTED: bool(disputes),
            Doubt.MOSTLY_WRONG: noise_rate(counts) > 0.5,
            Doubt.SMALL_SITE: len(y) < SMALL_SITE,
            Doubt.BLURRED: _may_be_false(noise, y, flagged),
            Doubt.DOUBTFUL_CLASSES: max(doubted.float().mean(), rows_by_label[doubted].sum() / len(y)).item() > 0.5,
        }
    )
    labels = [[classes[here], classes[there]] for here, there in disputes]
    named = {"disagreements": {"labels": labels}} if disputes else {}
    return {"site": of_site, "classes": of_classes, **named}


def with_doubt_of_inputs(doubts: Record, visit: Visit) -> Record:
    """Return the doubts, led by any that the site's embeddings are not of the same kind as the other sites'."""
    z, brief = visit.samples.x[:, :-1], visit.message
    if disagreement.sizes_differ(brief["sizes"]):
        # The largest site then dominates the pooled covariance, so the directions say nothing.
        is_odd = disagreement.has_other_size(disagreement.log_size_sums(z), brief["sizes"])
        doubt = Doubt.OTHER_SCALE
    else:
        gains = visit.handouts[Whitening.name]["transform"]["matrix"].norm(dim=0)[-_MOST_AXES:]
        x, variances = z[:, -_MOST_AXES:] / gains, brief["variances"][:-1][-_MOST_AXES:] / gains.square()
        is_odd, doubt = disagreement.has_other_directions(x, variances, brief["rows"]), Doubt.OTHER_ENCODER
    return doubts | {"site": doubt.value, "disagreements": {"inputs": doubt.value}} if is_odd else doubts


def _lacks_skill(right: torch.Tensor, rows: torch.Tensor, classes: int) -> torch.Tensor:
    """Return whether so few `right` predictions are, beyond doubt, closer to chance than `least_skill` allows."""
    least = 1 / classes + FEDJOINT.least_skill * (1 - 1 / classes)
    return right < least * rows - FEDJOINT.beyond_doubt * (least * (1 - least) * rows).sqrt()


def _may_be_false(noise: NoiseFit, y: torch.Tensor, flagged: torch.Tensor) -> bool:
    """Return whether too many flags would be false under a less favourable reading of the site, with bad luck.

    The inputs may be harder than they look, and confusions between labels may be confusions between inputs. The
    second can explain only as many flags as hard rows can mimic.
    """

    def false_flags(fit: NoiseFit, sharpness: float) -> float:
        posterior = fit.posterior_of(fit.probabilities(fit.logits[:, : len(y)], sharpness), slice(len(y)))
        return float(posterior.gather(0, y[None])[0, flagged].sum())

    if_harder = false_flags(noise, 1 / FEDJOINT.sharpening)
    most_mimicked = false_flags(noise, noise.audit_sharpness) + FEDJOINT.mimicked_rate * len(y)
    flags, expected = int(flagged.sum()), max(if_harder, min(false_flags(noise.as_uniform, 1), most_mimicked))
    at_worst = expected + FEDJOINT.beyond_doubt * (expected * (1 - expected / max(flags, 1))) ** 0.5
    return at_worst > (1 - FEDJOINT.least_precision) * max(flags, _FEW_FLAGS)


def _first(found: dict[Doubt, bool]) -> str | None:
    return next((doubt.value for doubt, holds in found.items() if holds), None)
