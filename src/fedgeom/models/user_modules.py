"""Builds and fingerprints a user's own PyTorch module, for the architecture `UserModule`."""

import copy
import hashlib
from typing import Any

import torch

from fedgeom.core.record import encode
from fedgeom.utils.errors import InputError
from fedgeom.utils.plugins import code_digest, load_named

_PLAIN = (int, float, str)


def instantiate(source: Any, size: int) -> torch.nn.Module:
    """Return a new backbone from a module, a function or a name. A module is copied with its weights."""
    source = load_named(source) if isinstance(source, str) else source
    module = copy.deepcopy(source) if isinstance(source, torch.nn.Module) else source() if callable(source) else source
    if not isinstance(module, torch.nn.Module):
        raise InputError(
            f"The model should be a torch.nn.Module, or a function that returns one, not {type(module).__name__}."
        )
    module = module.float().cpu()
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        module.eval()(torch.zeros(2, 3, size, size))
    return module


def fingerprint(module: torch.nn.Module, source: Any) -> str:
    """Return a hash of the module's structure, settings and weights, and of the files that hold its code."""
    digest = hashlib.sha256(encode(dict(module.state_dict())))
    plain = [[pair for pair in vars(layer).items() if isinstance(pair[1], _PLAIN)] for layer in module.modules()]
    digest.update(repr((module, plain)).encode())
    makers = [load_named(source) if isinstance(source, str) else source]
    makers += [kind for layer in module.modules() for kind in type(layer).__mro__]
    for maker in dict.fromkeys(makers):
        if maker.__module__.partition(".")[0] not in ("torch", "builtins"):
            digest.update(code_digest(maker).encode())
    return digest.hexdigest()[:24]
