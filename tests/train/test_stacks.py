"""The shortcuts that a stack of linear heads takes give what autograd gives for one site at a time."""

from dataclasses import replace

import pytest
import torch
from helpers import close, run_stages, samples_of, simulate, task_for

from fedgeom.core.random import Key
from fedgeom.core.record import leaves
from fedgeom.methods.fedrg import FedRG, GeometryRounds
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.methods.stages.scaling import Scaling

SITES = {
    name: samples_of(Key(name).normal(rows, 70), torch.arange(rows) % 3)
    for name, rows in {"a": 150, "b": 1, "c": 70}.items()
}


class SquaredLoss(Rounds):
    def row_losses(self, logits, y):
        return (logits[torch.arange(len(y)), y] - 1).square()


class FrozenBias(Rounds):
    def trained(self, weights):
        return {"classifier.weight": weights["classifier.weight"]}


class SpareWeight(Rounds):
    def start(self, state, key):
        return {"weights": super().start(state, key)["weights"] | {"spare": torch.ones(2)}}


class WideColumns(Rounds):
    """Its rows have a wide column that is not contiguous, of a type that NumPy lacks."""

    def begin(self, visit):
        start = super().begin(visit)
        return replace(start, rows=start.rows | {"half": start.rows["x"].bfloat16().T.contiguous().T})

    def loss(self, weights, carry, batch):
        return super().loss(weights, carry, batch | {"x": batch["half"].float()})


def require_same(stacked, apart):
    found, expected = (
        dict(leaves(done.model | {site: done.memory(site) for site in done.ledger.sites})) for done in (stacked, apart)
    )
    assert found.keys() == expected.keys()
    for path, value in expected.items():
        if torch.is_tensor(value):
            tolerance = 1e-5 if path[0].startswith("classifier") else 1e-3
            torch.testing.assert_close(found[path], value, atol=tolerance, rtol=tolerance)
    close([line["loss"] for line in stacked.ledger.rounds], [line["loss"] for line in apart.ledger.rounds], 1e-4)


@pytest.mark.parametrize("stage", [Rounds, SquaredLoss, FrozenBias, SpareWeight, WideColumns])
def test_written_out_gradients_are_autograds(stage):
    require_same(*(run_stages([stage(task_for(SITES, 3, rounds=2))], SITES, stack=on) for on in (True, False)))


@pytest.mark.parametrize(
    "settings",
    [{"method.fedrg.mask": "random"}, {"method.fedrg.detector": "pooled"}, {"model.scaling": "length"}],
    ids=str,
)
def test_fedrg_takes_a_stack_without_vmap(settings, monkeypatch):
    monkeypatch.delattr(torch, "vmap")
    require_same(*(simulate("fedrg", settings | {"train.rounds": 2}, stack=on) for on in (True, False)))


def test_fedrg_takes_a_stack_with_second_views():
    sites = {name: replace(own, second_view=own.x + Key("view").normal(*own.x.shape)) for name, own in SITES.items()}
    task = task_for(sites, 3, rounds=2)
    require_same(*(run_stages([Scaling(task), GeometryRounds(task, FedRG())], sites, stack=on) for on in (True, False)))


def test_a_subclass_of_fedrg_is_still_given_one_site_at_a_time():
    class OneSite(GeometryRounds):
        def row_losses(self, logits, y):
            shapes.add((logits.ndim, y.ndim))
            return super().row_losses(logits, y)

    shapes, task = set(), task_for(SITES, 3, rounds=1)
    run_stages([Scaling(task), OneSite(task, FedRG())], SITES, stack=True)
    assert shapes == {(2, 1)}
