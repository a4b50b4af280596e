"""Writes a finished run's review pages again, for `fedgeom report`."""

from __future__ import annotations

from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.core.samples import NO_DUPLICATE
from fedgeom.data.corrections.review import Decision
from fedgeom.outputs.audit_csv import NO_CLASS, read_audit
from fedgeom.outputs.review_files import ReviewFiles
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.reports.review_page import ReviewPage
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import np


def rebuild_reviews(folder: RunFolder, summary: Record) -> None:
    """Write the page of each site whose audit is in the folder, from the fullest source that is left.

    That is the page itself, then review.json, and last audit.csv, which has no hashes.
    """
    for site in summary["sites"]:
        files = ReviewFiles(folder.review(site["name"]), folder.review_record(site["name"]))
        data = files.read()
        if data is None and folder.audit(site["name"]).exists():
            page = _from_audit(folder, site, summary)
            data = page.data([each["name"] for each in summary["sites"]]) | {"hashes": [""] * len(page.ids)}
        if data is not None:
            files.rebuild(data | {"trust": site.get("trust"), "simulated": _is_simulated(summary)})


def _is_simulated(summary: Record) -> bool:
    return "split" in summary["settings"] or summary["settings"]["noise"]["kind"] != "none"


def _from_audit(folder: RunFolder, site: Record, summary: Record) -> ReviewPage:
    lines, changes = read_audit(folder.audit(site["name"]), site["samples"]), folder.read_changes(site["name"])
    numbers = {name: number for number, name in enumerate(summary["classes"])}
    unscored = {"p_wrong": 0.0, "flagged": False, "fault": "", "duplicate_of": "", "benefit": None}
    for change in changes:
        if change["change"] == "excluded":
            lines.append(
                unscored | {"id": change["id"], "label": change["old_label"], "suggested": change["old_label"]}
            )
    rows = {line["id"]: row for row, line in enumerate(lines)}

    def column(name: str) -> np.ndarray:
        return np.array([line[name] for line in lines], object if name == "id" else None)

    try:
        given, suggested = (np.array([numbers[line[name]] for line in lines]) for name in ("label", "suggested"))
        earlier = {rows[change["id"]]: _decision(change, numbers) for change in changes}
        given[[rows[change["id"]] for change in changes]] = [numbers[change["old_label"]] for change in changes]
    except KeyError as error:
        raise InputError(f"The lists beside {folder.audit(site['name'])} were edited: {error} is unknown.") from None
    has_benefit = lines[0]["benefit"] is not None
    return ReviewPage(
        site=site["name"],
        classes=summary["classes"],
        ids=column("id"),
        hashes=np.arange(len(lines)),
        given=given,
        suggested=suggested,
        p_wrong=column("p_wrong"),
        flagged=column("flagged"),
        calibrated="noise_rate" in site,
        no_class=column("fault") == NO_CLASS,
        duplicate_of=np.array([rows.get(line["duplicate_of"], NO_DUPLICATE) for line in lines]),
        trust=site.get("trust"),
        typicality=np.where(given == suggested, -column("p_wrong"), -np.inf),
        earlier=earlier,
        key=Key(summary["seed"], "review", site["name"]),
        benefit=np.array([line["benefit"] or 0 for line in lines]) if has_benefit else None,
    )


def _decision(change: Record, numbers: Record) -> Decision:
    if change["label"]:
        return Decision("settled", numbers[change["label"]])
    return Decision("exclude" if change["change"] == "excluded" else "unsure")
