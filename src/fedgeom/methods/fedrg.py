"""FedRG, Stage II: geometry picks out suspect labels, and a matrix at each site absorbs their errors.

From pixels it follows Stage I. On frozen embeddings there is none, as the encoder never saw these labels.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit, suggest
from fedgeom.core.stage import Findings, Judge, Outcome, Stage, State, Suspicion, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.baselines.sce import SCE, SCERounds
from fedgeom.methods.stages.scaling import Scaling
from fedgeom.models.heads import Linear
from fedgeom.stats import vmf
from fedgeom.stats.gmm import low_posterior
from fedgeom.train import views
from fedgeom.train.batches import shuffled_places
from fedgeom.train.learner import Local
from fedgeom.train.losses import batch_means, cross_entropy, forward_corrected
from fedgeom.train.vectors import plus, scaled
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Count, NonNegative, Positive, Share

_POOLED_DECAY = 0.9
"""What a round's pooled statistics are still worth one round later."""
_POOLED_KAPPA = 500.0
"""κ at the start of the pooled mixture. With soft assignments, every cluster would move to the first cohort's mean."""


class FedRG(SCE):
    """The settings of FedRG. The defaults are the paper's for CIFAR-10."""

    name = "fedrg"
    summary = "Finds suspect labels by the features' geometry, and learns each site's confusions."
    paper = "Wen et al., CVPR 2026"
    basis = "official code"
    pretrain = 0.3

    clusters: Count = Field(
        10, description="The number of clusters in a site's mixture (G). The paper uses 50 for CIFAR-100."
    )
    concentration: Positive = Field(5.0, description="The initial concentration of each cluster (κ).")
    threshold: Share = Field(
        0.5, description="A label counts as clean if its posterior of being clean is at least this (τ)."
    )
    sce_weight: NonNegative = Field(
        0.4, description="The weight of the symmetric cross-entropy, which is applied to all rows."
    )
    noise_weight: NonNegative = Field(
        1.0,
        description="The weight of the loss through the transition matrix T, which is applied to rows judged noisy.",
    )
    schedule: Literal["batch", "visit"] = Field(
        "batch",
        description="When labels are judged and the mixture is updated: at each `batch`, as in the official code, "
        "or once in each round (`visit`), as in the paper's algorithm.",
    )
    detector: Literal["site", "pooled"] = Field(
        "site",
        description="With `site`, each site judges its labels by its own mixture and class-to-cluster counts, as "
        "published. With `pooled`, those are summed over all sites, and labels are judged once in "
        "each round.",
    )
    shared_transition: bool = Field(
        False, description="Average the transition matrix T over the sites, as in the paper's ablation."
    )
    mask: Literal["geometry", "random"] = Field(
        "geometry",
        description="How noisy rows are selected. `geometry` is the method. `random` is a control that selects "
        "the same number of rows at random.",
    )

    def passes(self, task: Task) -> float:
        return super().passes(task) * (1.5 if task.from_pixels else 4)

    def stages(self, task: Task) -> list[Stage]:
        if self.detector == "pooled":
            return [PooledGeometryRounds(task, self.model_copy(update={"schedule": "visit"}))]
        return [GeometryRounds(task, self)]


