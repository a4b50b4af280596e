"""NumPy archives, with an array for each column. Nothing in them is ever unpickled."""

from __future__ import annotations

import copy
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from fedgeom.data import limits
from fedgeom.data.readers.table import Table, plain
from fedgeom.utils.errors import InputError

LABEL_ARRAYS = ("y", "label", "labels", "target", "targets")
_INPUT_ARRAYS = ("x", "data", "images", "imgs", "features", "embeddings")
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
        self._arrays, self._labels = {name: name for name in self.names}, "label"

    def part(self, arrays: Mapping[str, str], label_column: str) -> Npz:
        """Return a table of only these arrays, which are given by their names without any split's, as `images` is.

        The names that NumPy's users give to inputs and labels, such as `x` and `y`, become fedgeom's.
        """
        part = copy.copy(self)
        part._arrays, part._labels = {}, label_column
        for name, array in arrays.items():
            if plain(name) in LABEL_ARRAYS and plain(label_column) not in map(plain, arrays):
                name = label_column
            elif plain(name) in _INPUT_ARRAYS and (rank := len(self._shapes[array])) > 1:
                name = "embedding" if rank == 2 else "image"
            part._arrays[array if name in part._arrays else name] = array
        part.names = list(part._arrays)
        vars(part).pop("_spellings", None)
        return part

    def has_usual_inputs(self) -> bool:
        """Return whether an array of several dimensions has a name such as `x` or `images`."""
        return any(plain(name) in _INPUT_ARRAYS and len(self._shapes[name]) > 1 for name in self.names)

    def __len__(self) -> int:
        """Archives often hold extras such as a list of classes, so the largest array sets the length."""
        return max(map(self._shapes.__getitem__, self._arrays.values()), key=math.prod, default=(0,))[0]

    def cells(self, name: str, rows: int) -> Any:
        is_label, name = name == self._labels or plain(name) in LABEL_ARRAYS, self._arrays[name]
        if self._shapes[name][0] != len(self):
            raise InputError(f"{self.origin}: '{name}' has {self._shapes[name][0]:,} rows, not {len(self):,}.")
        try:
            with np.load(self._path, allow_pickle=False) as archive:
                column = archive[name][:rows]
            if column.dtype.kind == "U":  # NumPy takes any number for a character, and Python then fails on it.
                column.astype(column.dtype.newbyteorder("<")).tobytes().decode("utf-32-le", "surrogatepass")
            return _flattened(column) if is_label else column
        except _DAMAGE as error:
            cause = f"is damaged ({error})."
            if "allow_pickle" in str(error):
                cause = (
                    "holds Python objects, which are unsafe to load. Save text with .astype(str), and "
                    "embeddings as one array of numbers, with rows of equal length, not ragged."
                )
            raise InputError(f"{self.origin}: '{name}' {cause}") from None


def _flattened(column: np.ndarray) -> np.ndarray:
    """Labels come shaped (rows, 1) from MedMNIST, and as one-hot rows from Keras."""
    if column.ndim == 2 and column.shape[1] == 1:
        return column[:, 0]
    is_one_hot = column.ndim == 2 and column.size and np.isin(column, (0, 1)).all() and (column.sum(1) == 1).all()
    return column.argmax(1) if is_one_hot else column


def _shape(archive: zipfile.ZipFile, member: str) -> tuple[int, ...]:
    with archive.open(member) as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    # NumPy would allocate whatever the header claims.
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > archive.getinfo(member).file_size:
        raise ValueError(f"{member} is shorter than its shape {shape} needs")
    return shape
