"""FedRG's geometry: a von Mises-Fisher mixture with a background, and the clusters in which each label is found.

The mixture is a record of `directions` (μ), `concentrations` (κ), `weights` (π), `background` (π₀), `affinity` (β,
shaped (labels, clusters)) and `median`, the running median of the views' concentration. Throughout, `z` holds features
of unit length shaped (rows, width), and `gamma` holds responsibilities shaped (rows, 1 + clusters). The
functions also take a stack of sites, for which every tensor has one more axis in front.
"""

from __future__ import annotations

from fedgeom.utils.lazy import torch

_MOMENTUM = 0.1
_TEMPERATURE = 2
_WEIGHT_PRIOR = 5
_AFFINITY_PRIOR = 0.5
_LEAST_LENGTH = 1e-12


def unit(x: torch.Tensor) -> torch.Tensor:
    """Return the vectors along the last axis, scaled to length 1."""
    return torch.nn.functional.normalize(x, dim=-1, eps=_LEAST_LENGTH)


def initial_mixture(directions: torch.Tensor, classes: int, concentration: float) -> dict[str, torch.Tensor]:
    """Return a mixture of equal clusters along these directions, shaped (clusters, width), with a uniform β."""
    clusters = len(directions)
    return {
        "directions": unit(directions),
        "concentrations": torch.full((clusters,), float(concentration)),
        "weights": torch.full((clusters,), 1 / clusters),
        "background": torch.tensor([0.05]),
        "affinity": torch.full((classes, clusters), 1 / clusters),
        "median": torch.zeros(1),
    }


def concentration_of(resultant: torch.Tensor, width: int) -> torch.Tensor:
    """Return Banerjee's approximation of κ, given the length of a mean of unit vectors and their width."""
    r = resultant.clamp(1e-6, 1 - 1e-6)
    return r * (width - r.square()) / (1 - r.square())


def reliability(
    z: torch.Tensor, second: torch.Tensor, mask: torch.Tensor, median: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return how well each row's two views agree, relative to the running median, and the updated median.

    The agreement is the concentration of `z` and `second`, divided by the median and clipped to between 0.2 and 2. A
    median of 0 means that no batch has been seen yet.
    """
    agreement = concentration_of(((z + second) / 2).norm(dim=-1), z.shape[-1])
    middle = (mask.sum(-1, keepdim=True).long() - 1) // 2
    latest = torch.where(mask > 0, agreement, torch.inf).sort(-1).values.gather(-1, middle)
    median = torch.where(median > 0, median.lerp(latest, _MOMENTUM), latest)
    return (agreement / median).clamp(0.2, 2), median


def responsibilities(mixture: dict[str, torch.Tensor], z: torch.Tensor, r: torch.Tensor) -> torch.Tensor:
    """Return γ, each row's soft assignment to the background and then to each cluster.

    `r` is each row's reliability, which scales κ. As in the official code, the vMF normalising constant is left out.
    """
    cosines = mixture["directions"] @ z.mT  # Component by component, on which a softmax is much the quicker.
    clusters = r[..., None, :] * mixture["concentrations"][..., None] * cosines + mixture["weights"].log()[..., None]
    scores = torch.cat([mixture["background"].log().expand_as(r)[..., None, :], clusters], -2)
    return (scores / _TEMPERATURE).softmax(-2).mT


def label_agreement(mixture: dict[str, torch.Tensor], gamma: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Return P = Σ β[y, g] γ[g] for each row: how much of it lies in the clusters where its label is common."""
    return (mixture["affinity"] @ gamma[..., 1:].mT).gather(-2, y[..., None, :]).squeeze(-2)


def statistics(
    z: torch.Tensor, gamma: torch.Tensor, y: torch.Tensor, clean: torch.Tensor, classes: int
) -> dict[str, torch.Tensor]:
    """Return the sufficient statistics of these rows. Rows of `gamma` that are padding must be zero.

    They are each component's `mass`, each cluster's weighted `sums` of z, and `homes`, the soft counts of the `clean`
    rows shaped (labels, clusters). Sites transmit them under these names.
    """
    clean_labels = (y[..., None, :] == torch.arange(classes, device=y.device)[:, None]) * clean[..., None, :]
    in_clusters = gamma[..., 1:]
    return {"mass": gamma.sum(-2), "sums": in_clusters.mT @ z, "homes": clean_labels @ in_clusters}


def fitted(sums: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return the mixture that best fits these `statistics`, with pseudo-counts on its weights and on β."""
    (clusters, width), mass = sums["sums"].shape[-2:], sums["mass"][..., 1:]
    lengths, counts = torch.linalg.vector_norm(sums["sums"], dim=-1), sums["homes"] + _AFFINITY_PRIOR
    total, background_prior = sums["mass"].sum(-1, keepdim=True), 0.1 * _WEIGHT_PRIOR
    return {
        "directions": sums["sums"] / lengths.clamp(min=_LEAST_LENGTH)[..., None],
        "concentrations": concentration_of(lengths / (mass + 1e-8), width).clamp(0.5, 100),
        "weights": (mass + _WEIGHT_PRIOR / clusters) / (mass.sum(-1, keepdim=True) + _WEIGHT_PRIOR),
        "background": (sums["mass"][..., :1] + background_prior) / (total + background_prior),
        "affinity": counts / counts.sum(-1, keepdim=True),
    }


def relative_frequency(counts: torch.Tensor) -> torch.Tensor:
    """Return each label's count in each cluster over the largest there. Unlike β, it ignores the cluster's size."""
    return (counts + _AFFINITY_PRIOR) / (counts + _AFFINITY_PRIOR).amax(0)


def updated(
    mixture: dict[str, torch.Tensor],
    z: torch.Tensor,
    gamma: torch.Tensor,
    y: torch.Tensor,
    clean: torch.Tensor,
) -> dict[str, torch.Tensor]:
    """Return the mixture moved a tenth of the way to the one that fits these rows. β needs a clean row to move."""
    targets = fitted(statistics(z, gamma, y, clean, mixture["affinity"].shape[-2]))
    moved = mixture | {name: mixture[name].lerp(target, _MOMENTUM) for name, target in targets.items()}
    return moved | {
        "directions": unit(moved["directions"]),
        "background": moved["background"].clamp(0.001, 0.2),
        "affinity": torch.where(clean.sum(-1)[..., None, None] > 0, moved["affinity"], mixture["affinity"]),
    }
