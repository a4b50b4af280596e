"""A user's own PyTorch module as a backbone."""

import copy
import hashlib
import inspect
from contextlib import suppress
from typing import Any

import torch

from fedgeom.core.errors import InputError
from fedgeom.core.plugins import load_named
from fedgeom.core.random import Key
from fedgeom.core.record import encode


def instantiate(source: Any) -> torch.nn.Module:
    """A module is copied, so it starts from the weights that it has, and is itself left alone."""
    source = load_named(source) if isinstance(source, str) else source
    module = copy.deepcopy(source) if isinstance(source, torch.nn.Module) else source() if callable(source) else source
    if not isinstance(module, torch.nn.Module):
        raise InputError(
            f"The model should be a torch.nn.Module, or a function that returns one, not {type(module).__name__}."
        )
    return module.float().cpu()


def fingerprint(source: Any) -> str:
    """Changes with the module's structure, its starting weights, and the code of its own classes."""
    with Key("fingerprint").as_global_generator():
        module = instantiate(source)
    digest = hashlib.sha256(encode(dict(module.state_dict())))
    digest.update(repr(module).encode())
    for kind in dict.fromkeys(map(type, module.modules())):
        if not kind.__module__.startswith("torch."):
            with suppress(OSError, TypeError):  # Typed at a prompt, it has no source.
                digest.update(inspect.getsource(kind).encode())
    return digest.hexdigest()[:24]
