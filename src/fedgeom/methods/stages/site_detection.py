"""What FedNoRo and FedELC share: a warm-up, a search for the noisy sites, and an average that weighs them less."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.core.stage import Findings, Outcome, State, Upload, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.methods.stages.scoring import Scoring
from fedgeom.models.network import class_shares
from fedgeom.stats import moments
from fedgeom.train.learner import Local
from fedgeom.train.losses import at_label, cross_entropy, masked_mean
from fedgeom.train.vectors import minus, plus, zeros_like
from fedgeom.utils.lazy import np, torch

_MIXTURE_FITS = 9


class AdjustedRounds(Rounds):
    """Rounds with logit adjustment: the log of the site's label shares is added to the logits in the loss."""

    def model(self, state: State) -> Tensors:
        """Return the model with equal class shares, because the adjustment has removed the prior from its logits."""
        return super().model(state) | class_shares(torch.ones(len(self.task.classes)))

    def begin(self, visit: Visit) -> Local:
        shares = visit.samples.y.bincount(minlength=len(self.task.classes)) / len(visit.samples)
        return replace(super().begin(visit), carry={"shares": shares})

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        adjusted = adjusted_log_probabilities(self.task.network.logits(weights, batch["x"]), carry["shares"])
        return masked_mean(-at_label(adjusted, batch["y"]), batch["mask"]), carry


def adjusted_log_probabilities(logits: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    """Return the log-softmax of the logits plus the log of the label shares, shaped (row, class).

    A label that the site lacks gets 0 in place of −∞, as in the official code, and so it gets no gradient.
    """
    return torch.where(shares > 0, (logits + shares.log().clamp(min=-1e9)).log_softmax(-1), 0)


class SiteDetection(Scoring):
    """Asks each site for its mean loss on each label, and records as `noisy` the sites whose losses are high."""

    name = "detection"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.uploads = {"losses": Upload("each", "mean loss on each label, once. It shows which labels the site has")}

    def site_step(self, visit: Visit) -> Outcome:
        logits, y = self.scores(visit), visit.samples.y
        totals = moments.class_sums(cross_entropy(logits, y)[:, None], y, len(self.task.classes))
        return Outcome({"losses": {"means": moments.class_means(**totals)[:, 0], "held": totals["counts"] > 0}})

    def apply(self, state: State, number: int, replies: Record) -> Record:
        table = map_leaves(lambda *by_site: torch.stack(by_site), *replies["losses"].values())
        flags = high_rows(normalised_losses(**table).numpy())
        return {"noisy": [site for site, flag in zip(replies["losses"], flags, strict=True) if flag]}

    def findings(self, state: State) -> Findings:
        noisy = state[self.name]["noisy"]
        warnings = ["No site stood out as noisy, so all were treated as clean."] * (not noisy)
        return Findings({"noisy_sites": noisy}, warnings, judges_sites=True)


def normalised_losses(means: torch.Tensor, held: torch.Tensor) -> torch.Tensor:
    """Rescale each column of the (site, label) losses to run from 0 to 1. A site that lacks the label gets 0."""
    low, high = torch.where(held, means, torch.inf).amin(0), torch.where(held, means, -torch.inf).amax(0)
    return torch.where(held & (high > low), (means - low) / (high - low), 0)


def high_rows(table: np.ndarray) -> tuple[bool, ...]:
    """Return whether each row is in the higher of two Gaussians, by the split that most random starts agree on."""
    from sklearn.mixture import GaussianMixture

    def split(start: int) -> tuple[bool, ...]:
        mixture = GaussianMixture(2, random_state=start).fit(table)
        return tuple((mixture.predict(table) == mixture.means_.sum(1).argmax()).tolist())

    if len(np.unique(table, axis=0)) < 2:
        return (False,) * len(table)
    return Counter(map(split, range(_MIXTURE_FITS))).most_common(1)[0][0]


class DistanceAwareRounds(AdjustedRounds):
    """Rounds in which a noisy site counts for less, the further its model is from the nearest clean site's."""

    name = "robust"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.uploads = {"weights": Upload("each", "trained weights"), "share": Upload("each", "the site's size")}

    def private(self, state: State, cohort: Sequence[str]) -> Mapping[str, Record]:
        return {site: {"noisy": site in state[SiteDetection.name]["noisy"]} for site in cohort}

    def apply(self, state: State, number: int, replies: Record) -> Record:
        models, noisy = replies["weights"], state[SiteDetection.name]["noisy"]
        clean = [model for site, model in models.items() if site not in noisy]
        gaps = np.array([min((distance(model, other) for other in clean), default=0) for model in models.values()])
        shares = np.array([*replies["share"].values()]) * np.exp(-gaps / (gaps.max() or 1))
        mean = zeros_like(state[self.name]["weights"])
        for model, share in zip(models.values(), shares / shares.sum(), strict=True):
            mean = plus(mean, model, times=float(share))
        return {"weights": mean}


def distance(first: Tensors, second: Tensors) -> float:
    """Return the sum over the tensors, running statistics included, of the Euclidean distance between two models."""
    return sum(float(gap.norm()) for gap in minus(first, second).values())
