"""The tuned path against the plain one. Without a GPU, a stand-in holds it to what a CUDA graph demands."""

import gc
import os
import subprocess
import sys

import pytest
import torch
from helpers import FROM_PIXELS, close, same, simulate, swatches
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from fedgeom.core.record import leaves
from fedgeom.methods.registry import PARTS
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.models import image_network
from fedgeom.stats import gmm
from fedgeom.train import tuned
from fedgeom.train.batches import cut_batch, image_steps
from fedgeom.train.from_pixels import ImageTrainer, interleaved
from fedgeom.train.hardware import Hardware
from fedgeom.train.loop import PlainStepper
from fedgeom.train.settings import PixelSettings

SETTINGS = FROM_PIXELS | {"train.batch_size": 16, "train.rounds": 3, "split.sites": 2, "pixels.device": "cpu"}
SETTINGS |= {"method.fedclean.private_epochs": 3, "method.fedgen.generator_steps": 1}
from_pixels_too = [name for name, part in PARTS.items() if part.from_pixels]


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it replays the recorded kernels on the recorded memory, and runs no Python of the step."""

    replays = 0

    def warm_up(self, step):
        return step()

    def record(self, step):
        self.calls, self.overwritten = [], []
        with self:
            result = step()
        calls = self.calls
        for tensor, before in reversed(self.overwritten):  # Recording must leave no trace.
            tensor.copy_(before)

        def replay():
            Tape.replays += 1
            for kernel, arguments, options, outputs in calls:
                for old, new in zip(tree_leaves(outputs), tree_leaves(kernel(*arguments, **options)), strict=True):
                    if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)
            return result

        return replay

    def __torch_dispatch__(self, kernel, types, arguments=(), options=None):
        assert kernel is not torch.ops.aten._local_scalar_dense.default, "The step waits for the device."
        options = options or {}
        if kernel._schema.is_mutable or "batch_norm" in str(kernel):
            touched = [leaf.detach() for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)]
            self.overwritten += [(leaf, leaf.clone()) for leaf in touched]
        outputs = kernel(*arguments, **options)
        if kernel.namespace == "aten" and not kernel.is_view:
            self.calls.append(
                tree_map(
                    lambda leaf: leaf.detach() if torch.is_tensor(leaf) else leaf, (kernel, arguments, options, outputs)
                )
            )
        return outputs


def outcome(done):
    return dict(leaves({"model": done.model} | {site: done.memory(site) for site in done.ledger.sites}))


def assert_alike(first, second, tolerance):
    expected, actual = outcome(first), outcome(second)
    assert actual.keys() == expected.keys()
    for path, value in expected.items():
        if isinstance(value, str | None):
            assert actual[path] == value
            continue
        value = torch.as_tensor(value).double()
        close(actual[path], value, tolerance * max(1, value.abs().max().item()))


@pytest.fixture
def never_waiting(monkeypatch):
    monkeypatch.setattr(gmm, "_can_wait", lambda values: False)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_it_equals_the_plain_path(optimizer):
    settings = SETTINGS | {"train.optimizer": optimizer, "train.learning_rate": 0.002, "pixels.pretrain": 0.0}
    assert_alike(simulate("fedrg", settings), simulate("fedrg", settings | {"pixels.tuned": True}), 1e-3)


@pytest.mark.usefixtures("never_waiting")
@pytest.mark.parametrize("method", from_pixels_too)
def test_a_replayed_step_does_what_a_run_one_does(method, monkeypatch):
    settings = SETTINGS | {"pixels.tuned": True, "data.train": swatches(140), "split": {"sites": 2}}
    unrecorded = simulate(method, settings)
    monkeypatch.setattr(tuned, "recorder_for", lambda hardware: Tape())
    monkeypatch.setattr(Tape, "replays", 0)
    replayed = simulate(method, settings)
    assert_alike(unrecorded, replayed, 1e-6)
    assert (Tape.replays > 0) == any(isinstance(stage, Rounds) for stage in replayed.stages)


def test_a_step_that_cannot_be_recorded_is_still_made(monkeypatch):
    def refuse(self, step):
        raise RuntimeError("operation not permitted when stream is capturing")

    settings = SETTINGS | {"pixels.tuned": True}
    unrecorded = simulate("fedavg", settings)
    monkeypatch.setattr(tuned, "recorder_for", lambda hardware: Tape())
    monkeypatch.setattr(Tape, "record", refuse)
    with pytest.warns(UserWarning, match="cannot be recorded"):
        assert same(simulate("fedavg", settings).model, unrecorded.model)


@pytest.mark.parametrize("method", from_pixels_too)
def test_a_step_needs_no_value_from_its_device_and_no_tensor_from_another(method, monkeypatch):
    """A tensor on the `meta` device has no values, and refuses to meet one on the CPU."""
    checked, train = set(), ImageTrainer.train

    def on_meta_too(self, jobs, weights_to):
        if self.learner not in checked:
            start, batches, key = jobs[0]
            weights, carry, rows = tree_map(lambda leaf: leaf.to("meta"), (start.weights, start.carry, start.rows))
            step = next(image_steps(batches, rows["x"], self.views, self.pixels, key))
            PlainStepper(self.learner, self.settings, weights, carry).step(cut_batch(rows, step))
            checked.add(self.learner)
        return train(self, jobs, weights_to)

    monkeypatch.setattr(ImageTrainer, "train", on_meta_too)
    done = simulate(method, SETTINGS | {"train.batch_size": 64})
    assert checked == {stage for stage in done.stages if isinstance(stage, Rounds)}


def test_one_set_of_tensors_serves_every_site_and_round(monkeypatch):
    places, load = set(), tuned.TunedStepper.load

    def watched(self, *visit):
        load(self, *visit)
        places.add(tuple(weight.data_ptr() for weight in self.weights.values()))
        assert self.weights["backbone.0.weight"].is_contiguous(memory_format=torch.channels_last)

    monkeypatch.setattr(tuned.TunedStepper, "load", watched)
    simulate("fedrg", SETTINGS | {"pixels.tuned": True, "pixels.pretrain": 0.0, "split.sites": 4})
    gc.collect()
    assert len(places) == 1
    assert sum(type(each) is tuned.TunedStepper for each in gc.get_objects()) == 1


def test_mixed_precision_trains_in_bfloat16_and_keeps_single_precision_weights():
    full, mixed = (simulate("fedrg", SETTINGS | {"pixels.mixed_precision": on}).model for on in (False, True))
    assert {weight.dtype for weight in mixed.values()} == {torch.float32}
    assert 1e-5 < (full["backbone.0.weight"] - mixed["backbone.0.weight"]).abs().max() < 0.05


@pytest.mark.parametrize(("capability", "mixed"), [((9, 0), True), ((7, 5), False)])
def test_a_gpu_gets_the_tuned_path_unasked(capability, mixed, monkeypatch):
    assert Hardware.chosen(PixelSettings(device="cpu")) == Hardware("cpu", False, False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert Hardware.chosen(PixelSettings()) == Hardware("cuda", True, mixed)
    assert Hardware.chosen(PixelSettings(tuned=False)) == Hardware("cuda", False, False)


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_a_cpu_takes_bfloat16_only_if_it_has_it_and_is_asked_to(has_bfloat16, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    assert Hardware.chosen(PixelSettings(device="cpu", mixed_precision="auto")).mixed_precision == has_bfloat16
    assert not Hardware.chosen(PixelSettings(device="cpu", tuned=True)).mixed_precision


@pytest.mark.usefixtures("never_waiting")
def test_sites_that_train_side_by_side_end_as_they_would_alone(monkeypatch):
    settings = SETTINGS | {"pixels.tuned": True, "split.sites": 5}
    alone = simulate("fedrg", settings)
    monkeypatch.setattr(Hardware, "sites_at_once", lambda self, batch_pixels: 3)
    monkeypatch.setattr(tuned, "recorder_for", lambda hardware: Tape())
    assert_alike(alone, simulate("fedrg", settings, stack=True), 1e-6)
    gc.collect()
    assert sum(type(each) is tuned.TunedStepper for each in gc.get_objects()) == 3


def test_the_steps_of_unequal_sites_are_spread_evenly():
    assert interleaved([4, 0, 2]) == [0, 0, 2, 0, 0, 2]


def test_only_small_batches_on_the_tuned_path_of_a_gpu_overlap():
    gpu = Hardware("cuda", True, True)
    assert [gpu.sites_at_once(64 * size**2) for size in (8, 32, 64, 224)] == [8, 8, 2, 1]
    assert Hardware("cuda", False, False).sites_at_once(1) == Hardware("cpu", True, False).sites_at_once(1) == 1


def test_a_subclass_keeps_its_weights_on_the_device_only_if_it_says_so():
    class Silent(Rounds):
        pass

    class Willing(Silent):
        keeps_on_device = True

    class Child(Willing):
        pass

    assert [each.keeps_on_device for each in (Rounds, Silent, Willing, Child)] == [True, False, True, False]


def test_only_full_training_batches_are_compiled(monkeypatch):
    sizes = set()

    def compiled(module, weights, images, mixed_precision):
        sizes.add((len(images), module.training))
        return image_network._forward(module, weights, images, mixed_precision)

    monkeypatch.setattr(image_network, "_compiled_forward", lambda: compiled)
    uncompiled = simulate("fedrg", SETTINGS)
    assert not sizes
    assert same(simulate("fedrg", SETTINGS | {"pixels.compile": True}).model, uncompiled.model)
    assert sizes == {(16, True), (32, True)}  # Stage I sends two views together.


@pytest.mark.slow
def test_in_tritons_interpreter_the_kernel_fits_the_gaussians_that_the_cpu_does():
    """It needs a new process, because Triton reads the variable when it is first imported."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("test_cuda.py runs the kernel itself")
    program = """
import torch
from fedgeom.stats import gmm
from fedgeom.stats.gmm_kernel import log_odds

values = torch.rand(12, 37, generator=torch.Generator().manual_seed(0)) ** 3
mask = (torch.arange(37) < 30).float().expand_as(values)
expected = gmm.low_posterior(values, mask)
gmm._log_odds = lambda x, mask, first, separable: log_odds(x, mask, first, 1e-6, 1e-3, 100)
torch.testing.assert_close(gmm.low_posterior(values, mask) * mask, expected * mask, rtol=0, atol=1e-6)
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
