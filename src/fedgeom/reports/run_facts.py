"""All that is known of one run, finished or not, in the form in which a report asks for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fedgeom.core.record import Record
from fedgeom.evaluation.intervals import wilson


class Part(NamedTuple):
    """A class or a domain of the held-out data."""

    name: str
    right: int
    rows: int

    @property
    def share(self) -> float:
        return self.right / self.rows

    @property
    def interval(self) -> list[float]:
        return wilson(self.right, self.rows)


@dataclass(frozen=True)
class RunFacts:
    evidence: Record
    """report.json."""
    rounds: Sequence[Record] = ()
    summary: Record | None = None
    """None until the run has finished."""
    progress: Record = field(default_factory=dict)
    """An unfinished run's ledger."""
    error: str | None = None

    @property
    def classes(self) -> list[str]:
        return self.evidence["classes"]

    @property
    def role(self) -> str | None:
        """Which held-out data the model was scored on."""
        return self.evidence["held_out"]["role"] if self.summary and "held_out" in self.evidence else None

    @property
    def scores(self) -> Record:
        return self.summary[self.role] if self.summary and self.role else {}

    @property
    def costs(self) -> Record:
        return self.summary or self.progress

    @cached_property
    def sites(self) -> list[Record]:
        final = {site["name"]: site for site in self.summary["sites"]} if self.summary else {}
        costs: Record = self.evidence["costs"] if self.summary else self.progress.get("by_site", {})
        alone = self.summary["details"].get("accuracy_by_site", {}) if self.summary else {}
        extras = {"agreement": self.evidence.get("agreement", {}), "accuracy": alone or self.scores.get("domains", {})}
        return [
            site
            | final.get(site["name"], {})
            | costs.get(site["name"], {})
            | {key: own[site["name"]] for key, own in extras.items() if site["name"] in own}
            for site in self.evidence["sites"]
        ]

    @property
    def site_figures(self) -> set[str]:
        """The keys that any of `sites` has."""
        return {key for site in self.sites for key in site}

    @cached_property
    def label_counts(self) -> Counter[int]:
        counts = Counter[int]()
        for site in self.evidence["sites"]:
            counts.update(dict(site.get("labels", ())))
        return counts

    @cached_property
    def confusion(self) -> dict[tuple[str, str], int]:
        """Held-out rows, by their label and the prediction."""
        if not self.role:
            return {}
        names = self.evidence["held_out"]["classes"]
        return {(names[true], names[said]): rows for true, said, rows in self.evidence["held_out"]["confusion"]}

    @cached_property
    def recalls(self) -> list[Part]:
        rows = Counter[str]()
        for (true, _), count in self.confusion.items():
            rows[true] += count
        return [Part(name, self.confusion.get((name, name), 0), count) for name, count in rows.items()]

    @cached_property
    def domains(self) -> list[Part]:
        rows = self.evidence["held_out"]["domains"] if self.role else {}
        return [Part(name, round(own * rows[name]), rows[name]) for name, own in self.scores.get("domains", {}).items()]
