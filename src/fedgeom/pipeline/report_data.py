"""report.json: what a run's report shows beyond the summary. With it, the report needs neither data nor model."""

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
from fedgeom.pipeline.partition import Federation
from fedgeom.pipeline.summary import versions
from fedgeom.utils.lazy import np

_BLOCK_ROWS = 8192


def census(federation: Federation) -> list[Record]:
    return [
        {"name": site, "samples": len(rows), "labels": sorted(Counter(federation.labels[rows].tolist()).items())}
        for site, rows in federation.rows.items()
    ]


def at_start(run: RunSettings, task: Task, sites: Sequence[Record], exchanges: int, warnings: Sequence[str]) -> Record:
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
    federation: Federation, ledger: Ledger, audits: Mapping[str, Audit], typical: Mapping[str, np.ndarray]
) -> Record:
    flagged = (federation.labels[federation.rows[site]][audit.flagged.numpy()] for site, audit in audits.items())
    return {
        "costs": ledger.by_site,
        "audited": bool(audits),
        "agreement": {site: float(np.isfinite(own).mean()) for site, own in typical.items()},
        "flags": sorted(Counter(label for own in flagged for label in own.tolist()).items()),
    }


def typicality(model: Classifier, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The log-odds that the model gives each row's label, or −∞ if it finds another class likelier."""
    odds = []
    for start in range(0, len(y), _BLOCK_ROWS):
        p, own = model.probabilities(x[start : start + _BLOCK_ROWS]), y[start : start + _BLOCK_ROWS, None]
        agrees, at_label = p.argmax(1) == own[:, 0], np.take_along_axis(p, own, 1)[:, 0]
        np.put_along_axis(p, own, 0, 1)
        odds.append(np.where(agrees, np.log(at_label + 1e-300) - np.log(p.sum(1) + 1e-300), -np.inf))
    return np.concatenate(odds)
