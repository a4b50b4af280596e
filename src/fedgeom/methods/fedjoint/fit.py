"""fedjoint's main stage. Each candidate has a head for each fold, which is blind to that fold."""

from __future__ import annotations

import math

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Exchange, Findings, Judge, Outcome, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.fedjoint.auditing import audit_of
from fedgeom.methods.fedjoint.candidates import Candidate, Contest
from fedgeom.methods.fedjoint.site_half import SiteFit
from fedgeom.methods.fedjoint.whitening import Whitening, as_linear_layer, fewest_outside_a_fold
from fedgeom.models.network import class_shares
from fedgeom.stats import label_noise
from fedgeom.stats.label_noise import CLASS_PRIOR, INVERSE_TEMPERATURES
from fedgeom.stats.softmax_heads import discriminant, newton_step
from fedgeom.utils.errors import quote_names
from fedgeom.utils.lazy import torch

_MOMENTUM = 0.65
_NO_SIGNAL = 0.5
"""An inverse temperature so low says that the heads predict nothing out of fold."""


class JointFit(Judge):
    name = "fit"
    tolerates_absence = True

    def __init__(self, task: Task, contest: Contest, length: int, min_class_rows: int) -> None:
        self.task, self.contest, self.length, self._min_class_rows = task, contest, length, min_class_rows
        self.uploads = {
            "gradients": Upload("sum", "gradient of each head"),
            "curvature": Upload("sum", "the inputs, weighted by how unsure the heads are of each class"),
            "counts": Upload("sum", "estimated number of rows of each true class under each label"),
            "forecasts": Upload("sum", "predicted number of rows of each class"),
            "scores": Upload("sum", "out-of-fold scores, the number of sure errors, and the site's temperature"),
            "rows": Upload("sum", "number of rows"),
        }

    # At the coordinator. Its record has an entry for each candidate that is still in the contest.

    def start(self, state: State, key: Key) -> Record:
        features, temperatures = state[Whitening.name], len(INVERSE_TEMPERATURES)
        heads = discriminant(features["class_sums"], *_geometry(state), self.contest.penalties[0])
        scores = {
            name: torch.zeros(()) for name in ("joint", "conditional", "blunders", "log_t", "lead", "recognition")
        }
        opening = {
            "heads": heads,
            "previous": heads,
            "counts": label_noise.initial_counts(features["labels"]),
            "offsets": torch.zeros(temperatures, len(self.task.classes)),
            "scores": scores | {"by_temperature": torch.zeros(temperatures)},
        }
        return {candidate.name: opening for candidate in self.contest.openers()}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number == self.length:
            return None
        message = {"candidates": {name: _estimates(own) for name, own in state[self.name].items()}}
        return Exchange(self.task.sites, message, round=number + 1)

    def apply(self, state: State, number: int, replies: Record) -> Record:
        record = {name: self._advanced(state, name, number, replies) for name in state[self.name]}
        if number + 1 != self.length // 2:
            return record
        finalists = self.contest.finalists(_scores(record))
        return {candidate.name: record[self.contest.parent(candidate).name] for candidate in finalists}

    def _advanced(self, state: State, name: str, number: int, replies: Record) -> Record:
        own, penalty, counts = state[self.name][name], self.contest.named(name).penalty, replies["counts"][name]
        gradients = replies["gradients"][name] + penalty * own["heads"]
        stepped = own["heads"] - newton_step(gradients, replies["curvature"][name], *_geometry(state), penalty)
        # A temperature is to sharpen the predictions, and not to make any class rarer or commoner.
        correction = ((counts.sum(0) + CLASS_PRIOR) / (replies["forecasts"][name] + CLASS_PRIOR)).log()
        momentum = _MOMENTUM if 0 < number < self.length - 1 else 0
        return {
            "heads": stepped + momentum * (stepped - own["previous"]),
            "previous": stepped,
            "counts": counts,
            "offsets": own["offsets"] + correction,
            "scores": {kind: total / replies["rows"] for kind, total in replies["scores"][name].items()},
        }

    def winner(self, state: State) -> Candidate:
        return self.contest.winner(_scores(state[self.name]))

    def model(self, state: State) -> Tensors:
        own, t = state[self.name][self.winner(state).name], self._inverse_temperature(state)
        nearest = int((torch.tensor(INVERSE_TEMPERATURES) / t).log().abs().argmin())
        prior = label_noise.class_mass(own["counts"], len(self.task.sites)).log() + own["offsets"][nearest]
        layer = as_linear_layer(t * own["heads"].mean(0), prior - prior.mean(), state, self.task)
        return layer | class_shares(own["counts"].sum(0))

    def brief(self, state: State) -> Record:
        name, features = self.winner(state).name, state[Whitening.name]
        return {
            "winner": name,
            "estimates": _estimates(state[self.name][name]),
            "signal": self._inverse_temperature(state) > _NO_SIGNAL,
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
        sums = {name: self._fit(visit, name, own).reply() for name, own in visit.message["candidates"].items()}
        reply = {field: {name: own[field] for name, own in sums.items()} for field in self.uploads if field != "rows"}
        return Outcome(reply | {"rows": len(visit.samples)}, memory=reply["counts"])

    def fewest_rows(self, visit: Visit) -> int:
        return min(super().fewest_rows(visit), fewest_outside_a_fold(visit.samples))

    def final_fit(self, visit: Visit, brief: Record) -> SiteFit:
        return self._fit(visit, brief["winner"], brief["estimates"]).unless_clean()

    def audit(self, visit: Visit) -> Audit:
        return audit_of(self.final_fit(visit, visit.message), visit.message, self.task.classes)

    def _fit(self, visit: Visit, name: str, estimates: Record) -> SiteFit:
        candidate, kept = self.contest.named(name), visit.memory.get(self.name, {})
        counts = kept.get(name, kept.get(self.contest.parent(candidate).name))
        return SiteFit(visit.samples, candidate, estimates, counts, len(self.task.sites))


def _geometry(state: State) -> tuple[torch.Tensor, float]:
    return state[Whitening.name]["mean_squares"], state[Whitening.name]["transform"]["constant"]


def _scores(record: Record) -> Record:
    return {name: own["scores"] for name, own in record.items()}


def _estimates(own: Record) -> Record:
    scores = {name: own["scores"][name] for name in ("by_temperature", "log_t", "lead")}
    return scores | {name: own[name] for name in ("heads", "counts", "offsets")}
