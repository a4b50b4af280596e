"""Builds reports from an output folder alone, to which a run may still be writing. `reports/` draws the pages."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from fedgeom.core import checkpoint
from fedgeom.core.record import Record
from fedgeom.outputs.audit_csv import read_audit
from fedgeom.outputs.audit_folder import AuditFolder
from fedgeom.outputs.results_csv import figures, tuning_figures, with_display_names
from fedgeom.outputs.review_rebuilding import rebuild_reviews
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.reports.exports import files_of
from fedgeom.reports.run_facts import RunFacts
from fedgeom.reports.run_page import write_run_page
from fedgeom.reports.site_page import SHOWN_FLAGS, write_site_page
from fedgeom.reports.study_page import write_study_page
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import read_json


def report_run(folder: RunFolder, facts: RunFacts, export: bool = False) -> None:
    """Write a run's report.html, and with `export` its tables and figures as files too."""
    pages = {site["name"]: folder.review(site["name"]) for site in facts.report_data["sites"]}
    reviews = {site: _address(page, folder.path) for site, page in pages.items() if page.exists()}
    site_reports = {site: _address(page, folder.path) for site in pages if (page := folder.site_report(site)).exists()}
    charts = write_run_page(folder.report, facts, reviews, site_reports, in_full=export)
    if export:
        folder.exports.replace(files_of(charts))


def report_sites(folder: RunFolder, summary: Record) -> None:
    """Write the report of each site that has figures for its accuracy. Its audit and model must be written first."""
    for site in (site for site in summary["sites"] if "accuracy" in site):
        name, review = site["name"], folder.review(site["name"])
        audit = read_audit(folder.audit(name), site["samples"]) if site.get("flagged") else []
        suspects = [row for row in audit if row["flagged"]][:SHOWN_FLAGS]
        address = review.name if review.exists() else None
        write_site_page(folder.site_report(name), summary, site, suspects, address, folder.site_model(name).exists())


def report_study(study: StudyFolder) -> None:
    """Write a study's report.html and its exports, with a row for every run that is planned or present."""
    plan = study.read_plan()
    folders = {folder.path.name: folder for folder in study.runs()}
    planned = {run["run"] for run in plan["runs"]}
    rows = [_with_outcome(run, folders.get(run["run"]), study) for run in plan["runs"]]
    rows += [
        _with_outcome(row_of(folder, {}, plan["swept"]), folder, study)
        for name, folder in folders.items()
        if name not in planned
    ]
    exhibits = write_study_page(
        study.report,
        plan["description"],
        with_display_names(rows, plan.get("display_names", {})),
        plan["swept"],
        history=lambda row: rounds_of(folders[row["run"]]),
        facts=lambda row: facts_of(folders[row["run"]]),
    )
    study.exports.replace(files_of(exhibits))


def rebuild(path: Path) -> Path:
    """Write the report and exports of a run or a study, and return the report's path.

    A finished run gets its review pages again. A study's runs get their pages only if they lack a current report.
    """
    run, study = RunFolder(path), StudyFolder(path)
    if study.manifest.exists():
        for folder in study.runs():
            if not (folder.finished and folder.report.exists()) and (facts := facts_of(folder)):
                if facts.summary:
                    rebuild_reviews(folder, facts.summary)
                report_run(folder, facts)
        report_study(study)
        return study.report
    if not run.manifest.exists():
        if (batch := AuditFolder(path)).manifest.exists() and (data := batch.review.read()):
            batch.review.rebuild(data)
            return batch.review.page
        if run.state.exists():
            raise InputError(f"{path} is a site's folder, whose run has not ended. The coordinator has its progress.")
        raise InputError(f"{path} holds no run and no study. Name the folder that was given as --out.")
    if (facts := facts_of(run)) is None:
        raise InputError(f"{run.report_data} is missing, so there is nothing to report. Has the run begun to train?")
    if facts.summary:
        run.remove_partial_files([site["name"] for site in facts.summary["sites"]])
        rebuild_reviews(run, facts.summary)
        report_sites(run, facts.summary)
    report_run(run, facts, export=True)
    return run.report


