"""FedCorr (Xu et al., "FedCorr: Multi-Stage Federated Learning for Label Noise Correction", CVPR 2022).

The model first visits the sites one at a time. Sites whose predictions have a high local intrinsic dimension (LID) are
taken to be noisy, and relabel some of their rows. Training goes on among the clean sites alone, and after one more
relabelling among all.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Exchange, Findings, Outcome, Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.edited_labels import EditedRounds, Relabelling, in_high_component, kept_labels, largest
from fedgeom.train.batches import opens_epoch
from fedgeom.train.learner import Local
from fedgeom.train.losses import cross_entropy
from fedgeom.train.vectors import minus, squared_length
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Count, NonNegative, Share

_NEIGHBOURS = 20


class FedCorr(Method):
    """The settings of FedCorr, and its stages."""

    name = "fedcorr"
    summary = "Finds the noisy sites and relabels their rows, then trains on the clean sites, and finally on all."
    paper = "Xu et al., CVPR 2022"
    basis = "official code"
    needs = "some sites that are clean"

    sweeps: Count = Field(
        5,
        description="The number of first-stage iterations, in each of which every site trains once, in turn. Each "
        "counts as one round, and together they count for at most a quarter of the rounds.",
    )
    clean_rounds: Share = Field(0.5, description="The fraction of the rounds in which only the clean sites train.")
    mixup: NonNegative = Field(1.0, description="The α of Mixup during the sweeps.")
    mixup_throughout: bool = Field(False, description="Keep Mixup in the later stages, as the official code does.")
    beta: NonNegative = Field(
        5.0, description="The weight of a site's proximal term is this times the site's estimated noise rate."
    )
    squared: bool = Field(
        False, description="Square the distance in the proximal term. The paper does, and the official code does not."
    )
    double_softmax: bool = Field(
        True, description="Apply softmax twice in the loss by which rows are ranked, as the official code does."
    )
    relabelled: Share = Field(0.5, description="The fraction of a site's noisy rows that a sweep may relabel.")
    confidence: Share = Field(0.5, description="A row is relabelled only if the predicted probability is above this.")
    clean_bound: Share = Field(0.1, description="A site counts as clean if its estimated noise rate is at most this.")

    def stages(self, task: Task) -> list[Stage]:
        # The sweeps do not shrink with the rounds as other stages do: a single one finds the wrong sites.
        count, middle, rest = task.divide_rounds(min(self.sweeps / task.rounds, 0.25), self.clean_rounds)
        mixup = self.mixup * self.mixup_throughout
        clean = CleanRounds(task, mixup, self.clean_bound).lasting(middle)
        clean.rounds_before += count
        everyone = EditedRounds(task, mixup).lasting(rest, after=clean, name="everyone")
        return [Sweeps(task, self, count), clean, Relabelling(task, "relabelling", self.relabel), everyone]

    def relabel(self, visit: Visit, log_p: torch.Tensor) -> Tensors:
        """At a site that was flagged as noisy, replace each label by a confident prediction."""
        sure = (log_p.exp().amax(1) > self.confidence) & visit.memory[Sweeps.name]["flagged"]
        return {"y": torch.where(sure, log_p.argmax(1), kept_labels(visit)["y"])}


class Sweeps(EditedRounds):
    """The first stage. A sweep is an exchange with each site in turn, and then one in which flagged sites relabel."""

    name = "sweeps"
    tolerates_absence = False

    def __init__(self, task: Task, settings: FedCorr, count: int) -> None:
        super().__init__(task, settings.mixup)
        self.settings, self.length = settings, count * (len(task.sites) + 1)
        self.uploads = {
            **self.uploads,
            "dimension": Upload("each", "mean local dimension of its predictions"),
            "noise": Upload("each", "its estimated share of wrong labels"),
        }

    def start(self, state: State, key: Key) -> Record:
        zeros = dict.fromkeys(self.task.sites, 0.0)
        server = {"dimension": zeros, "noise": zeros, "seed": int(key.child("order").rng().integers(2**62))}
        return super().start(state, key) | {"server": server}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        sites, server = self.task.sites, state[self.name]["server"]
        sweep, place = divmod(number, len(sites) + 1)
        if number == self.length:
            return None
        message = {"weights": state[self.name]["weights"]}
        if place < len(sites):
            return Exchange([sites[Key(server["seed"], sweep).rng().permutation(len(sites))[place]]], message)
        totals = torch.tensor([server["dimension"][site] for site in sites])
        flags = in_high_component(totals, torch.ones(len(sites), dtype=torch.bool)).tolist()
        private = {site: {"flagged": flag} for site, flag in zip(sites, flags, strict=True)}
        return Exchange(sites, message, private, round=self.rounds_before + sweep + 1)

    def _progress(self, visit: Visit) -> float:
        return visit.number // (len(self.task.sites) + 1) / self.task.rounds

    def apply(self, state: State, number: int, replies: Record) -> Record:
        server = state[self.name]["server"]
        if "noise" in replies:
            return state[self.name] | {"server": server | replies}
        totals = {site: total + replies["dimension"].get(site, 0) for site, total in server["dimension"].items()}
        return super().apply(state, number, replies) | {"server": server | {"dimension": totals}}

    def findings(self, state: State) -> Findings:
        return Findings({"estimated_noise": state[self.name]["server"]["noise"]}, judges_sites=True)

    def stacked_steps(self, visits: Iterable[Visit]) -> Iterator[Outcome]:
        return map(self.site_step, visits)

    def site_step(self, visit: Visit) -> Outcome:
        if "flagged" not in visit.message:
            return super().site_step(visit)
        memory, y = visit.memory[self.name], kept_labels(visit)["y"]
        suspect = in_high_component(memory["losses"], torch.full_like(y, visit.message["flagged"], dtype=torch.bool))
        p = self.task.network.scores(self.received(visit), visit.samples.x).softmax(-1)
        noise = int(suspect.sum()) / len(y)
        highest = largest(memory["losses"], torch.ones_like(suspect), self.settings.relabelled * noise)
        labels = {"y": torch.where(highest & (p.amax(1) > self.settings.confidence), p.argmax(1), y)}
        return Outcome(
            {"noise": noise}, memory | {"labels": labels, "noise": noise, "flagged": visit.message["flagged"]}
        )

    def begin(self, visit: Visit) -> Local:
        start, pull = super().begin(visit), self.settings.beta * self.memory(visit).get("noise", 0.0)
        return replace(start, carry={"anchor": self.parameters(start.weights), "pull": torch.tensor(pull)})

    def batches(self, visit: Visit, start: Local) -> Tensors:
        batches = super().batches(visit, start)
        return batches | {"pulled": ~opens_epoch(batches, self.task.train)}

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        square = squared_length(minus(carry["anchor"], weights))
        gap = square if self.settings.squared else square.clamp(min=1e-30).sqrt()  # At 0, its gradient is 0.
        return super().loss(weights, carry, batch)[0] + batch["pulled"][0] * carry["pull"] * gap, carry

    def end(self, visit: Visit, trained: Local) -> Outcome:
        logits = self.task.network.scores(trained.weights, visit.samples.x)
        losses = cross_entropy(logits.softmax(-1) if self.settings.double_softmax else logits, trained.rows["y"])
        reply, memory = super().end(visit, trained)
        dimension = float(local_dimensions(logits.softmax(-1)).mean())
        return Outcome(reply | {"dimension": dimension}, self.memory(visit) | (memory or {}) | {"losses": losses})


class CleanRounds(EditedRounds):
    """Rounds among the sites whose estimated noise is within the bound, or else at the least noisy site."""

    def __init__(self, task: Task, mixup: float, bound: float) -> None:
        super().__init__(task, mixup)
        self._bound = bound

    def candidates(self, state: State) -> Sequence[str]:
        noise = state[Sweeps.name]["server"]["noise"]
        return [site for site in noise if noise[site] <= self._bound] or [min(noise, key=noise.get)]


def local_dimensions(points: torch.Tensor, neighbours: int = _NEIGHBOURS) -> torch.Tensor:
    """Estimate each point's local intrinsic dimension, from how fast its neighbours multiply with distance."""
    if len(points) < 3:
        return torch.zeros(len(points))
    count, points = min(neighbours, len(points) - 1), points.double()
    blocks = (torch.cdist(block, points, compute_mode="donot_use_mm_for_euclid_dist") for block in points.split(1024))
    radii = torch.cat([part.topk(count + 1, largest=False).values[:, 1:] for part in blocks]).clamp(min=1e-12)
    logs = (radii / radii[:, -1:]).log().sum(1)
    return torch.where(logs < 0, -count / logs, 0)
