"""Adapting a shared linear classifier to one site, from that site's rows alone. `pipeline/gains.py` calls it.

The adapted logits are a weighted sum of the shared logits, those of the site's fit alone, its log class ratios, and
ridge regressions of its posteriors at three penalties. Each term is fitted once without each fold. The weights then
maximise the likelihood of the site's labels, out of fold and allowing for wrong ones. This is Wolpert's stacking.

A layer is shaped (class, feature + 1), with the bias last. A set of layers has one for each fold, fitted without it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fedgeom.utils.lazy import np, torch

_PENALTIES = (0.03, 0.3, 3.0)
"""The ridge penalties, in units of the sum of the features' variances."""
_MOST_STACKED_ROWS = 3000
"""So few weights need no more rows than this."""
_LEAST_NOISE_SHARE = 0.01
_LONGEST_ROW = 10
"""A row is shortened to so many times the median length, so that one corrupt value cannot decide the regressions."""


class Adapted(NamedTuple):
    """A model adapted to a site."""

    layers: torch.Tensor
    """Its set of layers, whose mean is the model."""
    noise_share: float
    """The share of the label noise found with the shared model that is left with this one, from 0 to 1.

    At a site that the shared model fits badly, some of its mistakes are taken for wrong labels.
    """


def adapt(
    x: torch.Tensor,
    y: torch.Tensor,
    folds: torch.Tensor,
    models: Sequence[torch.Tensor],
    class_shares: torch.Tensor,
    emission: torch.Tensor,
) -> Adapted:
    """Adapt the shared model in two passes: on the given labels, and then on the posteriors that follow from that.

    Args:
        x: The site's features, shaped (row, feature).
        y: Its labels.
        folds: Each row's fold.
        models: The shared model's set of layers, and then any others that may be added to it.
        class_shares: Each class's share of all sites' rows, which the shared logits include as their prior.
        emission: The probability of each row's label given each true class, shaped (row, class).
    """
    lengths = x.norm(dim=1, keepdim=True)
    x = x * (_LONGEST_ROW * lengths.median() / lengths).nan_to_num(1).clamp(max=1)
    labels, training = torch.eye(len(class_shares))[y], folds != torch.arange(len(models[0]))[:, None]
    ridge = _Ridge(x, training)

    def fitted_to(targets: list[torch.Tensor], penalties: Sequence[float]) -> Adapted:
        terms = [*models, _log_class_ratios(targets, class_shares, x.shape[1]), *ridge.layers(targets, penalties)]
        return _stacked(torch.stack(terms), x, folds, labels, emission)

    first = fitted_to([labels[rows] for rows in training], _PENALTIES[1:2])
    log_emission = labels.lerp(emission, first.noise_share).log()
    # Each fold's posteriors come from its own layer, or the labels that it is blind to would leak in.
    pairs = zip(first.layers, training, strict=True)
    return fitted_to([(_logits(x, layer) + log_emission)[rows].softmax(1) for layer, rows in pairs], _PENALTIES)


def out_of_fold(x: torch.Tensor, folds: torch.Tensor, layers: torch.Tensor) -> torch.Tensor:
    """Return each row's logits, shaped (row, class), from the one of a set of `layers` that never saw the row."""
    logits = x.new_empty(len(x), layers.shape[1])
    for fold, layer in enumerate(layers):
        logits[folds == fold] = _logits(x[folds == fold], layer)
    return logits


def _logits(x: torch.Tensor, layer: torch.Tensor) -> torch.Tensor:
    """Return the logits of one layer, shaped (row, class)."""
    return torch.addmm(layer[:, -1], x, layer[:, :-1].T)


def _log_class_ratios(targets: list[torch.Tensor], class_shares: torch.Tensor, width: int) -> torch.Tensor:
    """Return layers whose biases move the prior from all sites' class shares to the site's, given each fold's targets.

    The site's counts get one pseudo-count for each class on average, in the shares of all sites.
    """
    expected = len(class_shares) * class_shares
    ratios = torch.stack([(posteriors.sum(0) + expected) / expected for posteriors in targets])
    return torch.nn.functional.pad(ratios.log()[..., None], (width, 0))


