"""The figures of a site that the coordinator's report may show only with its consent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fedgeom.core.record import Record
from fedgeom.core.samples import Audit
from fedgeom.deployment.settings import Policy
from fedgeom.lazy import np


def disclosed(policy: Policy, labels: np.ndarray, audit: Audit | None) -> Record:
    """At a site. The labels are those of its training, among which no class is under the policy's minimum."""
    figures: Record = {}
    if policy.share_class_counts:
        figures["labels"] = np.column_stack(np.unique(labels, return_counts=True)).tolist()
    if policy.share_noise_rate and audit is not None:
        figures["flagged"] = int(audit.flagged.sum())
        if audit.calibrated:
            figures["noise_rate"] = round(float(audit.p_wrong.mean()), 6)
    return figures


def site_entries(rows: Mapping[str, int], figures: Mapping[str, Record], classes: int) -> list[Record]:
    """At the coordinator. A figure that cannot be right is left out, and does not cost everyone the report."""

    def is_sound(name: str, value: Any) -> bool:
        if name == "labels":
            pairs = value if isinstance(value, list) else [None]
            return all(
                isinstance(own, list) and [*map(type, own)] == [int, int] and 0 <= own[0] < classes for own in pairs
            )
        return (
            type(value) is int
            if name == "flagged"
            else name == "noise_rate" and type(value) is float and 0 <= value <= 1
        )

    return [
        {"name": site, "samples": count}
        | {name: own for name, own in figures.get(site, {}).items() if is_sound(name, own)}
        for site, count in rows.items()
    ]


def only_disclosed(details: Record, sites: Sequence[Record]) -> Record:
    """Some methods judge whole sites at the coordinator. Those verdicts are left out for a site that kept its own."""
    silent = [site["name"] for site in sites if "flagged" not in site]

    def without_them(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: own for key, own in value.items() if key not in silent}
        return [own for own in value if own not in silent] if isinstance(value, list) else value

    return {name: without_them(value) for name, value in details.items()}
