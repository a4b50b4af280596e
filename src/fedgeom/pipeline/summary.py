"""The content of summary.json. The trainers and a real site build it from these parts."""

from __future__ import annotations

import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from fedgeom.config.run import RunSettings
from fedgeom.core import schema
from fedgeom.core.record import Record
from fedgeom.core.samples import NO_DUPLICATE, Audit
from fedgeom.core.stage import Findings
from fedgeom.core.trust import verdicts_of
from fedgeom.evaluation import metrics
from fedgeom.models.classifier import Classifier
from fedgeom.outputs.run_folder import FORMAT
from fedgeom.pipeline.disagreements import disagreement_warnings
from fedgeom.pipeline.partition import POOLED, Partition
from fedgeom.utils.errors import quote_names
from fedgeom.utils.lazy import np

_CHANGES = ("relabelled", "confirmed", "excluded", "unsure")
_TEST_LABELS = "Test labels can be wrong too, and each wrong one counts against a correct prediction."


def summarise(
    run: RunSettings,
    model: Classifier,
    sites: Sequence[Record],
    costs: Record,
    findings: Sequence[Findings],
    scores: Record,
) -> Record:
    """Return the summary of a finished run, from its `site_entry` list, its costs, findings and held-out scores."""
    warnings = [text for each in findings for text in each.warnings]
    if doubtful := [site["name"] for site in sites if site.get("noise_rate", 0) > 0.5]:
        warnings.append(
            f"Over half the labels look wrong at {quote_names(doubtful)}. Check that the classes are named alike "
            "at every site, and that the encoder suits the data, before trusting the flags there."
        )
    warnings += disagreement_warnings(sites)
    if "test" in scores and "realised_noise_rate" not in sites[0]:
        scores = scores | {"test": scores["test"] | {"note": _TEST_LABELS}}
    return {
        "format": FORMAT,
        "method": run.method,
        "seed": run.seed,
        "classes": model.classes,
        "encoder": model.encoder and model.encoder.as_record()["encoder"],
        **schema.as_record(model.features),
        **scores,
        "sites": sites,
        "warnings": warnings,
        "details": {name: value for each in findings for name, value in each.details.items()},
        **{name: round(cost, 3) for name, cost in costs.items() if name != "by_site"},
        "settings": run.described(),
        "versions": versions(),
    }


def versions() -> Record:
    """Return the versions of Python and of the libraries on which results depend."""
    return {"python": platform.python_version(), **{name: version(name) for name in ("fedgeom", "torch", "numpy")}}


def changes(partition: Partition) -> dict[str, list[tuple[str, str, str, str]]]:
    """Return, for each site that had corrections, each one's id, old label, new label and kind of change."""
    classes, text, found = partition.classes, partition.train.text, dict[str, list[tuple[str, str, str, str]]]()
    for row, (verdict, label) in partition.review.decisions.items() if partition.review else ():
        old, new = classes[partition.given[row]], classes[label] if label >= 0 else ""
        change = {"exclude": "excluded", "unsure": "unsure"}.get(verdict, "confirmed" if old == new else "relabelled")
        site = text["site"][row] if text["site"][row] in partition.rows else POOLED
        found.setdefault(site, []).append((text["id"][row], old, new, change))
    return found


def review_counts(partition: Partition) -> Record:
    """Return the summary's entry `review`, which counts the kinds of change, or nothing without corrections."""
    if partition.review is None:
        return {}
    counts = {site: Counter(change for *_, change in rows) for site, rows in changes(partition).items()}
    sites = {site: {name: count[name] for name in _CHANGES} for site, count in counts.items()}
    return {"review": {name: sum(count[name] for count in counts.values()) for name in _CHANGES} | {"sites": sites}}


def site_entry(name: str, partition: Partition, audit: Audit | None) -> Record:
    """Return one site's entry in the summary: its size, what its audit found, and in a simulation its true noise."""
    rows = partition.rows[name]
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
            site["trust"] = verdicts_of(audit.doubts)
            site |= {name: found for name, found in audit.doubts.items() if name == "disagreements"}
    if partition.truth is not None:
        site["realised_noise_rate"] = float(np.mean(partition.labels[rows] != partition.truth[rows]))
    return site


def detection_scores(partition: Partition, audits: Mapping[str, Audit]) -> Record:
    """Score the audits of all sites together against the true labels, if those are known."""
    if partition.truth is None or not audits:
        return {}
    rows = np.concatenate([partition.rows[site] for site in audits])
    flagged = np.concatenate([audit.flagged for audit in audits.values()])
    p_wrong = np.concatenate([audit.p_wrong for audit in audits.values()])
    return {"detection": metrics.detection(partition.labels[rows] != partition.truth[rows], flagged, p_wrong)}
