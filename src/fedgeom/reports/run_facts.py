"""All that is known of one run, finished or not. The run's page and the study's page take their figures from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fedgeom.core.record import Record
from fedgeom.evaluation.intervals import wilson


class Part(NamedTuple):
    """A class or a domain of the held-out data, with the number of its rows that the model got right."""

    name: str
    right: int
    rows: int

    @property
    def share(self) -> float:
        """The share of the rows that the model got right."""
        return self.right / self.rows

    @property
    def interval(self) -> list[float]:
        """Wilson's 95% interval for `share`."""
        return wilson(self.right, self.rows)


@dataclass(frozen=True)
class RunFacts:
    """The stored records of a run, and the figures that follow from them."""

    report_data: Record
    """The content of report.json."""
    rounds: Sequence[Record] = ()
    summary: Record | None = None
    """The content of summary.json, which is None until the run has finished."""
    progress: Record = field(default_factory=dict)
    """The ledger of an unfinished run."""
    error: str | None = None

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of their numbers."""
        return self.report_data["classes"]

    @property
    def role(self) -> str | None:
        """The held-out data on which the model was scored: `test`, `validation` or None."""
        return next((role for role in ("test", "validation") if role in (self.summary or {})), None)

    @property
    def at_site(self) -> bool:
        """Whether this is a deployed site's view of the run, which has the coordinator's scores but no counts."""
        return bool(self.report_data.get("at_site"))

    @property
    def scores(self) -> Record:
        """The model's scores on the held-out data, which are empty if there is none."""
        return self.summary[self.role] if self.summary and self.role else {}

    @property
    def costs(self) -> Record:
        """The record that has the run's exchanges, bytes and seconds so far."""
        return self.summary or self.progress

    @cached_property
    def sites(self) -> list[Record]:
        """For each site, all that the report data, the summary and the ledger say of it."""
        final = {site["name"]: site for site in self.summary["sites"]} if self.summary else {}
        costs: Record = self.report_data["costs"] if self.summary else self.progress.get("by_site", {})
        alone = self.summary["details"].get("accuracy_by_site", {}) if self.summary else {}
        extras = {
            "agreement": self.report_data.get("agreement", {}),
            "domain_accuracy": alone or self.scores.get("domains", {}),
        }
        return [
            site
            | final.get(site["name"], {})
            | costs.get(site["name"], {})
            | {key: by_site[site["name"]] for key, by_site in extras.items() if site["name"] in by_site}
            for site in self.report_data["sites"]
        ]

    @property
    def site_figures(self) -> set[str]:
        """The keys that any of `sites` has."""
        return {key for site in self.sites for key in site}

    @cached_property
    def label_counts(self) -> Counter[int]:
        """The number of training rows by class number, over the sites that share their counts."""
        counts = Counter[int]()
        for site in self.report_data["sites"]:
            counts.update(dict(site.get("labels", ())))
        return counts

    @cached_property
    def confusion(self) -> dict[tuple[str, str], int]:
        """The number of held-out rows for each pair of label and prediction."""
        if not (self.role and "held_out" in self.report_data):
            return {}
        names = self.report_data["held_out"]["classes"]
        return {(names[true], names[said]): rows for true, said, rows in self.report_data["held_out"]["confusion"]}

    @cached_property
    def recalls(self) -> list[Part]:
        """The recall of each class that occurs in the held-out data."""
        rows = Counter[str]()
        for (true, _), count in self.confusion.items():
            rows[true] += count
        return [Part(name, self.confusion.get((name, name), 0), count) for name, count in rows.items()]

    @cached_property
    def by_class(self) -> list[Record]:
        """Each class's `name`, and as far as known its `recall`, `precision`, `held_out` rows, `labels` and `flags`."""
        predicted = Counter[str]()
        for (_, name), count in self.confusion.items():
            predicted[name] += count
        figures = {
            "recall": self.scores.get("recall", {}),
            "precision": {name: self.confusion.get((name, name), 0) / count for name, count in predicted.items()},
            "held_out": {part.name: part.rows for part in self.recalls},
        }
        if all("labels" in site for site in self.sites):
            figures["labels"] = {name: self.label_counts[label] for label, name in enumerate(self.classes)}
        if self.report_data.get("audited") and "flags" in self.report_data:
            flags = dict(self.report_data["flags"])
            figures["flags"] = {name: flags.get(label, 0) for label, name in enumerate(self.classes)}
        return [
            {"name": name} | {key: values[name] for key, values in figures.items() if name in values}
            for name in dict.fromkeys([*self.classes, *figures["recall"]])
        ]

    @cached_property
    def domains(self) -> list[Part]:
        """The accuracy in each domain of the held-out data."""
        if not self.confusion:
            return []
        rows = self.report_data["held_out"]["domains"]
        return [
            Part(name, round(share * rows[name]), rows[name]) for name, share in self.scores.get("domains", {}).items()
        ]
