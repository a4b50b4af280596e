"""The gradient steps of a private run, which fit the head and each site's label errors together, and its audit."""

from __future__ import annotations

import math

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit, suggest
from fedgeom.core.stage import Exchange, Findings, Judge, Outcome, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.private_fedjoint.mechanism import NOISE_LIMIT, STEPS, Mechanism
from fedgeom.methods.private_fedjoint.start import (
    BIAS,
    PSEUDO_COUNT,
    RADIUS,
    PrivateMean,
    PrivateStart,
    PrivateWhitening,
    bounded_inputs,
    confusion_reply,
    confusion_uploads,
)
from fedgeom.methods.private_fedjoint.verdict import doubts_about
from fedgeom.models.network import CLASSIFIER, class_shares
from fedgeom.stats.gaussian_dp import clip
from fedgeom.utils.lazy import torch

_SHARPENING = 1.5
"""A few noisy steps leave the head underconfident, so the posterior multiplies its logits by this."""
_PRIOR_ROWS = 20
"""The weight of the pooled confusions in a site's estimate of its own, to which the noise in its counts is added."""
_RESIDUAL_CLIP = 0.25
_STEP_SIZE, _MOMENTUM = 1.5, 0.5
_HALVING_NOISE = 0.02
"""The relative noise at which the step size is halved."""
_AVERAGED_STEPS = 4
_TOO_NOISY = "The privacy noise was large for this many rows, so do not rely on the model or the flags."


