"""fedjoint's main stage, which alternates between estimating each site's noise and a Newton step on the heads."""

from __future__ import annotations

import math
from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Exchange, Findings, Judge, Outcome, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.fedjoint.auditing import audit_of
from fedgeom.methods.fedjoint.candidates import Candidate, Comparison, Selection, score_sums
from fedgeom.methods.fedjoint.first_format import upgraded, upgraded_brief, upgraded_memory
from fedgeom.methods.fedjoint.folds import fewest_in_a_fold
from fedgeom.methods.fedjoint.noise_fit import initial_estimates, log_prior, pooled_estimates
from fedgeom.methods.fedjoint.site_fit import SiteFit
from fedgeom.methods.fedjoint.verdicts import with_doubt_of_inputs
from fedgeom.methods.fedjoint.whitening import Whitening, as_linear_layer
from fedgeom.models.network import class_shares
from fedgeom.stats.constants import FEDJOINT
from fedgeom.stats.disagreement import log_size_sums
from fedgeom.stats.softmax_heads import discriminant, logit_spread, newton_step
from fedgeom.utils.errors import quote_names
from fedgeom.utils.lazy import torch


class JointFit(Judge):
    """Fits all candidates side by side, chooses one, and has each site audit its labels with it.

    Each candidate has a head for each fold, which is fitted without that fold. Its entry in the stage's record holds
    `heads`, shaped (fold, class, feature); `previous`, the heads before momentum; the pooled `estimates` of the noise;
    and from the first exchange on, the pooled `scores` and the `sizes` of the sites' inputs.
    """

    name = "fit"
    tolerates_absence = True

    def __init__(self, task: Task, selection: Selection, length: int, min_class_rows: int) -> None:
        self.task, self.selection, self.length, self._min_class_rows = task, selection, length, min_class_rows
        self.uploads = {
            "gradients": Upload("sum", "gradient of each head"),
            "curvature": Upload("sum", "the inputs, weighted by how unsure the heads are of each class"),
            "noise": Upload(
                "sum",
                "estimated number of rows of each true class under each label, predicted number of each class, "
                "how sure the heads are, and how well each rate of wrong labels fits",
            ),
            "scores": Upload("sum", "out-of-fold scores of the candidate models, and their products"),
            "sizes": Upload("sum", "how widely the inputs vary, as one number"),
        }

    # At the coordinator. Its record has an entry for each candidate that has not been dropped.

    def start(self, state: State, key: Key) -> Record:
        features = state[Whitening.name]
        heads = discriminant(features["class_sums"], *_geometry(state), self.selection.penalties[0])
        first = {"heads": heads, "previous": heads, "estimates": initial_estimates(features["labels"])}
        return {candidate.name: first for candidate in self.selection.initial()}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number == self.length:
            return None
        message = {"candidates": {name: _for_sites(entry, state) for name, entry in self._entries(state).items()}}
        return Exchange(self.task.sites, message, round=number + 1)

    def apply(self, state: State, number: int, replies: Record) -> Record:
        momentum, record = FEDJOINT.momentum if 0 < number < self.length - 1 else 0, {}
        for name, entry in self._entries(state).items():
            penalty = Candidate.named(name).penalty
            gradients = replies["gradients"][name] + penalty * entry["heads"]
            stepped = entry["heads"] - newton_step(gradients, replies["curvature"][name], *_geometry(state), penalty)
            record[name] = {
                "heads": stepped + momentum * (stepped - entry["previous"]),
                "previous": stepped,
                "estimates": pooled_estimates(entry["estimates"], replies["noise"][name]),
                "scores": replies["scores"][name],
                "sizes": replies["sizes"],
            }
        is_time_to_narrow = number + 1 in (self.length * 4 // 10, self.length * 7 // 10)
        return self.selection.narrowed(record) if is_time_to_narrow else record

    def winner(self, state: State) -> Candidate:
        """Return the candidate that the latest scores favour."""
        return self.selection.winner(self._entries(state))

    def fold_models(self, state: State) -> list[Tensors]:
        """Return each of the winner's heads at the pooled scale, as one linear layer."""
        entry = self._entries(state)[self.winner(state).name]
        return [self._as_layer(head, entry, state) for head in entry["heads"]]

    def model(self, state: State) -> Tensors:
        """Return the mean of the winner's heads at the pooled scale, as one linear layer."""
        entry = self._entries(state)[self.winner(state).name]
        return self._as_layer(entry["heads"].mean(0), entry, state) | class_shares(entry["estimates"]["counts"].sum(0))

    def brief(self, state: State) -> Record:
        name, entries, features = self.winner(state).name, self._entries(state), state[Whitening.name]
        return {
            "winner": name,
            "fit": _for_sites(entries[name], state),
            "signal": Comparison(entries).has_signal(name),
            "labels": features["real_labels"],
            "rare": features["real_labels"] < self._min_class_rows,
            "variances": features["mean_squares"],
            "rows": int(features["labels"].sum()),
            "sizes": entries[name]["sizes"],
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
        factor = round(_inverse_temperature(self._entries(state)[brief["winner"]], state), 6)
        return Findings(self.winner(state)._asdict() | {"inverse_temperature": factor}, warnings)

    def _entries(self, state: State) -> Record:
        return upgraded(state[self.name], _geometry(state)[0])

    def _as_layer(self, head: torch.Tensor, entry: Record, state: State) -> Tensors:
        prior = log_prior(entry["estimates"], len(self.task.sites), entry["estimates"]["log_scale"])
        return as_linear_layer(_inverse_temperature(entry, state) * head, prior - prior.mean(), state, self.task)

    # At a site. Its memory has each candidate's counts, and its first relative margin.

    def site_step(self, visit: Visit) -> Outcome:
        sums, scores, groups = {}, {}, visit.samples.groups.unique(return_inverse=True)[1]
        for name, message in visit.message["candidates"].items():
            fit = self._fit(visit, name, message)
            sums[name], scores[name] = fit.derivatives() | {"noise": fit.noise.sums()}, fit.noise.scores(groups)
        margin = fit.first_margin or fit.noise.relative_margin
        reply = {field: {name: sums[name][field] for name in sums} for field in ("gradients", "curvature", "noise")}
        counts = {name: noise["counts"] for name, noise in reply["noise"].items()}
        others = {"scores": score_sums(scores, groups), "sizes": log_size_sums(visit.samples.x)}
        return Outcome({**reply, **others}, memory={"counts": counts, "margin": margin})

    def fewest_rows(self, visit: Visit) -> int:
        return fewest_in_a_fold(visit.samples)

    def final_fit(self, visit: Visit, brief: Record) -> SiteFit:
        """Return the site's fit under the winner, from which its audit is made."""
        brief = upgraded_brief(brief)
        return replace(self._fit(visit, brief["winner"], brief["fit"]), is_final=True)

    def audit(self, visit: Visit) -> Audit:
        audit = audit_of(self.final_fit(visit, visit.message), visit.message, self.task.classes)
        if self.task.mixed_units or not audit.doubts:  # A table's units are compared as it is read.
            return audit
        return replace(audit, doubts=with_doubt_of_inputs(audit.doubts, visit))

    def _fit(self, visit: Visit, name: str, message: Record) -> SiteFit:
        """Return the site's fit for a candidate. A new one takes over the counts of another at a different penalty."""
        candidate, kept = Candidate.named(name), upgraded_memory(visit.memory.get(self.name, {}))
        alike = (counts for other, counts in kept["counts"].items() if Candidate.named(other)[:2] == candidate[:2])
        reported = kept["counts"].get(name, next(alike, None))
        return SiteFit(visit.samples, candidate, message, reported, kept["margin"], len(self.task.sites))


def _geometry(state: State) -> tuple[torch.Tensor, float]:
    return state[Whitening.name]["mean_squares"], state[Whitening.name]["transform"]["constant"]


def _for_sites(entry: Record, state: State) -> Record:
    spread = logit_spread(entry["heads"], _geometry(state)[0])
    return {"heads": entry["heads"], "spread": spread, "estimates": entry["estimates"]}


def _inverse_temperature(entry: Record, state: State) -> float:
    """Return the factor that brings a candidate's logits to the pooled scale."""
    return math.exp(entry["estimates"]["log_scale"]) / logit_spread(entry["heads"], _geometry(state)[0])
