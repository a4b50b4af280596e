"""summary.json: what a finished run has to say."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from fedgeom.core.checkpoint import Ledger
from fedgeom.core.errors import listing
from fedgeom.core.record import Record
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Findings
from fedgeom.lazy import np
from fedgeom.report import metrics
from fedgeom.study.federation import Federation
from fedgeom.study.folders import FORMAT
from fedgeom.study.settings import RunSettings
from fedgeom.study.site_files import CHANGES, count_changes

_TEST_LABELS = "Test labels can be wrong too, and each wrong one counts against a correct prediction."


def summarise(
    run: RunSettings,
    federation: Federation,
    ledger: Ledger,
    findings: Sequence[Findings],
    audits: Mapping[str, Audit],
    scores: Record,
    bytes_kept: int,
) -> Record:
    corpus = federation.corpus
    sites = [_site(name, federation, audits.get(name)) for name in federation.rows]
    warnings = [*corpus.warnings, *(text for each in findings for text in each.warnings)]
    if doubtful := [site["name"] for site in sites if site.get("noise_rate", 0) > 0.5]:
        warnings.append(
            f"Over half the labels look wrong at {listing(doubtful)}. Check that the classes are named alike "
            "at every site, and that the encoder suits the data, before trusting the flags there."
        )
    if "test" in scores and federation.truth is None:
        scores = scores | {"test": scores["test"] | {"note": _TEST_LABELS}}
    return {
        "format": FORMAT,
        "method": run.method,
        "seed": run.seed,
        "classes": corpus.classes,
        "encoder": corpus.encoder and corpus.encoder.as_record()["encoder"],
        "features": corpus.features,
        **scores,
        **_detection(federation, audits),
        "sites": sites,
        "warnings": warnings,
        "details": {name: value for each in findings for name, value in each.details.items()},
        "seconds": round(ledger.seconds, 3),
        "exchanges": ledger.exchanges,
        "bytes_up": ledger.bytes_up,
        "bytes_down": ledger.bytes_down,
        "bytes_kept": bytes_kept,
        "settings": run.described(),
        "versions": versions(),
    }


def versions() -> Record:
    return {"python": platform.python_version(), **{name: version(name) for name in ("fedgeom", "torch", "numpy")}}


def review_of(federation: Federation, before: Record | None) -> Record:
    """What the corrections changed, if there were any."""
    if federation.corpus.review is None:
        return {}
    sites = count_changes(federation)
    totals = {name: sum(own[name] for own in sites.values()) for name in CHANGES}
    return {"review": totals | {"sites": sites} | ({"before": before} if before else {})}


def _site(name: str, federation: Federation, audit: Audit | None) -> Record:
    rows = federation.rows[name]
    site: Record = {"name": name, "samples": len(rows)}
    if audit is not None:
        site["flagged"] = int(audit.flagged.sum())
        if audit.calibrated:
            site["noise_rate"] = round(float(audit.p_wrong.mean()), 6)
    if federation.truth is not None:
        site["realised_noise_rate"] = float(np.mean(federation.labels[rows] != federation.truth[rows]))
    return site


def _detection(federation: Federation, audits: Mapping[str, Audit]) -> Record:
    if federation.truth is None or not audits:
        return {}
    rows = np.concatenate([federation.rows[site] for site in audits])
    flagged = np.concatenate([audit.flagged for audit in audits.values()])
    p_wrong = np.concatenate([audit.p_wrong for audit in audits.values()])
    return {"detection": metrics.detection(federation.labels[rows] != federation.truth[rows], flagged, p_wrong)}
