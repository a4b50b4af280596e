"""fedjoint's exchange after the fit, in which each site scores its rows out of fold with the final heads.

The summed histograms of the scores give the thresholds at which the model abstains. What a site keeps lets
`pipeline/gains.py` adapt the model to it, and estimate its accuracy there, with no further exchange.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Exchange, Outcome, Stage, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.fedjoint.fit import JointFit
from fedgeom.methods.fedjoint.whitening import Whitening
from fedgeom.models.network import CLASSIFIER
from fedgeom.stats import abstention
from fedgeom.stats.adaptation import out_of_fold
from fedgeom.utils.lazy import torch


class OutOfFold(NamedTuple):
    """What a site keeps of the cross-validation. It never leaves the site, and the field names are stored."""

    layers: torch.Tensor
    """The shared model's last layer without each fold, shaped (fold, class, feature + 1), with the bias last."""
    folds: torch.Tensor
    """Each real row's fold."""
    distances: torch.Tensor
    """Each real row's squared Mahalanobis distance from all other training rows."""
    p_right: torch.Tensor
    """The probability that each real row's label is right."""
    counts: torch.Tensor
    """The estimated number of unreviewed rows with each label and true class, shaped (label, class)."""

    @classmethod
    def kept_in(cls, memory: Mapping[str, Record]) -> OutOfFold | None:
        """Return it from a site's memory, or None if the method has no such stage or the site missed it."""
        kept = memory.get(CrossValidation.name, {})
        return cls(**kept) if kept.keys() == set(cls._fields) else None


class CrossValidation(Stage):
    """Pools histograms of out-of-fold scores. Its record holds the tensors that the model needs to abstain."""

    name = "cross-validation"
    tolerates_absence = True

    def __init__(self, task: Task, fit: JointFit) -> None:
        self._task, self._fit = task, fit
        self.uploads = {
            "histograms": Upload("sum", "number of rows at each level of confidence, and of distance from all data")
        }

    def layers(self, state: State) -> torch.Tensor:
        """Return the fitted last layer without each fold, shaped (fold, class, feature + 1), with the bias last."""
        models = self._fit.fold_models(state)
        return torch.stack([torch.column_stack([model[name] for name in CLASSIFIER]) for model in models])

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number > 0:
            return None
        whitening = state[Whitening.name]
        message = {
            "layers": self.layers(state),
            "mean_squares": whitening["mean_squares"],
            "rows": int(whitening["labels"].sum()),
            "brief": self._fit.brief(state),
        }
        return Exchange(self._task.sites, message)

    def site_step(self, visit: Visit) -> Outcome:
        message, samples, real = visit.message, visit.samples, slice(visit.samples.real)
        fit, x, y = self._fit.final_fit(visit, message["brief"]), samples.inputs[real], samples.y[real]
        metric = _metric(visit.handouts[Whitening.name]["transform"], message["mean_squares"])
        distances = abstention.leave_one_out(abstention.distances(x, metric), message["rows"])
        scores = abstention.scores(distances, out_of_fold(x, fit.folds[real], message["layers"]))

        posterior, classes = fit.posterior.T[real], len(self._task.classes)
        counts = torch.zeros(classes, classes).index_add_(0, y, posterior * ~samples.certain[real, None])
        kept = OutOfFold(message["layers"], fit.folds[real], distances, posterior[range(len(y)), y], counts)
        return Outcome({"histograms": abstention.histograms(scores)}, kept._asdict())

    def apply(self, state: State, number: int, replies: Record) -> Record:
        if replies["histograms"][0].sum() < abstention.FEWEST_ROWS:
            return {}
        metric = _metric(state[Whitening.name]["transform"], state[Whitening.name]["mean_squares"])
        return metric | {abstention.THRESHOLDS: abstention.thresholds(replies["histograms"])}

    def model(self, state: State) -> Tensors:
        return state[self.name]


def _metric(transform: Record, mean_squares: torch.Tensor) -> Tensors:
    """The whitening matrix holds the principal directions, each times a gain, and the last mean square is a bias's."""
    if (matrix := transform["matrix"]).ndim == 1:  # A wide table's is diagonal, so no direction stands out.
        return abstention.metric(torch.zeros(len(matrix), 1), (mean_squares[:-1] / matrix.square()).mean()[None])
    gains = transform["matrix"].norm(dim=0)
    return abstention.metric(transform["matrix"] / gains, mean_squares[:-1] / gains.square())
