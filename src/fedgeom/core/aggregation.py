"""Combining the sites' replies as they arrive, so that memory does not grow with the cohort."""

import operator
from typing import Any

from fedgeom.core.record import Record, map_leaves
from fedgeom.core.stage import Stage
from fedgeom.utils.lazy import torch


def add_reply(combined: Record, stage: Stage, site: str, reply: Record) -> Record:
    """Fold in one reply. Call it in site order: a floating-point sum depends on its order."""
    combined = dict(combined)
    for name, value in reply.items():
        if name not in stage.uploads:
            raise TypeError(f"Stage '{stage.name}' sent the field '{name}', which its `uploads` do not list.")
        rule = stage.uploads[name].combine
        if rule == "each":
            combined[name] = {**combined.get(name, {}), site: value}
        elif name in combined:
            combined[name] = map_leaves(operator.add if rule == "sum" else _larger, combined[name], value)
        else:
            combined[name] = value
    return combined


def _larger(first: Any, second: Any) -> Any:
    return torch.maximum(first, second) if torch.is_tensor(first) else max(first, second)
