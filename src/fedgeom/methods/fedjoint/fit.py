"""fedjoint's main stage, which alternates between estimating each site's noise and a Newton step on the heads."""

from __future__ import annotations

import math

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Exchange, Findings, Judge, Outcome, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.fedjoint.auditing import audit_of
from fedgeom.methods.fedjoint.candidates import Candidate, Selection
from fedgeom.methods.fedjoint.folds import fewest_outside_a_fold
from fedgeom.methods.fedjoint.site_fit import SiteFit
from fedgeom.methods.fedjoint.whitening import Whitening, as_linear_layer
from fedgeom.models.network import class_shares
from fedgeom.stats import label_noise
from fedgeom.stats.constants import FEDJOINT
from fedgeom.stats.softmax_heads import discriminant, newton_step
from fedgeom.utils.errors import quote_names
from fedgeom.utils.lazy import torch


class JointFit(Judge):
    """Fits all candidates side by side, chooses one, and has each site audit its labels with it.

    Each candidate has a head for each fold, which is fitted without that fold. Its entry in the stage's record holds
    `heads`, shaped (fold, class, feature); `previous`, the heads before momentum; the pooled `counts`; `offsets` on the
    logits at each temperature; and the pooled `scores` per row.
    """

    name = "fit"
    tolerates_absence = True

    def __init__(self, task: Task, selection: Selection, length: int, min_class_rows: int) -> None:
        self.task, self.selection, self.length, self._min_class_rows = task, selection, length, min_class_rows
        self.uploads = {
            "gradients": Upload("sum", "gradient of each head"),
            "curvature": Upload("sum", "the inputs, weighted by how unsure the heads are of each class"),
            "counts": Upload("sum", "estimated number of rows of each true class under each label"),
            "forecasts": Upload("sum", "predicted number of rows of each class"),
            "scores": Upload("sum", "out-of-fold scores, the number of sure errors, and the site's temperature"),
            "rows": Upload("sum", "number of rows"),
        }

    # At the coordinator. Its record has an entry for each candidate that has not been dropped.

    def start(self, state: State, key: Key) -> Record:
        features, temperatures = state[Whitening.name], len(FEDJOINT.inverse_temperatures)
        heads = discriminant(features["class_sums"], *_geometry(state), self.selection.penalties[0])
        scores = {
            name: torch.zeros(()) for name in ("joint", "conditional", "blunders", "log_t", "lead", "recognition")
        }
        first = {
            "heads": heads,
            "previous": heads,
            "counts": label_noise.initial_counts(features["labels"]),
            "offsets": torch.zeros(temperatures, len(self.task.classes)),
            "scores": scores | {"by_temperature": torch.zeros(temperatures)},
        }
        return {candidate.name: first for candidate in self.selection.initial()}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number == self.length:
            return None
        message = {"candidates": {name: _estimates(entry) for name, entry in state[self.name].items()}}
        return Exchange(self.task.sites, message, round=number + 1)

    def apply(self, state: State, number: int, replies: Record) -> Record:
        record = {name: self._advanced(state, name, number, replies) for name in state[self.name]}
        if number + 1 != self.length // 2:
            return record
        finalists = self.selection.finalists(_scores(record))
        return {candidate.name: record[self.selection.parent(candidate).name] for candidate in finalists}

    def _advanced(self, state: State, name: str, number: int, replies: Record) -> Record:
        """Return a candidate's entry after one Newton step with momentum."""
        entry, penalty, counts = state[self.name][name], self.selection.named(name).penalty, replies["counts"][name]
        gradients = replies["gradients"][name] + penalty * entry["heads"]
        stepped = entry["heads"] - newton_step(gradients, replies["curvature"][name], *_geometry(state), penalty)
        # A temperature is to sharpen the predictions, and not to make any class rarer or commoner.
        correction = (
            (counts.sum(0) + FEDJOINT.class_pseudo_counts) / (replies["forecasts"][name] + FEDJOINT.class_pseudo_counts)
        ).log()
        momentum = FEDJOINT.momentum if 0 < number < self.length - 1 else 0
        return {
            "heads": stepped + momentum * (stepped - entry["previous"]),
            "previous": stepped,
            "counts": counts,
            "offsets": entry["offsets"] + correction,
            "scores": {kind: total / replies["rows"] for kind, total in replies["scores"][name].items()},
        }

    def winner(self, state: State) -> Candidate:
        """Return the candidate that the latest scores favour."""
        return self.selection.winner(_scores(state[self.name]))

    def model(self, state: State) -> Tensors:
        """Return the mean of the winner's heads at the pooled temperature, as one linear layer."""
        return self._as_model(state, state[self.name][self.winner(state).name]["heads"].mean(0))

    def fold_models(self, state: State) -> list[Tensors]:
        """Return each fold's head in the form of `model`, which is their mean."""
        return [self._as_model(state, head) for head in state[self.name][self.winner(state).name]["heads"]]

    def _as_model(self, state: State, head: torch.Tensor) -> Tensors:
        entry, t = state[self.name][self.winner(state).name], self._inverse_temperature(state)
        nearest = int((torch.tensor(FEDJOINT.inverse_temperatures) / t).log().abs().argmin())
        prior = label_noise.class_mass(entry["counts"], len(self.task.sites)).log() + entry["offsets"][nearest]
        layer = as_linear_layer(t * head, prior - prior.mean(), state, self.task)
        return layer | class_shares(entry["counts"].sum(0))

    def brief(self, state: State) -> Record:
        name, features = self.winner(state).name, state[Whitening.name]
        return {
            "winner": name,
            "estimates": _estimates(state[self.name][name]),
            "signal": self._inverse_temperature(state) > FEDJOINT.no_signal,
            "labels": features["real_labels"],
            "rare": features["real_labels"] < self._min_class_rows,
            "variances": features["mean_squares"],
        }

    def findings(self, state: State) -> Findings:
        brief, warnings = self.brief(state), []
        if not brief["signal"]:
            warnings.append(
                "No label is flagged, as the inputs say next to nothing about the labels. "
                "Try another encoder, or more data."
            )
        elif rare := [name for name, rare in zip(self.task.classes, brief["rare"], strict=True) if rare]:
            warnings.append(
                f"No row labelled {quote_names(rare)} is flagged: with under {self._min_class_rows} "
                "rows in all, right labels look wrong too often."
            )
        return Findings(
            self.winner(state)._asdict() | {"inverse_temperature": self._inverse_temperature(state)}, warnings
        )

    def _inverse_temperature(self, state: State) -> float:
        return round(math.exp(state[self.name][self.winner(state).name]["scores"]["log_t"]), 6)

    # At a site. Its memory has each candidate's counts.

    def site_step(self, visit: Visit) -> Outcome:
        sums = {name: self._fit(visit, name, sent).reply() for name, sent in visit.message["candidates"].items()}
        reply = {field: {name: sums[name][field] for name in sums} for field in self.uploads if field != "rows"}
        return Outcome(reply | {"rows": len(visit.samples)}, memory=reply["counts"])

    def fewest_rows(self, visit: Visit) -> int:
        return min(super().fewest_rows(visit), fewest_outside_a_fold(visit.samples))

    def final_fit(self, visit: Visit, brief: Record) -> SiteFit:
        """Return the site's fit under the winner, from which its audit is made."""
        return self._fit(visit, brief["winner"], brief["estimates"]).unless_clean()

    def audit(self, visit: Visit) -> Audit:
        return audit_of(self.final_fit(visit, visit.message), visit.message, self.task.classes)

    def _fit(self, visit: Visit, name: str, estimates: Record) -> SiteFit:
        candidate, kept = self.selection.named(name), visit.memory.get(self.name, {})
        counts = kept.get(name, kept.get(self.selection.parent(candidate).name))
        return SiteFit(visit.samples, candidate, estimates, counts, len(self.task.sites))


def _geometry(state: State) -> tuple[torch.Tensor, float]:
    return state[Whitening.name]["mean_squares"], state[Whitening.name]["transform"]["constant"]


def _scores(record: Record) -> Record:
    return {name: entry["scores"] for name, entry in record.items()}


def _estimates(entry: Record) -> Record:
    scores = {name: entry["scores"][name] for name in ("by_temperature", "log_t", "lead")}
    return scores | {name: entry[name] for name in ("heads", "counts", "offsets")}
