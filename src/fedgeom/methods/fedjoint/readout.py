"""fedjoint's first stage on an encoder with inner layers, which chooses out of fold whether to read them.

The pooled output suits images like those that the encoder was trained on. Digits, scans and the like are often told
apart better by earlier layers. Later stages see only the chosen features, whitened as usual.
"""

from __future__ import annotations

from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Exchange, Findings, Outcome, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.fedjoint.folds import folds_of
from fedgeom.methods.fedjoint.whitening import Whitening
from fedgeom.models.heads import Head
from fedgeom.stats.softmax_heads import discriminant
from fedgeom.utils.lazy import torch

_STANDARD_ERRORS = 2
"""The layers must win by this many. Otherwise the pooled output is kept, which gives the smaller model."""
_COMPONENTS, _FEWEST_COMPONENTS = 1024, 384
_HEAD_NUMBERS = 10_240
"""Classes times components, to which every later upload is proportional. More classes get fewer components."""


class Readout(Whitening):
    """Whitens two readouts in one exchange, and compares them in a second. It ends with the winner's record.

    One readout is the pooled output. The other is the leading principal components of that and the inner layers, with
    every column standardised. Neither depends on the labels, so the folds stay independent. Each gets a linear
    discriminant for each fold, and the sites count the held-out labels that those predict.

    Args:
        task: Its encoder has `widths`.
        penalty: The L2 penalty of the discriminants.
    """

    length = 2

    def __init__(self, task: Task, penalty: float) -> None:
        super().__init__(task)
        assert task.encoder is not None
        self._pooled_width, self._penalty = task.encoder.widths[0], penalty
        comparison = "how many more of the labels are predicted with the encoder's inner layers, and its variance"
        self.uploads = {**self.uploads, "comparison": Upload("sum", comparison)}

    # At the coordinator. Between the exchanges, the record is the pooled output's, with the other under `layers`.

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        if number == 0:
            return Exchange(self.task.sites, {"layers": True})
        if "layers" not in (record := state[self.name]):
            return None
        return Exchange(
            self.task.sites, {"heads": {"pooled": self._heads(record), "layers": self._heads(record["layers"])}}
        )

    def apply(self, state: State, number: int, replies: Record) -> Record:
        if number == 0:
            return self._both_whitened(state, replies)
        pooled = dict(state[self.name])
        layers, rows = pooled.pop("layers"), int(pooled["labels"].sum())
        gain, error = float(replies["comparison"]["gain"]), float(replies["comparison"]["squares"]) ** 0.5
        wins = gain > _STANDARD_ERRORS * error
        choice = {
            "readout": "layers" if wins else "pooled",
            "layers_gain": gain / rows,
            "layers_gain_error": error / rows,
        }
        return (layers if wins else pooled) | {"choice": choice}

    def findings(self, state: State) -> Findings:
        return Findings(state[self.name].get("choice", {}))

    def _both_whitened(self, state: State, replies: Record) -> Record:
        first, width = replies["moments"]["first"], self._pooled_width
        upper = (
            torch.zeros(len(first), len(first))
            .double()
            .masked_scatter(_upper(len(first)), replies["moments"]["second"])
        )
        second, sums = upper + upper.triu(1).T, replies["class_sums"]
        pooled = {
            "moments": {"first": first[:width], "second": second[:width, :width]},
            "class_sums": torch.cat([sums[..., :width], sums[..., -1:]], -1),
        }
        components = max(_FEWEST_COMPONENTS, min(_COMPONENTS, _HEAD_NUMBERS // len(self.task.classes)))
        standardising = Whitening(replace(self.task, model=Head(scaling="per-feature")))
        layers = standardising.apply(state, 0, replies | {"moments": {"first": first, "second": second}})
        return super().apply(state, 0, replies | pooled) | {"layers": _leading(layers, components)}

    def _heads(self, record: Record) -> Record:
        """Return each fold's discriminant as a layer on the raw inputs, with weights shaped (fold, class, width)."""
        inputs, transform = record["inputs"], record["transform"]
        heads = discriminant(record["class_sums"], record["mean_squares"], transform["constant"], self._penalty)
        weight = heads[..., :-1] @ transform["matrix"].T / inputs["input.scale"]
        return {"weight": weight, "bias": heads[..., -1] * transform["constant"] - weight @ inputs["input.shift"]}

    # At a site.

    def site_step(self, visit: Visit) -> Outcome:
        if heads := visit.message.get("heads"):
            return Outcome({"comparison": _compare(visit.samples, heads)})
        if not visit.message.get("layers"):  # Some other site lacks them, so the coordinator runs a plain `Whitening`.
            return super().site_step(replace(visit, samples=_first_columns(visit.samples, self._pooled_width)))
        reply = super().site_step(visit).reply
        second = reply["moments"]["second"]  # It is symmetric, and the largest thing that a site ever sends.
        return Outcome(reply | {"moments": reply["moments"] | {"second": second[_upper(len(second))]}})

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        return super().view(_first_columns(samples, len(handout["inputs"]["input.shift"])), handout, key)


def _first_columns(samples: Samples, width: int) -> Samples:
    return samples.with_inputs(lambda x: x[:, :width])


def _leading(record: Record, count: int) -> Record:
    """Cut a record of `Whitening` down to its strongest directions, which come last. The mean of ‖z‖² stays 1."""
    mean_squares = record["mean_squares"][-count - 1 :]
    gain = mean_squares[:-1].sum().rsqrt()
    gains = torch.cat([gain.expand(len(mean_squares) - 1), torch.ones(1)])  # The last feature is the constant.
    return record | {
        "transform": record["transform"] | {"matrix": record["transform"]["matrix"][:, -count:] * gain},
        "mean_squares": mean_squares * gains.square(),
        "class_sums": record["class_sums"][..., -count - 1 :] * gains,
    }


def _compare(samples: Samples, heads: Record) -> Record:
    """Count how many more labels the layers predict than the pooled output does, each row by its own fold's head.

    `squares` estimates the variance of that count if neither is better, as in McNemar's test. It is summed over
    groups, since the rows of one patient or the copies of one image are not independent.
    """
    rows, folds, hits = torch.arange(len(samples)), folds_of(samples), {}
    for name, head in heads.items():
        weight = head["weight"]
        logits = (samples.x[:, : weight.shape[-1]] @ weight.flatten(0, 1).T).unflatten(1, weight.shape[:2]) + head[
            "bias"
        ]
        hits[name] = (logits[rows, folds].argmax(1) == samples.y).long()
    groups = samples.groups.unique(return_inverse=True)[1]
    gains = torch.zeros(len(samples)).long().index_add_(0, groups, hits["layers"] - hits["pooled"])
    return {"gain": gains.sum(), "squares": gains.square().sum()}


def _upper(width: int) -> torch.Tensor:
    return torch.ones(width, width, dtype=torch.bool).triu()