class _Ridge:
    """Ridge regressions on the features `x`. `training` marks the rows outside each fold, shaped (fold, row)."""

    def __init__(self, x: torch.Tensor, training: torch.Tensor) -> None:
        self._mean, self._training = x.mean(0), training
        # With more features than rows, the solution lies in the span of the rows, where the systems are smaller.
        self._basis = torch.linalg.qr((x - self._mean).T).Q if x.shape[1] > len(x) else None
        self._x = x - self._mean if self._basis is None else (x - self._mean) @ self._basis
        self._held_out = torch.stack([part.T @ part for part in (self._x[~rows] for rows in training)])

    def layers(self, targets: list[torch.Tensor], penalties: Sequence[float]) -> torch.Tensor:
        """Return a set of layers for each penalty, given the `targets` of each fold's training rows."""
        gram, by_fold = self._held_out.double().sum(0), []
        ridges = torch.tensor(penalties)[:, None, None] * (gram.trace() / len(self._x) + 1e-12) * torch.eye(len(gram))
        for rows, held_out, wanted in zip(self._training, self._held_out, targets, strict=True):
            factors = torch.linalg.cholesky(gram - held_out + ridges)
            by_fold.append(torch.cholesky_solve((self._x[rows].T @ (wanted - wanted.mean(0))).double(), factors).mT)
        weights = torch.stack(by_fold, 1).float()
        weights = weights if self._basis is None else weights @ self._basis.T
        return torch.cat([weights, -weights @ self._mean[:, None]], -1)


def _stacked(
    terms: torch.Tensor, x: torch.Tensor, folds: torch.Tensor, labels: torch.Tensor, emission: torch.Tensor
) -> Adapted:
    """Return the sum of the sets of layers in `terms`, with the weights and noise that best explain the `labels`.

    No weight is under 0. A Gaussian prior holds them to the first term alone with all of the noise, which is what a
    site with few rows then gets. Its deviation is 1 for terms that are scaled to a typical logit of 1, but the
    first term's is as large as that term, since its temperature may not suit the site.
    """
    from scipy.optimize import minimize

    rows = slice(None, None, -(-len(x) // _MOST_STACKED_ROWS))
    logits = torch.stack([out_of_fold(x[rows], folds[rows], layers).T for layers in terms]).double()
    logits -= logits.mean(1, keepdim=True)
    spreads = logits.square().mean((1, 2)).sqrt().clamp(min=1e-3)
    scaled = (logits / spreads[:, None, None]).flatten(1)
    exact, noise = (part[rows].T.double().contiguous() for part in (labels, emission - labels))
    start = torch.cat([torch.eye(len(terms))[0] * spreads, torch.ones(1)])
    precision = start.clamp(min=1) ** -2

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.from_numpy(values)
        p = (parameters[:-1] @ scaled).view_as(exact).softmax(0).clamp_(min=1e-30)
        joint = p * exact.add(noise, alpha=values[-1])
        likelihood = joint.sum(0)
        gradient = [scaled @ (p - joint / likelihood).flatten(), -((p * noise).sum(0) @ likelihood.reciprocal())[None]]
        loss = precision @ (parameters - start).square() / 2 - likelihood.log().sum()
        return float(loss), (precision * (parameters - start) + torch.cat(gradient)).numpy()

    bounds = [*[(0, None)] * len(terms), (_LEAST_NOISE_SHARE, 1)]
    *weights, share = minimize(loss_and_gradient, start.numpy(), jac=True, bounds=bounds, options={"ftol": 1e-6}).x
    return Adapted(torch.tensordot((torch.tensor(weights) / spreads).float(), terms, 1), float(share))
