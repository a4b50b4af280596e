"""The tuned path on a real GPU. They all skip without CUDA."""

import gc

import pytest
import torch
from helpers import FROM_PIXELS, NO_REPORTS, build, close, run_stages, simulate, swatches

import fedgeom
from fedgeom.core.record import leaves
from fedgeom.methods.registry import PARTS
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.pipeline.local_trainer import LocalTrainer
from fedgeom.stats import gmm
from fedgeom.testing.toys import with_batchnorm

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("error:This step cannot be recorded"),
]

SETTINGS = FROM_PIXELS | {"train.batch_size": 16, "train.rounds": 5, "split.sites": 3, "train.learning_rate": 0.002}
SETTINGS |= {"method.fedclean.private_epochs": 3, "method.fedgen.generator_steps": 1, "pixels.mixed_precision": False}
SETTINGS |= {"pixels.device": "cuda"}


def assert_same_training(first, second):
    """They must be much closer to each other than to where they started."""
    for name in ("backbone.0.weight", "backbone.1.running_mean", "classifier.weight"):
        moved = (first.model[name] - first.state["scaling"]["weights"][name]).norm()
        assert (first.model[name] - second.model[name]).norm() <= 0.1 * moved, name
    close(*([line.get("loss", 0) for line in run.ledger.rounds] for run in (first, second)), 0.05)


def devices_in(record):
    return {leaf.device.type for _, leaf in leaves(record) if torch.is_tensor(leaf)}


@pytest.mark.parametrize("method", [name for name, part in PARTS.items() if part.from_pixels])
def test_graphs_in_streams_give_what_the_plain_path_does(method):
    plain, graphed = simulate(method, SETTINGS | {"pixels.tuned": False}), simulate(method, SETTINGS, stack=True)
    assert_same_training(plain, graphed)
    assert devices_in({**graphed.state, **{site: graphed.memory(site) for site in graphed.ledger.sites}}) == {"cpu"}


@pytest.mark.parametrize(
    "changes",
    [
        {"train.optimizer": "adam"},
        {"train.learning_rate_schedule": "step"},
        {"method.fedrg.detector": "pooled"},
        {"method.fedrg.shared_transition": True},
        {"model.local": ["classifier.*"]},
        pytest.param({"pixels.compile": True}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_so_do_fedrgs_variants_and_those_of_the_path(changes):
    plain = simulate("fedrg", SETTINGS | changes | {"pixels.tuned": False, "pixels.compile": False})
    assert_same_training(plain, simulate("fedrg", SETTINGS | changes, stack=True))


@pytest.mark.parametrize(("willing", "device"), [(True, "cuda"), (False, "cpu")])
def test_a_subclass_meets_the_device_only_if_it_asks_to(willing, device):
    seen = set()

    def update(self, record, number, means):
        seen.update(devices_in(means))
        return Rounds.update(self, record, number, means)

    subclass = type("Mine", (Rounds,), {"update": update} | ({"keeps_on_device": True} if willing else {}))
    (scaling, rounds, _), samples = build({"methods": ["fedavg"], "data": {"train": swatches()}}, SETTINGS)
    run_stages([scaling, subclass(rounds.task)], samples, stack=True)
    assert seen == {device}


def test_a_network_that_reads_a_value_back_trains_without_a_graph():
    class Peeking(torch.nn.Module):
        def forward(self, x):
            return x if x.sum().item() else -x

    settings = SETTINGS | {"model.name": lambda: with_batchnorm().append(Peeking())}
    with pytest.warns(UserWarning, match="cannot be recorded"):
        tuned = simulate("fedavg", settings, stack=True)
    assert_same_training(simulate("fedavg", settings | {"pixels.tuned": False}), tuned)


def test_an_interrupted_run_resumes_to_the_same_model(tmp_path, monkeypatch):
    study = {"methods": ["fedrg"], "data": {"train": swatches(), "test": swatches()}, "report": NO_REPORTS}

    def weights(out):
        (row,) = fedgeom.run(study, out=out, settings=SETTINGS | {"pixels.reuse": False}, checkpoint_seconds=0)
        return fedgeom.load(out / "runs" / row["run"], module=with_batchnorm)._classifier.weights

    def interrupt(self, ledger):
        if len(ledger.rounds) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalTrainer, "advanced", interrupt)
        weights(tmp_path / "broken")
    close(weights(tmp_path / "broken")["classifier.weight"], weights(tmp_path / "whole")["classifier.weight"], 1e-4)


@pytest.mark.parametrize("size", [2, 37, 64, 300])
def test_the_kernel_fits_the_gaussians_that_the_cpu_does(size):
    generator = torch.Generator().manual_seed(size)
    values = torch.rand(200, size, generator=generator) ** 3
    mask = (torch.rand(200, size, generator=generator) < 0.9).float().index_fill(1, torch.tensor(0), 1)
    values[0] = 0.5
    assert gmm._triton_kernel(values.cuda().device)
    close(gmm.low_posterior(values.cuda(), mask.cuda()).cpu() * mask, gmm.low_posterior(values, mask) * mask, 1e-4)


def test_memory_does_not_grow_with_rounds_or_sites():
    def peak(rounds, sites):
        gc.collect()
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        simulate("fedrg", SETTINGS | {"train.rounds": rounds, "split.sites": sites})
        return torch.cuda.max_memory_allocated() - before

    peak(3, 2)
    assert peak(20, 5) <= 1.25 * peak(5, 2)
