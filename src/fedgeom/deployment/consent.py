"""The figures that the coordinator's report shows only with a site's consent. They travel in the closing exchange."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from fedgeom.core.record import Record
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Findings
from fedgeom.deployment.settings import Policy
from fedgeom.utils.lazy import np
from fedgeom.utils.settings import Count, Settings, Share

_Difference = Annotated[float, Field(ge=-1, le=1)]
_Interval = Annotated[list[_Difference], Field(min_length=2, max_length=2)]


class _Accuracy(Settings):
    """The part of a site's `accuracy` that it may share. The recall of each class stays at the site."""

    alone: Share | None
    shared: Share | None
    adapted: Share | None
    source: Literal["test", "out-of-fold"]
    rows: Count
    intervals: dict[Literal["alone", "shared", "adapted"], _Interval]
    gain: _Difference = 0
    gain_interval: _Interval = Field([])


class _Disagreements(Settings):
    """How a site disagrees with the others, as `Audit.doubts` has it."""

    inputs: Literal["other-scale", "other-encoder"] | None = None
    labels: list[Annotated[list[str], Field(min_length=2, max_length=2)]] = Field([])


def disclosed(policy: Policy, labels: np.ndarray, audit: Audit | None, accuracy: Record | None) -> Record:
    """At a site, return its figures, given the labels that it trained on. `declarations.py` decides which leave."""
    figures: Record = {"shares_noise": policy.share_noise_rate, "samples": len(labels)}
    figures["labels"] = np.column_stack(np.unique(labels, return_counts=True)).tolist()
    if audit is not None:
        figures["flagged"] = int(audit.flagged.sum())
        if audit.calibrated:
            figures["noise_rate"] = round(float(audit.p_wrong.mean()), 6)
        figures |= {name: found for name, found in (audit.doubts or {}).items() if name == "disagreements"}
    if accuracy is not None:
        figures["accuracy"] = {key: value for key, value in accuracy.items() if key in _Accuracy.model_fields}
    return figures


def site_entries(rows: Mapping[str, int | None], figures: Mapping[str, Record], classes: int) -> list[Record]:
    """At the coordinator, return the summary's entry for each site, from its number of rows and its shared figures.

    Under `[privacy]`, `samples` is None unless the site shares it. A malformed figure is left out, so that one site
    cannot cost everyone the report.
    """

    def is_count_of_a_class(pair: Any) -> bool:
        return isinstance(pair, list) and [*map(type, pair)] == [int, int] and 0 <= pair[0] < classes

    checks: dict[str, Callable[[Any], bool]] = {
        "labels": lambda pairs: isinstance(pairs, list) and all(map(is_count_of_a_class, pairs)),
        "samples": lambda count: type(count) is int and count > 0,
        "flagged": lambda count: type(count) is int,
        "noise_rate": lambda rate: type(rate) is float and 0 <= rate <= 1,
        "disagreements": lambda found: _fits(_Disagreements, found),
        "accuracy": lambda found: _fits(_Accuracy, found) and ("gain" in found) == ("gain_interval" in found),
    }
    return [
        {"name": site, "samples": count}
        | {name: value for name, value in figures.get(site, {}).items() if name in checks and checks[name](value)}
        for site, count in rows.items()
    ]


def _fits(model: type[Settings], figures: Any) -> bool:
    try:
        model.model_validate(figures)
    except ValidationError:
        return False
    return True


def reportable(findings: Sequence[Findings], sites: Sequence[str], figures: Mapping[str, Record]) -> list[Findings]:
    """Return the findings that may be shown. A verdict on some sites tells of the others, so all must consent."""
    everyone = all(figures.get(site, {}).get("shares_noise") is True for site in sites)
    return [found for found in findings if everyone or not found.judges_sites]
