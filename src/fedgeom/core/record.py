"""Records, which are the one kind of value that is stored or sent between a site and the coordinator.

A record is a dictionary whose values are tensors, JSON values or other records. It is never changed in place. Its
tensors are on the CPU unless its stage sets `keeps_on_device`. Every function here takes tensors on any device, and
`decode` always returns them on the CPU.
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from fedgeom.utils.lazy import torch

Record: TypeAlias = dict[str, Any]
"""A dictionary whose values are tensors, JSON values or other records.

Messages, replies and all saved state are records. Never change one in place: return a new one instead.
"""
Tensors: TypeAlias = "dict[str, torch.Tensor]"
"""A dictionary of tensors by name, such as a model's weights or the columns of a batch."""

_ALIGNMENT = 64
_OUTLINE, _CHECKSUM = "json", "crc32"


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to the corresponding leaves of records that have one structure, and return the results in it."""
    if isinstance(first, dict):
        return {key: map_leaves(function, first[key], *(other[key] for other in others)) for key in first}
    return function(first, *others)


def leaves(record: Record, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each value that is not itself a record, with the keys that lead to it, prefixed by `path`."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def on_cpu(record: Record) -> Record:
    """Return the record with every tensor on the CPU. Those that are there already are not copied."""
    return map_leaves(lambda leaf: leaf.cpu() if torch.is_tensor(leaf) else leaf, record)


def seal(record: Record) -> Record:
    """Return the record as it would come back from a disk or a network, but with its tensors on their device.

    Matrix products round differently for other strides and alignments, so a resumed run equals an unbroken one only if
    both compute on tensors that are laid out alike.

    Raises:
        TypeError: If a key is not text, or a value is neither a tensor nor JSON.
    """
    if not all(isinstance(key, str) for key in record):
        raise TypeError(f"A record's keys must be text, not {list(record)}.")
    return {key: _seal_value(value) for key, value in record.items()}


def _seal_value(value: Any) -> Any:
    """Seal one value. A tensor is copied only if it is a view, not contiguous or not aligned."""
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
    """Return a contiguous copy that is detached from any gradient."""
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def size_in_bytes(record: Record) -> int:
    """Return the record's payload in bytes. Names and framing are not counted, and a number counts as eight."""
    return sum(map(_size, record.values()))


def _size(value: Any) -> int:
    """Return the payload of one value in bytes."""
    if isinstance(value, torch.Tensor):
        return value.nbytes
    if isinstance(value, dict):
        return size_in_bytes(value)
    return 8 if isinstance(value, int | float) else len(json.dumps(value))


def is_finite(value: Any) -> bool:
    """Return whether every number in a record or a leaf is finite. A device is asked once, and not for each tensor."""
    on_device: list[torch.Tensor] = []

    def check(part: Any) -> bool:
        if isinstance(part, dict | list):
            return all(map(check, part.values() if isinstance(part, dict) else part))
        if not isinstance(part, torch.Tensor):
            return not isinstance(part, float) or math.isfinite(part)
        if part.is_cpu:
            return math.isfinite(part.sum()) or bool(part.isfinite().all())  # The first test is much quicker.
        on_device.append(part.flatten())
        return True

    return check(value) and (not on_device or bool(torch.cat(on_device).isfinite().all()))


def encode(record: Record) -> bytes:
    """Return the record as a safetensors file, with each tensor under its path, the rest as JSON, and a checksum."""
    from safetensors.torch import save

    tensors = {json.dumps(path): _copy(leaf.cpu()) for path, leaf in leaves(record) if torch.is_tensor(leaf)}
    outline = json.dumps(map_leaves(lambda leaf: None if torch.is_tensor(leaf) else leaf, record))
    tensors[_OUTLINE] = torch.frombuffer(bytearray(outline.encode()), dtype=torch.uint8)
    return save(tensors | {_CHECKSUM: torch.tensor(_checksum(tensors))})


def decode(content: bytes) -> Record:
    """Return the record that `encode` turned into these bytes. Raise `ValueError` if they are damaged."""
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
    """Return a CRC of all names, shapes and values. safetensors notices truncation, but not changed numbers."""
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return total
