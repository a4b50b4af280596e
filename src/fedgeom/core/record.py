"""Records: the one kind of value that is stored, or sent between a site and the coordinator.

A record is a dictionary whose values are tensors, JSON or records. Nobody changes one in place.
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from fedgeom.utils.lazy import torch

Record: TypeAlias = dict[str, Any]
Tensors: TypeAlias = "dict[str, torch.Tensor]"

_ALIGNMENT = 64
_OUTLINE, _CHECKSUM = "json", "crc32"


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to the corresponding leaves of records of one structure."""
    if isinstance(first, dict):
        return {key: map_leaves(function, first[key], *(other[key] for other in others)) for key in first}
    return function(first, *others)


def leaves(record: Record, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def seal(record: Record) -> Record:
    """The record as it would come back from a disk or a wire; a TypeError if it could not go there.

    Matrix products round differently for other strides and alignments, so a resumed run equals an
    unbroken one only if both compute on tensors that are laid out alike.
    """
    if not all(isinstance(key, str) for key in record):
        raise TypeError(f"A record's keys must be text, not {list(record)}.")
    return {key: _seal_value(value) for key, value in record.items()}


def _seal_value(value: Any) -> Any:
    if isinstance(value, dict):
        return seal(value)
    if value is None or type(value) in (int, float, bool):
        return value
    if not isinstance(value, torch.Tensor):
        return json.loads(json.dumps(value))
    owns_storage = value.untyped_storage().nbytes() == value.nbytes
    if owns_storage and value.is_contiguous() and value.data_ptr() % _ALIGNMENT == 0:
        return value.detach() if value.requires_grad else value
    return _copy(value)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def size_in_bytes(record: Record) -> int:
    """The payload: names and framing are not counted, and a number counts as eight bytes."""
    return sum(map(_size, record.values()))


def _size(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.nbytes
    if isinstance(value, dict):
        return size_in_bytes(value)
    return 8 if isinstance(value, int | float) else len(json.dumps(value))


def is_finite(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(is_finite, value.values() if isinstance(value, dict) else value))
    if isinstance(value, torch.Tensor):
        return math.isfinite(value.sum()) or bool(value.isfinite().all())  # The first is much the quicker.
    return not isinstance(value, float) or math.isfinite(value)


def encode(record: Record) -> bytes:
    """A safetensors file: each tensor under its path, the rest of the record as JSON bytes, and a checksum."""
    from safetensors.torch import save

    tensors = {json.dumps(path): _copy(leaf) for path, leaf in leaves(record) if torch.is_tensor(leaf)}
    outline = json.dumps(map_leaves(lambda leaf: None if torch.is_tensor(leaf) else leaf, record))
    tensors[_OUTLINE] = torch.frombuffer(bytearray(outline.encode()), dtype=torch.uint8)
    return save(tensors | {_CHECKSUM: torch.tensor(_checksum(tensors))})


def decode(content: bytes) -> Record:
    """A ValueError if it is damaged."""
    from safetensors import SafetensorError
    from safetensors.torch import load

    try:
        tensors = load(content)
        if int(tensors.pop(_CHECKSUM).sum()) != _checksum(tensors):
            raise ValueError("The checksum does not match.")
        record = json.loads(tensors.pop(_OUTLINE).numpy().tobytes())
    except (SafetensorError, KeyError) as error:
        raise ValueError(error) from None
    for name, tensor in tensors.items():
        *parents, key = json.loads(name)
        node = record
        for parent in parents:
            node = node[parent]
        node[key] = _copy(tensor)
    return record


def _checksum(tensors: Tensors) -> int:
    """safetensors notices a file that was cut short, but not one whose numbers have changed."""
    total = 0
    for name, own in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {own.dtype} {list(own.shape)}".encode(), total)
        if own.numel():
            total = zlib.crc32(own.reshape(-1).view(torch.uint8).numpy().data, total)
    return total
