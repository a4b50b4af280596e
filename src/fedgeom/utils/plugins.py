"""Loading a user's method or network, which settings name as `FILE.py:NAME` or `package.module:NAME`."""

import hashlib
import importlib
import inspect
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from fedgeom.utils.errors import InputError, unknown


def load_named(reference: str) -> Any:
    """Import the file or module before the colon, and return the object named after it."""
    place, _, name = reference.rpartition(":")
    try:
        module = _run_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except InputError:
        raise
    except Exception as error:  # The code is the user's, and may raise anything.
        first, *rest = str(error).splitlines() or [""]
        details = [line for line in rest if line]
        raise InputError(f"'{place}' cannot be imported: {type(error).__name__}: {first}", details) from error
    if not hasattr(module, name):
        raise unknown(f"name in {place},", name, [key for key in vars(module) if not key.startswith("_")] or ["?"])
    return getattr(module, name)


def code_digest(definition: Any) -> str:
    """Return a hash of the code behind a class or function, so that a changed one is not taken for the same.

    The whole file is hashed, since the helpers in it matter too. In a notebook only the definition is, and without
    any source the hash is empty.
    """
    with suppress(OSError, TypeError, KeyError, AttributeError):
        return hashlib.sha256(Path(sys.modules[definition.__module__].__file__ or "").read_bytes()).hexdigest()[:24]
    with suppress(OSError, TypeError):
        return hashlib.sha256(inspect.getsource(definition).encode()).hexdigest()[:24]
    return ""


def _run_file(path: Path) -> ModuleType:
    """Import a file once for each content, so that its classes keep their identity."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    code = path.read_bytes()
    name = f"fedgeom_user_{hashlib.sha256(bytes(path) + code).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        if str(path.parent) not in sys.path:  # So that it can import the files beside it.
            sys.path.append(str(path.parent))
        try:
            exec(compile(code, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
