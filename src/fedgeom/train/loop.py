"""The one local training loop, for one site or for many at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.lazy import torch
from fedgeom.train.batches import cut_batch, stack_batches
from fedgeom.train.learner import Learner, Local
from fedgeom.train.optimizers import descend, initial_moments
from fedgeom.train.settings import TrainSettings


def train(learner: Learner, settings: TrainSettings, site: Local, batches: Tensors) -> Local:
    """Train one site on its batches. This path is the reference for `train_stacked`."""
    moving = _start(settings, site)
    for step in range(len(batches["numbers"])):
        batch = cut_batch(site.rows, map_leaves(itemgetter(step), batches))
        moving = _step(learner, settings, moving, batch, step + 1, lift=lambda slot: slot)
    return _finish(site, moving)


def train_stacked(
    learner: Learner, settings: TrainSettings, sites: Sequence[Local], batches: Sequence[Tensors]
) -> list[Local]:
    """Train many sites in step. They are ordered longest first, so finished ones drop off the end."""
    steps = [len(own["numbers"]) for own in batches]
    active = sorted(range(len(sites)), key=lambda site: -steps[site])
    rows = map_leaves(lambda *columns: torch.cat(columns), *(sites[site].rows for site in active))
    sizes = torch.tensor([len(sites[site].rows["x"]) for site in active])
    offsets = (sizes.cumsum(0) - sizes)[:, None]
    stacked = stack_batches([batches[site] for site in active])
    moving = map_leaves(lambda *own: torch.stack(own), *(_start(settings, sites[site]) for site in active))

    trained = list(sites)
    for step in range(max(steps)):
        those = slice(len(active))
        batch = cut_batch(rows, map_leaves(itemgetter((step, those)), stacked), offsets[those])
        moving = _step(learner, settings, moving, batch, step + 1, lift=torch.vmap)
        while active and steps[active[-1]] == step + 1:
            site = active.pop()
            trained[site] = _finish(sites[site], map_leaves(itemgetter(len(active)), moving))
            moving = map_leaves(itemgetter(slice(len(active))), moving)
    return trained


def _start(settings: TrainSettings, site: Local) -> Record:
    moments = {name: initial_moments(settings, weight) for name, weight in site.weights.items()}
    return {"weights": site.weights, "carry": site.carry, "moments": moments}


def _finish(site: Local, moving: Record) -> Local:
    return replace(site, weights=moving["weights"], carry=moving["carry"])


def _step(
    learner: Learner,
    settings: TrainSettings,
    moving: Record,
    batch: Tensors,
    step: int,
    lift: Callable[[Any], Any],
) -> Record:
    """One step. `lift` turns a function of one site into a function of the sites in `moving`."""
    weights = {name: weight.detach().requires_grad_() for name, weight in moving["weights"].items()}
    with torch.enable_grad():
        loss, carry = lift(learner.loss)(weights, moving["carry"], batch)
        # Sites share no weights, so the gradient of the sum is each site's own.
        gradients = torch.autograd.grad(loss.sum(), list(weights.values()), materialize_grads=True)

    def update(gradients: Tensors, weights: Tensors, carry: Record, moments: Record) -> Record:
        gradients, carry = learner.correct(gradients, weights, carry)
        moved, new_moments = {}, {}
        for name, weight in weights.items():
            gradient = gradients[name]
            if settings.weight_decay and name not in learner.undecayed:
                gradient = gradient.add(weight, alpha=settings.weight_decay)
            moved[name], new_moments[name] = descend(settings, weight, gradient, moments[name], step)
        return {"weights": learner.project(moved), "carry": carry, "moments": new_moments}

    named = dict(zip(weights, gradients, strict=True))
    return lift(update)(named, moving["weights"], map_leaves(torch.detach, carry), moving["moments"])