class GeometryRounds(SCERounds, Judge):
    """Stage II. Each site keeps a vMF mixture that flags noisy rows, and a transition matrix T for their loss.

    During a visit the mixture is the carry, and T is trained as one more weight. Each row's latest scores are kept in
    the rewritten columns, only so that a simulation can evaluate the detector.
    """

    settings: FedRG
    keeps_on_device = True
    undecayed = frozenset({"transition"})
    rewritten = ("disagreement", "p_clean", "loss")

    def __init__(self, task: Task, settings: FedRG) -> None:
        super().__init__(task, settings)
        if settings.schedule == "batch":
            self.views = {"x": views.weak, "strong": views.strong}
        if settings.shared_transition:
            self.uploads = {**self.uploads, "transition": Upload("sum", "T, times the site's share")}

    def start(self, state: State, key: Key) -> Record:
        shared = {"transition": self._identity()} if self.settings.shared_transition else {}
        return super().start(state, key) | shared

    def findings(self, state: State) -> Findings:
        caution = (
            "In our measurements FedRG's flags are little better than chance. Audit with fedjoint, or set "
            "method.fedrg.detector to pooled."
        )
        return Findings(warnings=[caution])

    def begin(self, visit: Visit) -> Local:
        start, mixture = super().begin(visit), self._mixture(visit)
        source = visit.message if self.settings.shared_transition else self.memory(visit)
        weights = start.weights | {"transition": source.get("transition", self._identity())}
        unseen = {name: torch.full((len(visit.samples),), float(name == "p_clean")) for name in self.rewritten}
        rows = start.rows | unseen | {"certain": visit.samples.certain}
        if self.settings.schedule == "visit":
            verdict, mixture = self.examine(mixture, self._directions(visit, start.weights))
            return Local(weights, rows | verdict, mixture)
        if self.task.from_pixels or (visit.samples.second_view is None and not self._centre(visit).any()):
            return Local(weights, rows, mixture)  # `loss` finds each batch's directions.
        return Local(weights, rows | self._directions(visit, weights), mixture)

    def batches(self, visit: Visit, start: Local) -> Tensors:
        batches = super().batches(visit, start)
        if self.settings.mask == "random":
            batches["lots"] = visit.key.child("lots").uniform(1, *batches["numbers"].shape)
        return batches

    def for_stack(self, slot: Callable[..., Any]) -> Callable[..., Any]:
        """With a linear head these slots take a stack as it is, which saves `torch.vmap`. A subclass's may not."""
        is_ours = type(self) in (GeometryRounds, PooledGeometryRounds)
        return slot if is_ours and type(self.task.network) is Linear else super().for_stack(slot)

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        """Return SCE over all rows plus the loss through T over the noisy ones, and the updated mixture."""
        network, y, mask = self.task.network, batch["y"], batch["mask"]
        features = network.features(weights, batch["x"])
        if "strong" in batch:
            with torch.no_grad():
                batch = batch | {
                    "z": vmf.unit(features),
                    "second_z": vmf.unit(network.features(weights, batch["strong"])),
                }
        if self.settings.schedule == "batch":
            verdict, carry = self.examine(carry, batch if "z" in batch else batch | {"z": vmf.unit(batch["x"])})
        else:
            verdict = {name: batch[name] for name in ("disagreement", "p_clean")}
        noisy = (verdict["p_clean"] < self.settings.threshold) * mask
        if "lots" in batch:
            noisy = noisy.gather(-1, shuffled_places(batch["lots"], mask))

        logits = network.classify(weights, features)
        robust = batch_means(self.row_losses(logits, y), mask)
        absorbed = batch_means(forward_corrected(logits, y, weights["transition"]), noisy)
        loss = self.settings.sce_weight * robust + self.settings.noise_weight * absorbed
        return loss, carry | verdict | {"loss": cross_entropy(logits.detach(), y)}

    def examine(self, mixture: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        """Return each row's 1 − P and its posterior of being clean, and the mixture updated from these rows."""
        verdict, gamma, clean, median = self._judge(mixture, rows)
        return verdict, vmf.updated(mixture, rows["z"], gamma, rows["y"], clean) | {"median": median}

    def _judge(self, mixture: Tensors, rows: Tensors) -> tuple[Tensors, torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the rows' verdict, their responsibilities, a mask of the clean ones, and the running median."""
        z, y = rows["z"], rows["y"]
        mask = rows["mask"] if "mask" in rows else z.new_ones(len(z))
        r, median = torch.ones_like(mask), mixture["median"]
        if "second_z" in rows:
            r, median = vmf.reliability(z, rows["second_z"], mask, median)
        gamma = vmf.responsibilities(mixture, z, r) * mask[..., None]
        disagreement = 1 - vmf.label_agreement(mixture, gamma, y)
        p_clean = low_posterior(disagreement, mask)
        if "certain" in rows:
            p_clean = p_clean.masked_fill(rows["certain"], 1)
        clean = (p_clean >= self.settings.threshold) * mask
        return {"disagreement": disagreement, "p_clean": p_clean}, gamma, clean, median

    def project(self, weights: Tensors) -> Tensors:
        """Keep T positive, with rows that sum to 1."""
        transition = weights["transition"].clamp(min=1e-6)
        return weights | {"transition": transition / transition.sum(-1, keepdim=True)}

    def end(self, visit: Visit, trained: Local) -> Outcome:
        """Move T from the weights to the carry, so that it is kept and not averaged."""
        weights = dict(trained.weights)
        carry = {"mixture": trained.carry, "transition": weights.pop("transition")}
        return super().end(visit, Local(weights, trained.rows, carry))

    def report(self, visit: Visit, trained: Local) -> Record:
        return {"transition": trained.carry["transition"]} if self.settings.shared_transition else {}

    def keep(self, visit: Visit, trained: Local) -> Record:
        return trained.carry | {"seen": {name: trained.rows[name][: visit.samples.real] for name in self.rewritten}}

    def suspicions(self, memory: Mapping[str, Record]) -> Mapping[str, Suspicion]:
        """Return the geometry's scores as they were in training, and the same network's losses on the same rows."""
        if self.name not in memory:
            return {}
        seen = memory[self.name]["seen"]
        return {
            "geometry": Suspicion(seen["disagreement"], seen["p_clean"] < self.settings.threshold),
            "small_loss": Suspicion(seen["loss"], low_posterior(seen["loss"], torch.ones_like(seen["loss"])) < 0.5),
        }

    def audit(self, visit: Visit) -> Audit:
        """Judge all the site's rows at once, with the final model and the site's mixture."""
        network, model, y = self.task.network, visit.message["model"], visit.samples.y
        verdict = {"p_clean": torch.ones(len(y))}  # A site that was never chosen has no geometry to judge by.
        if self.memory(visit) or "mixture" in visit.message:
            verdict = self._judge(self._mixture(visit), self._directions(visit, model))[0]
        flagged = verdict["p_clean"] < self.settings.threshold
        logits = network.scores(model, visit.samples.x)
        return Audit(self.suspicion(verdict), flagged, suggest(logits, y, flagged), calibrated=False)

    def suspicion(self, verdict: Tensors) -> torch.Tensor:
        """Return the score by which the audit ranks rows, which is the posterior of being noisy."""
        return 1 - verdict["p_clean"]

    def clusters(self, visit: Visit, model: Tensors) -> Tensors:
        """Return, for figures, the rows' directions `z`, the likeliest `cluster` of each, and the `affinity`."""
        z, mixture = self._directions(visit, model)["z"][: visit.samples.real], self._mixture(visit)
        gamma = vmf.responsibilities(mixture, z, torch.ones(len(z)))
        shares = mixture["affinity"] / mixture["affinity"].sum(1, keepdim=True)
        return {"z": z, "cluster": gamma[:, 1:].argmax(1), "affinity": shares}

    def _directions(self, visit: Visit, weights: Tensors) -> Tensors:
        """Return all the site's labels and its unit-length features, of two views where there are two."""
        samples, network = visit.samples, self.task.network
        if self.task.from_pixels:
            rng, blocks = visit.key.child("strong").rng(), samples.x.split(1024)
            strong = [network.scan(weights, views.strong(block, self.task.pixels, rng)) for block in blocks]
            both = {"z": network.scan(weights, samples.x), "second_z": torch.cat(strong)}
        else:
            given = {"z": samples.x, "second_z": samples.second_view}
            centre = self._centre(visit)
            both = {name: x - centre if centre.any() else x for name, x in given.items() if x is not None}
        return {"y": samples.y, "certain": samples.certain} | {
            name: vmf.unit(features) for name, features in both.items()
        }

    def _centre(self, visit: Visit) -> torch.Tensor:
        """Return the pooled mean of the scaled embeddings, which the usual scalings have made zero."""
        return visit.handouts[Scaling.name]["centre"]

    def _mixture(self, visit: Visit) -> Tensors:
        if "mixture" in visit.message:
            return visit.message["mixture"]
        return self.memory(visit).get("mixture") or self._initial_mixture(visit.key)

    def _initial_mixture(self, key: Key) -> Tensors:
        width = self.task.network.width if self.task.from_pixels else self.task.shape[0]
        directions = key.child("directions").normal(self.settings.clusters, width)
        return vmf.initial_mixture(directions, len(self.task.classes), self.settings.concentration)

    def _identity(self) -> torch.Tensor:
        return torch.eye(len(self.task.classes))


class PooledGeometryRounds(GeometryRounds):
    """Stage II with one mixture for all sites. A site with few classes would spread its own over just those."""

    keeps_on_device = True

    def __init__(self, task: Task, settings: FedRG) -> None:
        super().__init__(task, settings)
        self.uploads = {**self.uploads, "geometry": Upload("sum", "each cluster's rows: their sum, and their labels")}

    def start(self, state: State, key: Key) -> Record:
        mixture = self._initial_mixture(key) | {"concentrations": torch.full((self.settings.clusters,), _POOLED_KAPPA)}
        return super().start(state, key) | {"mixture": mixture, "server": {}}

    def update(self, record: Record, number: int, means: Record) -> Record:
        """Refit the mixture to the pooled statistics. Decayed sums from earlier rounds stand in for absent sites."""
        sums = scaled(means["geometry"], means["share"])
        sums = plus(sums, record["server"], times=_POOLED_DECAY)
        mixture = record["mixture"] | vmf.fitted(sums) | {"affinity": vmf.relative_frequency(sums["homes"])}
        return super().update(record, number, means) | {"mixture": mixture, "server": sums}

    def brief(self, state: State) -> Record:
        return {"mixture": state[self.name]["mixture"]}

    def findings(self, state: State) -> Findings:
        return Findings()

    def examine(self, mixture: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        """Return the verdict, and statistics of every row. Counting only clean ones would lock in early mistakes."""
        verdict, gamma, clean, _ = self._judge(mixture, rows)
        every = torch.ones_like(clean)
        return verdict, mixture | vmf.statistics(rows["z"], gamma, rows["y"], every, len(self.task.classes))

    def suspicion(self, verdict: Tensors) -> torch.Tensor:
        """Rank flagged rows first, and then by 1 − P, which unlike a posterior means the same at every site."""
        return ((verdict["p_clean"] < self.settings.threshold) + verdict["disagreement"]) / 2

    def report(self, visit: Visit, trained: Local) -> Record:
        sums = {name: trained.carry["mixture"][name] for name in ("mass", "sums", "homes")}
        return super().report(visit, trained) | {"geometry": scaled(sums, 1 / self.share(visit, trained))}
