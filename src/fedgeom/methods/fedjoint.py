"""fedjoint: a linear classifier and each site's labelling errors, fitted together by likelihood.

Several candidates are fitted at once, each as one head per fold, and the out-of-fold likelihood picks
among them. The coordinator sees only sums. docs/methods/fedjoint.md tells the whole story.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from fedgeom.core.errors import listing
from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit, Samples, suggest
from fedgeom.core.settings import Count, Positive
from fedgeom.core.stage import Exchange, Findings, Judge, Outcome, Stage, State, Upload, Visit
from fedgeom.lazy import torch
from fedgeom.methods.base import Method, Task
from fedgeom.methods.fine_tuning import FineTuning
from fedgeom.methods.frozen_features import FrozenFeatures
from fedgeom.methods.whitening import Whitening, as_linear_layer
from fedgeom.models.network import class_shares
from fedgeom.stats import labelling
from fedgeom.stats.labelling import INVERSE_TEMPERATURES, Likelihood, Refit

FOLDS = 5
_WARM_UP = 6
"""Steps before noise is first estimated. Any sooner, and early mistakes are locked in."""
_CURVATURE = 0.2
_MOMENTUM = 0.8
_CONDITIONAL_MARGIN = 0.02
"""Where sites share no class, the conditional form cannot tell their classes apart, yet wins by a hair."""
_NO_SIGNAL = 0.5
"""An inverse temperature so low says that the heads predict nothing out of fold."""


class FedJoint(Method):
    name = "fedjoint"
    summary = "Fits the classifier and each site's labelling errors by likelihood. Needs no tuning."
    paper = "This project"
    basis = "original"
    trains_locally = False
    scales_inputs = False
    pretrain = 0.3

    exchanges: Annotated[int, Field(ge=_WARM_UP + 3)] = Field(20, description="In all, first and last too.")
    penalties: Annotated[list[Positive], Field(min_length=1)] = Field(
        [0.1, 0.3, 1.0, 3.0], description="The strengths of the L2 penalty to choose among."
    )
    likelihood: Literal["auto", "joint", "conditional"] = Field(
        "auto", description="Whether a row's site is evidence of its class. `auto` fits both and chooses."
    )
    min_class_rows: Count = Field(20, description="Labels that fewer rows carry, in all, are never flagged.")
    fine_tune: bool = Field(
        True, description="From pixels: spend the rounds after Stage I on training the network on the corrected labels."
    )

    def passes(self, task: Task) -> float:
        if task.from_pixels:
            return 1 + super().passes(task) * self.fine_tune
        return self.exchanges * len(task.classes) / 3

    def stages(self, task: Task) -> list[Stage]:
        fit = JointFit(task, self)
        if not task.from_pixels:
            return [Whitening(task), fit]
        stages = [FrozenFeatures(task), Whitening(task), fit]
        return [*stages, FineTuning(task, fit)] if self.fine_tune else stages


class Candidate(NamedTuple):
    conditional: bool
    penalty: float


class JointFit(Judge):
    name = "fit"
    tolerates_absence = True

    def __init__(self, task: Task, settings: FedJoint) -> None:
        self.task = task
        self.settings = settings
        self.length = settings.exchanges - 2
        self._imagined_rows = len(task.sites) * labelling.CLASS_PRIOR / len(task.classes)
        forms = {"auto": (False, True), "joint": (False,), "conditional": (True,)}[settings.likelihood]
        self.candidates = [Candidate(form, penalty) for form in forms for penalty in settings.penalties]
        self.uploads = {
            "gradients": Upload("sum", "gradient of each head"),
            "class_mass": Upload("sum", "estimated number of rows of each true class"),
            "rows": Upload("sum", "number of rows"),
            "scores": Upload("sum", "out-of-fold log-likelihoods, and the log of the site's temperature"),
        }

    # At the coordinator.

    def start(self, state: State, key: Key) -> Record:
        count, classes = len(self.candidates), len(self.task.classes)
        heads = torch.zeros(count, FOLDS, classes, len(state[Whitening.name]["mean_squares"]))
        mass = state[Whitening.name]["labels"] + self._imagined_rows
        scores = {name: torch.zeros(count) for name in ("own", "conditional", "log_t")}
        scores["by_temperature"] = torch.zeros(count, len(INVERSE_TEMPERATURES))
        return {"heads": heads, "previous": heads, "class_mass": mass.expand(count, -1), "scores": scores}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number == self.length:
            return None
        message = self._estimates(state, slice(None)) | {"refit": number >= _WARM_UP}
        return Exchange(self.task.sites, message, round=number + 1)

    def apply(self, state: State, number: int, replies: Record) -> Record:
        record = state[self.name] | {"class_mass": replies["class_mass"]}
        rows = state[Whitening.name]["labels"].sum()
        if "scores" in replies:
            record["scores"] = {name: total / replies["rows"] for name, total in replies["scores"].items()}
        if number + 1 == self.length:  # The scores must describe the heads that are chosen among.
            return record
        heads = record["heads"]
        penalties = torch.tensor([candidate.penalty for candidate in self.candidates])[:, None, None, None]
        curvature = _CURVATURE * rows * state[Whitening.name]["mean_squares"] + penalties
        stepped = heads - (replies["gradients"] + penalties * heads) / curvature
        momentum = _MOMENTUM if number > 0 else 0
        return record | {"heads": stepped + momentum * (stepped - record["previous"]), "previous": stepped}

    def choice(self, state: State) -> int:
        scores = state[self.name]["scores"]
        winners = [
            max(places, key=lambda place: scores["own"][place])
            for form in (False, True)
            if (places := [at for at, each in enumerate(self.candidates) if each.conditional == form])
        ]
        joint, conditional = winners[0], winners[-1]
        gain = scores["conditional"][conditional] - scores["conditional"][joint]
        return conditional if gain > _CONDITIONAL_MARGIN else joint

    def model(self, state: State) -> Tensors:
        chosen = self._estimates(state, self.choice(state))
        layer = as_linear_layer(chosen["heads"].mean(0) * self._inverse_temperature(state), state, self.task)
        return layer | class_shares(chosen["class_mass"] - self._imagined_rows)

    def brief(self, state: State) -> Record:
        choice = self.choice(state)
        withheld = self._rare(state) | (self._inverse_temperature(state) <= _NO_SIGNAL)
        return self._estimates(state, choice) | {"choice": choice, "withheld": withheld}

    def findings(self, state: State) -> Findings:
        chosen, t = self.candidates[self.choice(state)], self._inverse_temperature(state)
        warnings = []
        if t <= _NO_SIGNAL:
            warnings.append(
                "No label is flagged, as the inputs say next to nothing about the labels. "
                "Try another encoder, or more data."
            )
        elif rare := [name for name, rare in zip(self.task.classes, self._rare(state), strict=True) if rare]:
            warnings.append(
                f"No row labelled {listing(rare)} is flagged: with under {self.settings.min_class_rows} "
                "rows in all, right labels look wrong too often."
            )
        form = "conditional" if chosen.conditional else "joint"
        return Findings({"likelihood": form, "penalty": chosen.penalty, "inverse_temperature": t}, warnings)

    def _estimates(self, state: State, which: int | slice) -> Record:
        record = state[self.name]
        return {
            "heads": record["heads"][which],
            "class_mass": record["class_mass"][which],
            "pooled": record["scores"]["by_temperature"][which],
        }

    def _inverse_temperature(self, state: State) -> float:
        return round(math.exp(state[self.name]["scores"]["log_t"][self.choice(state)]), 6)

    def _rare(self, state: State) -> torch.Tensor:
        return state[Whitening.name]["real_labels"] < self.settings.min_class_rows

    # At a site.

    def site_step(self, visit: Visit) -> Outcome:
        z, y, message = visit.samples.x, _first_labels(visit.samples), visit.message
        folds = visit.samples.groups % FOLDS
        training = (folds != torch.arange(FOLDS)[:, None])[:, None, :]
        gradients, counts, scores = [], [], []
        for place, heads in enumerate(message["heads"]):
            likelihood = self._likelihood(visit, place, message["class_mass"][place])
            logits = _logits(heads, z)
            if message["refit"]:
                refit = labelling.refit(likelihood, _out_of_fold(logits, folds), y, message["pooled"][place])
                likelihood = refit.likelihood
                scores.append(_scores(refit, y))
            residuals = likelihood.logit_gradient(labelling.softmax(logits), y) * training
            gradients.append((residuals.flatten(0, 1) @ z).view_as(heads))
            counts.append(likelihood.counts)

        memory = {"counts": torch.stack(counts)}
        reply: Record = {"gradients": torch.stack(gradients), "rows": len(y)}
        reply["class_mass"] = labelling.class_mass(memory["counts"])
        if scores:
            reply["scores"] = {name: torch.stack([each[name] for each in scores]) for name in scores[0]}
        return Outcome(reply, memory)

    def fewest_rows(self, visit: Visit) -> int:
        """Each gradient leaves out a fold."""
        real = visit.samples.real
        others = real - (visit.samples.groups[:real] % FOLDS).bincount(minlength=FOLDS)
        return min(super().fewest_rows(visit), int(others[others > 0].min()))

    def beliefs(self, visit: Visit, brief: Record) -> torch.Tensor:
        """Each row's probabilities of the true class, from its label and a head that never saw it."""
        z, y = visit.samples.x, _first_labels(visit.samples)
        likelihood = self._likelihood(visit, brief["choice"], brief["class_mass"])
        logits = _out_of_fold(_logits(brief["heads"], z), visit.samples.groups % FOLDS)
        return labelling.refit(likelihood, logits, y, brief["pooled"]).belief.T

    def audit(self, visit: Visit) -> Audit:
        y, message = visit.samples.y, visit.message
        belief = self.beliefs(visit, message)
        p_wrong = belief.scatter(1, y[:, None], 0).sum(1).clamp(max=1)
        flagged = (p_wrong > 0.5) & ~message["withheld"][y]
        return Audit(p_wrong, flagged, suggest(belief, y, flagged), calibrated=True)

    def _likelihood(self, visit: Visit, place: int, total_mass: torch.Tensor) -> Likelihood:
        """From the counts behind the site's last reply, so that all sites' shares add up to 1."""
        samples, classes, possible = visit.samples, len(self.task.classes), None
        if self.name in visit.memory:
            counts = visit.memory[self.name]["counts"][place]
        else:
            counts = labelling.initial_counts(_first_labels(samples), classes)
        if samples.before_review is not None:
            possible = ((torch.arange(classes)[:, None] == samples.y) | ~samples.certain).float()
        share = (labelling.class_mass(counts) / total_mass).clamp(max=1)  # The total lacks a site that was missing.
        return Likelihood(counts, share, self.candidates[place].conditional, possible)


def _first_labels(samples: Samples) -> torch.Tensor:
    """The labels before any review. Reviewers pick the suspect ones, so the rest alone would understate the noise."""
    if samples.before_review is None:
        return samples.y
    return torch.where(samples.certain, samples.before_review, samples.y)


def _logits(heads: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    """Shaped (fold, class, row)."""
    return (heads.flatten(0, 1) @ z.T).unflatten(0, heads.shape[:2])


def _out_of_fold(logits: torch.Tensor, folds: torch.Tensor) -> torch.Tensor:
    return logits.gather(0, folds.expand(1, *logits.shape[1:]))[0]


def _scores(refit: Refit, y: torch.Tensor) -> Tensors:
    by_temperature = refit.likelihood.of_rows(refit.tempered, y).sum(-1)
    conditional = replace(refit.likelihood, conditional=True)
    return {
        "by_temperature": by_temperature,
        "own": by_temperature[refit.chosen],
        "conditional": conditional.of_rows(refit.tempered[refit.chosen], y).sum(),
        "log_t": torch.tensor(len(y) * math.log(INVERSE_TEMPERATURES[refit.chosen])),
    }
