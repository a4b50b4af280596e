"""The figures of a site that the coordinator's report may show only with its consent."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fedgeom.core.record import Record
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Findings
from fedgeom.deployment.settings import Policy
from fedgeom.utils.lazy import np


def disclosed(policy: Policy, labels: np.ndarray, audit: Audit | None) -> Record:
    """At a site. The labels are those of its training, among which no class is under the policy's minimum."""
    figures: Record = {"shares_noise": policy.share_noise_rate}
    if policy.share_class_counts:
        figures["labels"] = np.column_stack(np.unique(labels, return_counts=True)).tolist()
    if policy.share_noise_rate and audit is not None:
        figures["flagged"] = int(audit.flagged.sum())
        if audit.calibrated:
            figures["noise_rate"] = round(float(audit.p_wrong.mean()), 6)
    return figures


def site_entries(rows: Mapping[str, int], figures: Mapping[str, Record], classes: int) -> list[Record]:
    """At the coordinator. A figure that cannot be right is left out, and does not cost everyone the report."""

    def is_count_of_a_class(pair: Any) -> bool:
        return isinstance(pair, list) and [*map(type, pair)] == [int, int] and 0 <= pair[0] < classes

    checks: dict[str, Callable[[Any], bool]] = {
        "labels": lambda pairs: isinstance(pairs, list) and all(map(is_count_of_a_class, pairs)),
        "flagged": lambda count: type(count) is int,
        "noise_rate": lambda rate: type(rate) is float and 0 <= rate <= 1,
    }
    return [
        {"name": site, "samples": count}
        | {name: own for name, own in figures.get(site, {}).items() if name in checks and checks[name](own)}
        for site, count in rows.items()
    ]


def showable(findings: Sequence[Findings], sites: Sequence[str], figures: Mapping[str, Record]) -> list[Findings]:
    """A method's verdict on some sites says something of the others, so it takes everyone's consent."""
    everyone = all(figures.get(site, {}).get("shares_noise") is True for site in sites)
    return [own for own in findings if everyone or not own.judges_sites]
