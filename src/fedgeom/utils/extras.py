"""The optional parts of an installation."""

import sys
from importlib.util import find_spec

from fedgeom.utils.errors import InputError

_MODULES = {"flower": ["flwr"], "onnx": ["onnx", "onnxruntime", "onnxscript"], "ray": ["ray"]}


def require_extra(extra: str) -> None:
    """The command names this very Python. Its pip already has fedgeom, and so fetches only what the extra adds."""
    if not all(map(find_spec, _MODULES[extra])):
        python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
        raise InputError(f'This needs the extra [{extra}]. Install it with: {python} -m pip install "fedgeom[{extra}]"')
