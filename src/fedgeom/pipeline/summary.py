"""summary.json: what a finished run has to say."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from fedgeom.config.run import RunSettings
from fedgeom.core.record import Record
from fedgeom.core.samples import NO_DUPLICATE, Audit
from fedgeom.core.stage import Findings
from fedgeom.core.trust import spelt_out
from fedgeom.evaluation import metrics
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.run_folder import FORMAT
from fedgeom.pipeline.partition import Federation
from fedgeom.pipeline.review_pages import CHANGES, count_changes
from fedgeom.utils.errors import quote_names
from fedgeom.utils.lazy import np

_TEST_LABELS = "Test labels can be wrong too, and each wrong one counts against a correct prediction."


def summarise(
    run: RunSettings,
    model: Classifier,
    sites: Sequence[Record],
    costs: Record,
    findings: Sequence[Findings],
    scores: Record,
) -> Record:
    warnings = [text for each in findings for text in each.warnings]
    if doubtful := [site["name"] for site in sites if site.get("noise_rate", 0) > 0.5]:
        warnings.append(
            f"Over half the labels look wrong at {quote_names(doubtful)}. Check that the classes are named alike "
            "at every site, and that the encoder suits the data, before trusting the flags there."
        )
    if "test" in scores and "realised_noise_rate" not in sites[0]:
        scores = scores | {"test": scores["test"] | {"note": _TEST_LABELS}}
    return {
        "format": FORMAT,
        "method": run.method,
        "seed": run.seed,
        "classes": model.classes,
        "encoder": model.encoder and model.encoder.as_record()["encoder"],
        "features": model.features,
        **scores,
        "sites": sites,
        "warnings": warnings,
        "details": {name: value for each in findings for name, value in each.details.items()},
        **{name: round(cost, 3) for name, cost in costs.items() if name != "by_site"},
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


def site_entry(name: str, federation: Federation, audit: Audit | None) -> Record:
    rows = federation.rows[name]
    site: Record = {"name": name, "samples": len(rows)}
    if audit is not None:
        site["flagged"] = int(audit.flagged.sum())
        if audit.calibrated:
            site["noise_rate"] = round(float(audit.p_wrong.mean()), 6)
        if audit.doubts is not None:
            no_class, duplicate_of = audit.faults()
            site |= {
                "no_class": int((no_class & (duplicate_of == NO_DUPLICATE)).sum()),
                "near_duplicates": int((duplicate_of != NO_DUPLICATE).sum()),
            }
            site["trust"] = spelt_out(audit.doubts)
    if federation.truth is not None:
        site["realised_noise_rate"] = float(np.mean(federation.labels[rows] != federation.truth[rows]))
    return site


def detection_of(federation: Federation, audits: Mapping[str, Audit]) -> Record:
    if federation.truth is None or not audits:
        return {}
    rows = np.concatenate([federation.rows[site] for site in audits])
    flagged = np.concatenate([audit.flagged for audit in audits.values()])
    p_wrong = np.concatenate([audit.p_wrong for audit in audits.values()])
    return {"detection": metrics.detection(federation.labels[rows] != federation.truth[rows], flagged, p_wrong)}