class PrivateDescent(Judge):
    """Takes `STEPS` steps of noisy gradient descent with momentum. The model is the mean of the last few heads."""

    name = "private descent"
    length = STEPS

    def __init__(self, task: Task, mechanism: Mechanism, likelihood: str) -> None:
        self.task, self.mechanism, self._likelihood = task, mechanism, likelihood
        self.uploads = {
            "gradient": Upload("sum", "sum of the rows' gradients, each clipped to length 1, with noise"),
            **confusion_uploads(),
        }

    # At the coordinator.

    def start(self, state: State, key: Key) -> Record:
        first = state[PrivateStart.name]
        # The joint likelihood takes a row's site as evidence of its class. That helps under label skew, but under
        # domain shift it reinforces its own mistakes. No budget is left to try both, so it gets as much weight as the
        # labels give reason for: the squared correlation that the information between site and label stands for.
        by_labels = 1 - math.exp(-2 * first["site_information"])
        joint_weight = {"auto": by_labels, "joint": 1.0, "conditional": 0.0}[self._likelihood]
        shared = {name: first[name] for name in ("head", "confusion", "class_rows")}
        shared |= {"joint_weight": joint_weight, "relative_noise": self._relative_noise(state)}
        return {"shared": shared, "before_momentum": first["head"], "average": torch.zeros_like(first["head"])}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number == STEPS:
            return None
        return Exchange(self.task.sites, state[self.name]["shared"])

    def apply(self, state: State, number: int, replies: Record) -> Record:
        record, gradient = state[self.name], replies["gradient"]
        stepped = record["shared"]["head"] - self._step_size(state) * (gradient - gradient.mean(0))
        momentum = _MOMENTUM if 0 < number < STEPS - 1 else 0
        head = stepped + momentum * (stepped - record["before_momentum"])
        average = record["average"] + (number >= STEPS - _AVERAGED_STEPS) * head / _AVERAGED_STEPS
        shared = record["shared"] | {"head": head} | {name: replies[name] for name in confusion_uploads()}
        return {"shared": shared, "before_momentum": stepped, "average": average}

    def model(self, state: State) -> Tensors:
        head, class_rows = state[self.name]["average"], state[self.name]["shared"]["class_rows"]
        layer = (RADIUS * head[:, :-1]).float(), (BIAS * head[:, -1] + class_rows.log()).float()
        return dict(zip(CLASSIFIER, layer, strict=True)) | class_shares(class_rows)

    def brief(self, state: State) -> Record:
        return state[self.name]["shared"] | {"head": state[self.name]["average"]}

    def findings(self, state: State) -> Findings:
        noise, joint_weight = self._relative_noise(state), state[self.name]["shared"]["joint_weight"]
        details = {"mu": self.mechanism.mu, "relative_noise": noise, "joint_weight": joint_weight}
        warnings = [_TOO_NOISY] if noise > NOISE_LIMIT else []
        return Findings({"privacy": {name: round(value, 6) for name, value in details.items()}}, warnings)

    def _relative_noise(self, state: State) -> float:
        return self.mechanism.relative_noise(state[PrivateMean.name]["rows"], len(self.task.classes), *self.task.shape)

    def _step_size(self, state: State) -> float:
        curvature = state[PrivateMean.name]["rows"] * state[PrivateWhitening.name]["curvature"] / len(self.task.classes)
        return _STEP_SIZE / (curvature * (1 + self._relative_noise(state) / _HALVING_NOISE))

    # At a site.

    def site_step(self, visit: Visit) -> Outcome:
        message, z = visit.message, bounded_inputs(visit)
        logits = z @ message["head"].T
        posterior = self._posterior(visit, logits)
        log_prior = message["class_rows"].log() + (1 - message["joint_weight"]) * self._site_shares(visit).log()
        residuals = clip((logits + log_prior).softmax(1) - posterior, _RESIDUAL_CLIP)
        counts = torch.zeros_like(self._confusion(visit)).index_add(0, visit.samples.y, posterior)

        confusion = self.mechanism.release("confusion", counts)
        if self.name in visit.memory:  # Averaging with the earlier counts halves the variance of the noise.
            confusion = (confusion + self._confusion(visit)) / 2
        reply = {"gradient": self.mechanism.release("gradient", residuals.T @ z), **confusion_reply(confusion)}
        return Outcome(reply, {"confusion": confusion})

    def audit(self, visit: Visit) -> Audit:
        """Judge each row by noisy values alone, so that no row moves another's flag and so a later run's data."""
        y, logits = visit.samples.y, bounded_inputs(visit) @ visit.message["head"].T
        posterior = self._posterior(visit, logits)
        p_wrong = 1 - posterior.gather(1, y[:, None])[:, 0]
        flagged = p_wrong > 0.5
        log_probabilities = (logits + visit.message["class_rows"].log()).log_softmax(1)
        doubts = doubts_about(
            flagged, posterior, log_probabilities, y, self.task.classes, visit.message["relative_noise"]
        )
        return Audit(p_wrong.float(), flagged, suggest(posterior, y, flagged), calibrated=True, doubts=doubts)

    def _confusion(self, visit: Visit) -> torch.Tensor:
        """Return the site's noisy confusion counts, shaped (label, class), as it last sent them."""
        return (visit.memory.get(self.name) or visit.memory[PrivateStart.name])["confusion"]

    def _site_shares(self, visit: Visit) -> torch.Tensor:
        """Return the share of each class's rows that this site holds."""
        return (confusion_reply(self._confusion(visit))["class_rows"] / visit.message["class_rows"]).clamp(max=1)

    def _posterior(self, visit: Visit, logits: torch.Tensor) -> torch.Tensor:
        """Return each row's class probabilities given its input, site and label. No row of the result exceeds 1."""
        classes, samples = len(self.task.classes), visit.samples
        counts, pooled = self._confusion(visit).clamp(min=0), visit.message["confusion"].clamp(min=0) + PSEUDO_COUNT
        prior_rows = _PRIOR_ROWS + classes * self.mechanism.deviation("confusion")
        label_given_class = (counts + prior_rows * pooled / pooled.sum(0)) / (counts.sum(0) + prior_rows)
        prior = (_SHARPENING * logits + visit.message["class_rows"].log()).softmax(1)
        joint = prior * (label_given_class * self._site_shares(visit))[samples.y]
        posterior = clip(joint / joint.sum(1, keepdim=True), 1)
        return torch.where(samples.certain[:, None], torch.nn.functional.one_hot(samples.y, classes), posterior)
