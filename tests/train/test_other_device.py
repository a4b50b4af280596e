"""Whole runs on a stand-in for a GPU, which computes on the CPU but refuses to meet the CPU's tensors."""

import pytest
import torch
from helpers import FROM_PIXELS, NO_REPORTS, close, swatches
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import fedgeom
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.train.hardware import Hardware

aten = torch.ops.aten
META = torch.device("meta")


class Elsewhere(torch.Tensor):
    """It claims to be on the `meta` device, and keeps its values on the CPU."""

    def __new__(cls, real):
        tensor = cls._make_wrapper_subclass(cls, real.shape, real.stride(), dtype=real.dtype, device=META)
        tensor.real_values = real
        return tensor

    @classmethod
    def __torch_dispatch__(cls, kernel, types, arguments=(), options=None):
        return run_elsewhere(kernel, arguments, options or {})


class OtherDevice(TorchDispatchMode):
    def __torch_dispatch__(self, kernel, types, arguments=(), options=None):
        return run_elsewhere(kernel, arguments, options or {})


def run_elsewhere(kernel, arguments, options):
    tensors = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf)]
    has_elsewhere = any(isinstance(tensor, Elsewhere) for tensor in tensors)
    if has_elsewhere and kernel is not aten.copy_.default:
        assert all(isinstance(tensor, Elsewhere) or not tensor.ndim for tensor in tensors), f"{kernel} mixes devices"
    stays = options["device"] == META if options.get("device") else has_elsewhere
    options = options | {"device": torch.device("cpu")} if options.get("device") else options
    real_arguments, options = tree_map_only(Elsewhere, lambda tensor: tensor.real_values, (arguments, options))
    result = kernel(*real_arguments, **options)
    if kernel._schema.is_mutable and torch.is_tensor(result):
        return arguments[0]
    return tree_map_only(torch.Tensor, Elsewhere, result) if stays else result


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("fedrg", {"method.fedrg.shared_transition": True}),
        ("fedrg", {"method.fedrg.detector": "pooled"}),
        ("fedjoint", {}),
        ("sce", {"model.local": ["classifier.*"]}),
        ("fedavg+ccvr", {}),
        ("fedavg", {"train.restart": False}),
        ("fedavg", {"privacy.secure_sums": True}),
    ],
    ids=str,
)
def test_weights_that_stay_on_a_device_give_the_same_model(method, changes, tmp_path, monkeypatch):
    study = {"methods": [method], "data": {"train": swatches(), "test": swatches()}, "report": NO_REPORTS}
    settings = FROM_PIXELS | changes | {"split.sites": 3, "train.rounds": 3, "pixels.reuse": False}

    def weights(out):
        (row,) = fedgeom.run(study, out=out, settings=settings | {"pixels.device": "cpu"}, checkpoint_seconds=0)
        return load_file(out / "runs" / row["run"] / "model/weights.safetensors")

    expected, devices, end = weights(tmp_path / "cpu"), set(), Rounds.end

    def watched(self, visit, trained):
        devices.add(trained.weights["backbone.0.weight"].device)
        return end(self, visit, trained)

    monkeypatch.setattr(Rounds, "end", watched)
    monkeypatch.setattr(Hardware, "chosen", lambda settings: Hardware("meta", False, False))
    with OtherDevice():
        actual = weights(tmp_path / "elsewhere")
    assert devices == {META}
    for name, tensor in expected.items():
        close(actual[name], tensor, 1e-3)
