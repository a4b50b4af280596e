"""The check that an optional part of fedgeom, such as `[onnx]`, is installed."""

import sys
from importlib.util import find_spec

from fedgeom.utils.errors import InputError

_MODULES = {
    "flower": ["flwr"],
    "onnx": ["onnx", "onnxruntime", "onnxscript"],
    "ray": ["ray"],
    "tensorboard": ["tensorboardX"],
}


def require_extra(extra: str) -> None:
    """Raise an `InputError` with the command that installs the extra, unless its packages are present.

    The command names the running Python, whose pip already has fedgeom and so fetches only what the extra adds.
    """
    if not all(map(find_spec, _MODULES[extra])):
        python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
        raise InputError(f'This needs the extra [{extra}]. Install it with: {python} -m pip install "fedgeom[{extra}]"')