def facts_of(folder: RunFolder) -> RunFacts | None:
    """Return all that the folder knows of its run, or None if training has not begun."""
    summary = folder.read_summary() if folder.finished else None  # First, as report.json is complete before it is.
    if not folder.report_data.exists():
        is_site = isinstance(folder.read_manifest().get("deployment"), str)
        return RunFacts(_site_report_data(folder, summary), summary=summary) if summary and is_site else None
    try:
        progress = read_json(folder.checkpoint / checkpoint.LEDGER, checkpoint.FORMAT)["ledger"]
    except FileNotFoundError:
        progress = {}
    error = folder.read_manifest().get("error")
    return RunFacts(folder.read_report_data(), rounds_of(folder), summary, progress, error)


def row_of(folder: RunFolder, values: Record, swept: Sequence[str]) -> Record:
    """Return the run's row of results.csv, with a column for each `swept` key. `values` override the stored ones."""
    manifest = folder.read_manifest()
    known = manifest["identity"] | manifest["swept"] | values
    row = {"method": manifest["method"], "seed": manifest["seed"], **{key: known.get(key) for key in swept}}
    row["run"] = folder.path.name
    if "variant_of" in manifest:
        row["variant_of"] = manifest["variant_of"]
    if "tuning" in manifest:
        row |= tuning_figures(manifest["tuning"])
    if folder.finished:
        return row | figures(folder.read_summary()) | {"status": "done"}
    return row | {"status": "failed" if "error" in manifest else "unfinished", "error": manifest.get("error")}


def _site_report_data(folder: RunFolder, summary: Record) -> Record:
    """A deployed site has no report.json, so its summary and its audit stand in for one."""
    (site,), classes = summary["sites"], summary["classes"]
    data = {key: summary[key] for key in ("method", "seed", "classes", "settings", "versions")}
    data |= {"at_site": True, "simulated": False, "audited": "flagged" in site, "sites": [site]}
    data["costs"] = {site["name"]: {name: summary[name] for name in checkpoint.COSTS}}
    with suppress(FileNotFoundError, InputError):  # The reviewer may have saved audit.csv from a spreadsheet.
        lines = read_audit(folder.audit(site["name"]), site["samples"])
        labels, flags = (Counter(line["label"] for line in lines if line["flagged"] >= least) for least in (0, 1))
        data["sites"] = [site | {"labels": [(label, labels[name]) for label, name in enumerate(classes)]}]
        data["flags"] = [(label, flags[name]) for label, name in enumerate(classes) if flags[name]]
    return data


def _with_outcome(run: Record, folder: RunFolder | None, study: StudyFolder) -> Record:
    row = run | ({"status": "unfinished"} if folder is None else row_of(folder, {}, ()))
    summary = folder.read_summary() if folder and row["status"] == "done" else {}
    return row | {
        "test_rows": summary.get("test", {}).get("samples"),
        "validation_rows": summary.get("validation", {}).get("samples"),
        "wrong_rows": summary.get("detection", {}).get("errors"),
        "warnings": summary.get("warnings", ()),
        "page": _address(folder.report, study.path) if folder and folder.report.exists() else None,
    }


def rounds_of(folder: RunFolder) -> list[Record]:
    """Return the lines of the run's rounds.jsonl, of which there are none before its first checkpoint."""
    try:
        return [*map(json.loads, folder.rounds.read_bytes().splitlines())]
    except FileNotFoundError:
        return []
    except ValueError:
        raise InputError(f"{folder.rounds} is damaged. Restore it, or remove it to report without curves.") from None


def _address(page: Path, start: Path) -> str:
    return quote(page.relative_to(start).as_posix())
