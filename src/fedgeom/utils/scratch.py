"""Arrays too large for memory, mapped from files that vanish with the process."""

from __future__ import annotations

import atexit
import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedgeom.utils import resources
from fedgeom.utils.errors import FedgeomError
from fedgeom.utils.files import cache_folder
from fedgeom.utils.lazy import np, torch

_COPIES = 8
"""Data exists several times over: as read, as each site holds it, and as a stage sees it. Training needs room too."""


def is_large(size: int) -> bool:
    """Return whether data of `size` bytes should be mapped from a file instead of held in memory."""
    return size * _COPIES > resources.memory()


def empty(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Return an uninitialised array, which is mapped from a file if it is large."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return _mapped_bytes(size).numpy().view(dtype).reshape(shape) if is_large(size) else np.empty(shape, dtype)


def mapped(tensor: torch.Tensor) -> torch.Tensor:
    """Return a copy of the tensor that is mapped from a file, so that the system can page it out."""
    return _mapped_bytes(tensor.nbytes).view(tensor.dtype).view(tensor.shape).copy_(tensor) if tensor.nbytes else tensor


def _mapped_bytes(size: int) -> torch.Tensor:
    folder = cache_folder() / "scratch"  # The temporary folder is often in memory itself.
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        descriptor, name = tempfile.mkstemp(dir=folder)
        try:
            if hasattr(os, "posix_fallocate"):  # A disk that filled up later would kill the process outright.
                os.posix_fallocate(descriptor, 0, size)
            # Unlike NumPy's map, it keeps no file open, and there is one for each site.
            return torch.from_file(name, shared=True, size=size, dtype=torch.uint8)
        finally:
            os.close(descriptor)
            _remove(Path(name))
    except OSError as error:
        raise FedgeomError(
            f"The data is too large for memory, and {folder} cannot take {size:,} more bytes: {error.strerror}. "
            "Set FEDGEOM_CACHE to a folder on a larger disk."
        ) from None


def _remove(path: Path) -> None:
    try:
        path.unlink()
    except PermissionError:  # Windows keeps a file while it is mapped.
        atexit.register(_remove_if_possible, path)


def _remove_if_possible(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
