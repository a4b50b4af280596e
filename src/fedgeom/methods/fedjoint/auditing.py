"""fedjoint's audit of a site's labels and of its rows' other faults. `verdicts.py` says how far it can be believed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fedgeom.core.record import Record
from fedgeom.core.samples import Audit, suggest
from fedgeom.methods.fedjoint.candidates import CLASS_CONDITIONAL, UNIFORM, Selection, score_sums
from fedgeom.methods.fedjoint.noise_fit import NoiseFit, initial_estimates, pooled_estimates
from fedgeom.methods.fedjoint.site_fit import SiteFit
from fedgeom.methods.fedjoint.verdicts import doubts_of
from fedgeom.stats import outliers
from fedgeom.stats.constants import FEDJOINT
from fedgeom.utils.lazy import torch

_EM_STEPS = 10


def audit_of(fit: SiteFit, brief: Record, classes: Sequence[str]) -> Audit:
    """Judge the site's rows under its final fit. `brief` is the coordinator's closing message."""
    real = fit.samples.real
    y, z, logits = fit.samples.y[:real], fit.samples.x[:real], fit.out_of_fold[:, :real]
    return replace(
        _audit_of_labels(fit.noise, fit.samples.y, real, brief, classes),
        no_class=outliers.of_no_class(z, brief["variances"], logits) & brief["signal"],
        duplicate_of=outliers.near_duplicates(z, y, logits),
    )


def audit_predictions(log_probabilities: torch.Tensor, labels: torch.Tensor, classes: Sequence[str]) -> Audit:
    """Estimate the noise of a batch of labels from the predictions of a model that never saw it, and judge each.

    The batch is treated as the only site of a fit whose heads stay as they are. Its class shares may differ from
    those of the model's training data.

    Args:
        log_probabilities: The model's logits, shaped (row, class).
        labels: The given class numbers, shaped (row,).
        classes: The names of the model's classes.
    """
    logits = log_probabilities.T.float().nan_to_num(neginf=-100)
    logits = logits - logits.mean(0)
    logits = logits / logits.square().mean().sqrt().clamp(min=1e-12)
    given, selection = (
        labels.bincount(minlength=len(classes)),
        Selection(["joint"], [UNIFORM, CLASS_CONDITIONAL], [0.0]),
    )
    fits, rows = {}, torch.arange(len(labels))
    for candidate in selection.initial():
        fit = NoiseFit(logits, labels, candidate, initial_estimates(given))
        for _ in range(_EM_STEPS):
            estimates = pooled_estimates(fit.estimates, fit.sums())
            fit = replace(fit, estimates=estimates, reported=estimates["counts"])
        fits[candidate.name] = fit
    scores = score_sums({name: fit.scores(rows) for name, fit in fits.items()}, rows)
    entries = {name: {"scores": scores[name], "estimates": fit.estimates} for name, fit in fits.items()}
    winner = selection.winner(entries).name
    # The model knows every class from its training, however few of the batch's rows have it.
    brief = {
        "signal": True,
        "labels": torch.full_like(given, FEDJOINT.few_rows),
        "rare": torch.zeros_like(given, dtype=torch.bool),
    }
    return _audit_of_labels(fits[winner].unless_mimicked(), labels, len(labels), brief, classes)


def _audit_of_labels(noise: NoiseFit, y: torch.Tensor, real: int, brief: Record, classes: Sequence[str]) -> Audit:
    """Judge the labels `y`, of which the first `real` are not synthetic."""
    posterior = noise.posterior.T
    odds = posterior.scatter(1, y[:, None], 0).sum(1) / posterior.gather(1, y[:, None])[:, 0]
    # At even odds a rare class would lose a large share of its right labels, for next to no gain in errors found.
    needed = (noise.class_mass.mean() / noise.class_mass).clamp(min=1).sqrt()
    flagged = (odds > needed[y]) & ~brief["rare"][y] & brief["signal"]
    # Sharpening finds more errors, and makes the odds too extreme.
    p_wrong = (odds.log() / noise.audit_sharpness).sigmoid()
    doubts = doubts_of(noise, y[:real], flagged[:real], brief, classes)
    return Audit(p_wrong, flagged, suggest(posterior, y, flagged), calibrated=True, doubts=doubts)
