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
    weights = moving["weights"]
    tracked = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    with torch.enable_grad():
        loss, carry = lift(learner.loss)(tracked, moving["carry"], batch)
        # Sites share no weights, so the gradient of the sum is each site's own.
        derivatives = torch.autograd.grad(loss.sum(), list(tracked.values()), materialize_grads=True)
    gradients, carry = dict(zip(weights, derivatives, strict=True)), map_leaves(torch.detach, carry)
    if _fills(learner, "correct"):
        gradients, carry = lift(learner.correct)(gradients, weights, carry)

    moved, moments = {}, {}
    for name, weight in weights.items():  # Elementwise, and so the same for a stack.
        gradient = gradients[name]
        if settings.weight_decay and name not in learner.undecayed:
            gradient = gradient.add(weight, alpha=settings.weight_decay)
        moved[name], moments[name] = descend(settings, weight, gradient, moving["moments"][name], step)
    if _fills(learner, "project"):
        moved = lift(learner.project)(moved)
    return {"weights": moved, "carry": carry, "moments": moments}


def _fills(learner: Learner, slot: str) -> bool:
    """Lifting a slot that does nothing would cost as much as a small head's whole step."""
    return getattr(type(learner), slot) is not getattr(Learner, slot)
