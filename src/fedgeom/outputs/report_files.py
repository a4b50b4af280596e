"""Reports, built from an output folder alone. A run may still be writing to it."""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from fedgeom.core import checkpoint
from fedgeom.core.record import Record
from fedgeom.outputs.results_csv import figures
from fedgeom.outputs.run_folder import RunFolder, StudyFolder
from fedgeom.reports.exports import files_of
from fedgeom.reports.run_facts import RunFacts
from fedgeom.reports.run_page import write_run_page
from fedgeom.reports.study_page import write_study_page
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import read_json


def report_run(folder: RunFolder, facts: RunFacts, export: bool = False) -> None:
    pages = {site["name"]: folder.review(site["name"]) for site in facts.evidence["sites"]}
    reviews = {site: _address(page, folder.path) for site, page in pages.items() if page.exists()}
    charts = write_run_page(folder.report, facts, reviews, in_full=export)
    if export:
        folder.exports.replace(files_of(charts))


def report_study(home: StudyFolder) -> None:
    plan = home.read_plan()
    folders = {folder.path.name: folder for folder in home.runs()}
    planned = {run["run"]: run for run in plan["runs"]}
    rows = [_with_outcome(planned[name], folders.get(name), home) for name in planned]
    rows += [
        _with_outcome(row_of(own, {}, plan["swept"]), own, home) for name, own in folders.items() if name not in planned
    ]
    exhibits = write_study_page(
        home.report,
        plan["description"],
        rows,
        plan["swept"],
        history=lambda row: _rounds(folders[row["run"]]),
        facts=lambda row: facts_of(folders[row["run"]]),
    )
    home.exports.replace(files_of(exhibits))


def rebuild(path: Path) -> Path:
    """The report of a run or of a study, with its exports. A study's runs get theirs if they lack a current one."""
    run, home = RunFolder(path), StudyFolder(path)
    if home.manifest.exists():
        for folder in home.runs():
            if not (folder.finished and folder.report.exists()) and (facts := facts_of(folder)):
                report_run(folder, facts)
        report_study(home)
        return home.report
    if not run.manifest.exists():
        raise InputError(f"{path} holds no run and no study. Name the folder that was given as --out.")
    if (facts := facts_of(run)) is None:
        raise InputError(f"{run.evidence} is missing, so there is nothing to report. Has the run begun to train?")
    report_run(run, facts, export=True)
    return run.report


def facts_of(folder: RunFolder) -> RunFacts | None:
    """None if training has not begun."""
    summary = folder.read_summary() if folder.finished else None  # First, as the evidence is complete before it is.
    if not folder.evidence.exists():
        return None
    try:
        progress = read_json(folder.checkpoint / checkpoint.LEDGER, checkpoint.FORMAT)["ledger"]
    except FileNotFoundError:
        progress = {}
    error = folder.read_manifest().get("error")
    return RunFacts(folder.read_evidence(), _rounds(folder), summary, progress, error)


def row_of(folder: RunFolder, values: Record, swept: Sequence[str]) -> Record:
    """The run's row of results.csv."""
    manifest = folder.read_manifest()
    known = manifest["identity"] | manifest["swept"] | values
    row = {"method": manifest["method"], "seed": manifest["seed"], **{key: known.get(key) for key in swept}}
    row["run"] = folder.path.name
    if folder.finished:
        return row | figures(folder.read_summary()) | {"status": "done"}
    return row | {"status": "failed" if "error" in manifest else "unfinished", "error": manifest.get("error")}


def _with_outcome(run: Record, folder: RunFolder | None, home: StudyFolder) -> Record:
    row = run | ({"status": "unfinished"} if folder is None else row_of(folder, {}, ()))
    summary = folder.read_summary() if folder and row["status"] == "done" else {}
    return row | {
        "test_rows": summary.get("test", {}).get("samples"),
        "validation_rows": summary.get("validation", {}).get("samples"),
        "wrong_rows": summary.get("detection", {}).get("errors"),
        "warnings": summary.get("warnings", ()),
        "page": _address(folder.report, home.path) if folder and folder.report.exists() else None,
    }


def _rounds(folder: RunFolder) -> list[Record]:
    try:
        return [*map(json.loads, folder.rounds.read_bytes().splitlines())]
    except FileNotFoundError:
        return []
    except ValueError:
        raise InputError(f"{folder.rounds} is damaged. Restore it, or remove it to report without curves.") from None


def _address(page: Path, start: Path) -> str:
    return quote(page.relative_to(start).as_posix())
