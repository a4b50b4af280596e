"""Choosing the device for an encoder or for a network that learns from pixels."""

from typing import Annotated

from pydantic import Field

from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import torch

Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]


def choose_device(asked: str, key: str) -> str:
    """Return the device that was `asked` for, or the fastest one for `auto`. An error names the setting `key`."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if asked == "auto":
        return next(name for name, is_present in present.items() if is_present)
    kind, _, number = asked.partition(":")
    if not present[kind] or (number and int(number) >= torch.cuda.device_count()):
        raise InputError(f"{key} is '{asked}', but PyTorch finds no such device. Remove that key.")
    return asked


def has_bfloat16(device: str) -> bool:
    """Return whether the device has instructions for bfloat16. Emulating them is slower than single precision."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()
