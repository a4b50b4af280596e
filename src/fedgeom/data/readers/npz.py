"""NumPy archives, with an array for each column. Nothing in them is ever unpickled."""

from __future__ import annotations

import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from fedgeom.data import limits
from fedgeom.data.readers.table import Table
from fedgeom.utils.errors import InputError

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    EOFError,
    NotImplementedError,
    RuntimeError,
    TokenError,
)


class Npz(Table):
    """An `.npz` file. Only the arrays' headers are read until a column is asked for."""

    def __init__(self, path: Path) -> None:
        self.origin = str(path)
        self.folder = path.parent
        self._path = path
        try:
            with zipfile.ZipFile(path) as archive:
                limits.require_unpacked(archive, limits.NPZ_BYTES)
                self._shapes = {
                    member.removesuffix(".npy"): _shape(archive, member)
                    for member in archive.namelist()
                    if member.endswith(".npy")
                }
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{path} cannot be read as .npz ({error}). Save it with numpy.savez.") from None
        self.names = [name for name, shape in self._shapes.items() if shape]

    def __len__(self) -> int:
        """Archives often hold extras such as a list of classes, so the largest array sets the length."""
        return max((self._shapes[name] for name in self.names), key=math.prod, default=(0,))[0]

    def cells(self, name: str, rows: int) -> Any:
        if self._shapes[name][0] != len(self):
            raise InputError(f"{self.origin}: '{name}' has {self._shapes[name][0]:,} rows, not {len(self):,}.")
        try:
            with np.load(self._path, allow_pickle=False) as archive:
                column = archive[name][:rows]
            if column.dtype.kind == "U":  # NumPy takes any number for a character, and Python then fails on it.
                column.astype(column.dtype.newbyteorder("<")).tobytes().decode("utf-32-le", "surrogatepass")
            return column
        except _DAMAGE as error:
            cause = f"is damaged ({error})."
            if "allow_pickle" in str(error):
                cause = (
                    "holds Python objects, which are unsafe to load. Save text with .astype(str), and "
                    "embeddings as one array of numbers, with rows of equal length, not ragged."
                )
            raise InputError(f"{self.origin}: '{name}' {cause}") from None


def _shape(archive: zipfile.ZipFile, member: str) -> tuple[int, ...]:
    with archive.open(member) as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    # NumPy would allocate whatever the header claims.
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > archive.getinfo(member).file_size:
        raise ValueError(f"{member} is shorter than its shape {shape} needs")
    return shape
