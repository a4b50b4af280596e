"""How replies are encoded at a site and combined at the coordinator.

The pipeline chooses one `Aggregation` for a run, and gives it to the runner and to every site. Methods never see it:
a stage only declares, in `uploads`, whether each field is summed, maximised or needed from each site. This module
has the plain aggregation, and `secure_sums.py` the masked one.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Protocol

from fedgeom.core.engine import Request
from fedgeom.core.record import Record, map_leaves
from fedgeom.core.stage import Stage
from fedgeom.utils.lazy import torch


class Aggregation(Protocol):
    """The four steps between the sites' replies and the one record that a stage's `apply` receives."""

    def setup(self, stage: Stage, cohort: Sequence[str]) -> Record:
        """At the coordinator, return what the cohort needs for encoding. It arrives as `Request.aggregation`."""

    def encode(self, stage: Stage, request: Request, reply: Record) -> Record:
        """At a site, return the reply in the form in which it leaves."""

    def add(self, stage: Stage, total: Record, site: str, encoded: Record) -> Record:
        """At the coordinator, return the running total, which starts empty, with one more site's reply in it.

        The runner calls this in site order, because a floating-point sum depends on its order.
        """

    def decode(self, stage: Stage, total: Record) -> Record:
        """At the coordinator, return the combined replies once the whole cohort has been added."""


class PlainAggregation:
    """Sends replies as they are and adds each as it arrives, so memory does not grow with the cohort."""

    def setup(self, stage: Stage, cohort: Sequence[str]) -> Record:
        """Return nothing, since plain replies need no preparation."""
        return {}

    def encode(self, stage: Stage, request: Request, reply: Record) -> Record:
        """Return the reply unchanged."""
        require_declared(stage, reply)
        return reply

    def add(self, stage: Stage, total: Record, site: str, encoded: Record) -> Record:
        """Combine each field with the total as the stage declares."""
        total = dict(total)
        for name, value in encoded.items():
            rule = stage.uploads[name].combine
            if rule == "each":
                total[name] = {**total.get(name, {}), site: value}
            elif name in total:
                total[name] = map_leaves(operator.add if rule == "sum" else _larger, total[name], value)
            else:
                total[name] = value
        return total

    def decode(self, stage: Stage, total: Record) -> Record:
        """Return the total unchanged."""
        return total


PLAIN: Aggregation = PlainAggregation()


def require_declared(stage: Stage, reply: Record) -> None:
    """At a site, raise `TypeError` if the reply has a field that the stage does not declare, so it never leaves."""
    if undeclared := [name for name in reply if name not in stage.uploads]:
        raise TypeError(f"Stage '{stage.name}' sent the field '{undeclared[0]}', which its `uploads` do not list.")


def _larger(first: Any, second: Any) -> Any:
    """Return the elementwise maximum of two tensors, or the larger of two numbers."""
    return torch.maximum(first, second) if torch.is_tensor(first) else max(first, second)
