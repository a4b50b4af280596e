"""Makes an encoder's network compute in the chosen precision, with the quickest kernels that its device has.

Whatever the precision, an input's embedding does not depend on the others in its batch, which the cache relies on.
"""

import platform
from functools import partial
from pathlib import Path

import torch

from fedgeom.utils import resources
from fedgeom.utils.devices import has_bfloat16
from fedgeom.utils.errors import InputError

_LARGEST_INPUT, _INPUT_ZERO = 127, 128
_LARGEST_WEIGHT = 63
"""Weights get seven bits. With eight, sums of two products would overflow on processors that have only AVX2."""


def tune_for(network: torch.nn.Module, device: str, precision: str | None) -> None:
    """Change how a network that is on `device` computes. None stands for float32. It can no longer be exported."""
    if device == "cpu":
        resources.reuse_freed_memory()
    layers = [module for module in network.modules() if type(module) is torch.nn.Linear]
    if precision == "int8":
        if not layers:
            raise InputError("encoder.precision 'int8' is for linear layers, and this encoder has none. Remove it.")
        for layer in layers:
            layer.forward = Int8Linear(layer)  # type: ignore[method-assign, assignment]
    elif precision == "bfloat16" and has_bfloat16(device):
        network.forward = torch.autocast(torch.device(device).type, torch.bfloat16)(network.forward)
    elif device == "cpu" and _mkl_is_slow() and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        for layer in layers:
            layer.forward = partial(_linear_by_onednn, layer)  # type: ignore[method-assign]


class Int8Linear:
    """A linear layer that multiplies integers. Each row of its weights, and each token, has a scale of its own.

    One scale for a whole batch would lose most tokens to the few that have huge values. A device without a kernel for
    integers multiplies the same numbers as floats, which is no quicker than float32.
    """

    def __init__(self, layer: torch.nn.Linear) -> None:
        weight = layer.weight.detach()
        scales = _scales(weight, _LARGEST_WEIGHT)
        self._weight, self._scales = (weight / scales).round().to(torch.int8), scales.flatten()
        self._bias = torch.zeros_like(self._scales) if layer.bias is None else layer.bias.detach()
        self._packed = torch.ops.onednn.qlinear_prepack(self._weight, None) if _has_int8_kernel(weight) else None
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """Return the layer's output for `x`, shaped (..., width)."""
        tokens = x.reshape(-1, x.shape[-1])
        scales = _scales(tokens, _LARGEST_INPUT)
        products = self._products((tokens * scales.reciprocal()).round_().to(torch.int8).contiguous())
        return torch.addcmul(self._bias, products, scales, out=products).view(*x.shape[:-1], -1)

    def _products(self, levels: torch.Tensor) -> torch.Tensor:
        if self._packed is None:
            return levels.float() @ self._weight.float().T * self._scales
        unsigned = levels.view(torch.uint8).add_(_INPUT_ZERO)  # The processor multiplies unsigned by signed bytes.
        inputs, weights = (unsigned, 1.0, _INPUT_ZERO), (self._packed, self._scales, self._zeros)
        return torch.ops.onednn.qlinear_pointwise(*inputs, *weights, None, 1.0, 0, torch.float32, "none", [], "")


def _scales(rows: torch.Tensor, largest: int) -> torch.Tensor:
    """Return the step at which each row's values fit between `-largest` and `largest`, shaped (rows, 1)."""
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp(min=1e-30) / largest


def _has_int8_kernel(weight: torch.Tensor) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return weight.is_cpu and is_x86 and hasattr(torch.ops.onednn, "qlinear_pointwise")


def _mkl_is_slow() -> bool:
    """MKL does not use AVX-512 on AMD's processors, and oneDNN does. Without AVX-512, MKL is the quicker."""
    on_linux = Path("/proc/cpuinfo")
    is_amd = "AuthenticAMD" in (on_linux.read_text() if on_linux.exists() else platform.processor())
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _linear_by_onednn(layer: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, layer.weight, layer.bias, "none", [], "")
