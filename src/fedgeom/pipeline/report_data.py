"""The content of report.json, which is what a run's report shows beyond the summary.

With it, a report can be rebuilt without the data or the model. The trainers build it from these parts.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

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
    partition: Partition, ledger: Ledger, audits: Mapping[str, Audit], typicality: Mapping[str, np.ndarray]
) -> Record:
    """Return each site's costs and agreement with the model, and the number of flags by class."""
    flagged = (partition.labels[partition.rows[site]][audit.flagged.numpy()] for site, audit in audits.items())
    return {
        "costs": ledger.by_site,
        "audited": bool(audits),
        "agreement": {site: float(np.isfinite(odds).mean()) for site, odds in typicality.items()},
        "flags": sorted(Counter(label for labels in flagged for label in labels.tolist()).items()),
    }


def typicality(model: Classifier, partition: Partition, site: str) -> np.ndarray:
    """Return the log-odds that the model gives the label of each of a site's rows, or −∞ if it prefers another."""
    odds, rows = [], partition.rows[site]
    for block in np.split(rows, range(_BLOCK_ROWS, len(rows), _BLOCK_ROWS)):
        p, y = model.probabilities(partition.train.x[block]), partition.labels[block, None]
        agrees, at_label = p.argmax(1) == y[:, 0], np.take_along_axis(p, y, 1)[:, 0]
        np.put_along_axis(p, y, 0, 1)
        odds.append(np.where(agrees, np.log(at_label + 1e-300) - np.log(p.sum(1) + 1e-300), -np.inf))
    return np.concatenate(odds)
