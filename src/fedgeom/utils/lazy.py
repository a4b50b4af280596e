"""Heavy packages, imported at first use.

A method's settings share a file with its mathematics, yet `--help` and a mistyped key must not wait
seconds for PyTorch. So modules take these names from here, and touch them only inside functions.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["np", "torch"]


class _Deferred:
    def __init__(self, name: str) -> None:
        self._deferred_name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._deferred_name), attribute)
        setattr(self, attribute, value)  # Later look-ups cost what a module's do.
        return value


if TYPE_CHECKING:
    import numpy as np
    import torch
else:
    np = _Deferred("numpy")
    torch = _Deferred("torch")
