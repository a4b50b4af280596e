"""The content of report.json, which is what a run's report shows beyond the summary.

With it, a report can be rebuilt without the data or the model. The trainers build it from these parts.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fedgeom.config.run import RunSettings
from fedgeom.core.checkpoint import Ledger
from fedgeom.core.record import Record
from fedgeom.core.samples import Audit
from fedgeom.methods.base import Task
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.run_folder import FORMAT
from fedgeom.pipeline.partition import Partition
from fedgeom.pipeline.summary import versions
from fedgeom.utils.lazy import np

_BLOCK_ROWS = 8192


def label_counts(partition: Partition) -> list[Record]:
    """Return each site's name, size, and pairs of a class number and its count."""
    return [
        {"name": site, "samples": len(rows), "labels": sorted(Counter(partition.labels[rows].tolist()).items())}
        for site, rows in partition.rows.items()
    ]


def at_start(run: RunSettings, task: Task, sites: Sequence[Record], exchanges: int, warnings: Sequence[str]) -> Record:
    """Return what is known before training, with `exchanges` as the number that is planned."""
    return {
        "format": FORMAT,
        "method": run.method,
        "seed": run.seed,
        "simulated": run.split is not None,
        "classes": task.classes,
        "sites": sites,
        "planned_exchanges": exchanges,
        "warnings": warnings,
        "settings": run.described(),
        "report": run.report.described(),
        "versions": versions(),
    }


def at_end(
    partition: Partition, ledger: Ledger, audits: Mapping[str, Audit], scores: Mapping[str, RowScores]
) -> Record:
    """Return each site's costs and agreement with the model, and the number of flags by class."""
    flagged = (partition.labels[partition.rows[site]][audit.flagged.numpy()] for site, audit in audits.items())
    return {
        "costs": ledger.by_site,
        "audited": bool(audits),
        "agreement": {site: float(np.isfinite(rows.typicality).mean()) for site, rows in scores.items()},
        "flags": sorted(Counter(label for labels in flagged for label in labels.tolist()).items()),
    }


class RowScores(NamedTuple):
    """What the final model makes of each of a site's rows. Both arrays are shaped (rows,)."""

    typicality: np.ndarray
    """The log-odds of the row's label, or −∞ if the model prefers another class."""
    concentration: np.ndarray
    """The sum of the squared probabilities of the other classes, given that the label is wrong."""

    def benefit(self, audit: Audit) -> np.ndarray | None:
        """Return how much a review of each row would teach the model, or None if the audit gives no probabilities.

        Training already treats a plainly wrong label as wrong, so a review tells it most where the true class is
        in doubt. The score is the Gini impurity of the posterior over the true class, 1 − Σ q².
        """
        p_wrong = audit.p_wrong.numpy()
        return 1 - (1 - p_wrong) ** 2 - p_wrong**2 * self.concentration if audit.calibrated else None


def row_scores(model: Classifier, partition: Partition, site: str) -> RowScores:
    """Score a site's rows, in the order of `partition.rows`."""
    rows = partition.rows[site]
    blocks = np.split(rows, range(_BLOCK_ROWS, len(rows), _BLOCK_ROWS))
    parts = (scores_of(model.probabilities(partition.train.x[block]), partition.labels[block]) for block in blocks)
    return RowScores(*map(np.concatenate, zip(*parts, strict=True)))


def scores_of(probabilities: np.ndarray, labels: np.ndarray) -> RowScores:
    """Score rows from their class probabilities, shaped (rows, classes), and their labels as class numbers."""
    is_label = np.arange(probabilities.shape[1]) == labels[:, None]
    others = np.where(is_label, 0, probabilities)
    rest = others.sum(1) + 1e-300
    odds = np.log(probabilities[is_label] + 1e-300) - np.log(rest)
    return RowScores(np.where(probabilities.argmax(1) == labels, odds, -np.inf), ((others / rest[:, None]) ** 2).sum(1))
