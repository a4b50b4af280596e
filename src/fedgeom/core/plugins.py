"""A user's own code, named as `FILE.py:NAME` or `package.module:NAME`."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from fedgeom.core.errors import InputError, unknown


def load_named(reference: str) -> Any:
    place, _, name = reference.rpartition(":")
    try:
        module = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except InputError:
        raise
    except Exception as error:  # The code is the user's, and may raise anything.
        raise InputError(f"'{place}' cannot be imported: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise unknown(f"name in {place},", name, [own for own in vars(module) if not own.startswith("_")] or ["?"])
    return getattr(module, name)


def _run_file(path: Path) -> ModuleType:
    """Once for each content, so that its classes stay the same ones."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    code = path.read_bytes()
    name = f"fedgeom_user_{hashlib.sha256(code).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(code, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
