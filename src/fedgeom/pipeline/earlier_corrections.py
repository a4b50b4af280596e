"""Notices when a run that replaces another lacks some of its corrections. `lifecycle.py` and a real site call it."""

from __future__ import annotations

from contextlib import suppress

from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.partition import Partition
from fedgeom.reports.wording import counted, quoted, series
from fedgeom.utils.errors import InputError


def dropped_corrections(folder: RunFolder, partition: Partition) -> list[str]:
    """Return a warning if the folder's run had corrections for rows that are still there, and now have none.

    A row whose file has meanwhile taken over the corrected label has lost nothing, and does not count.
    """
    ids, decided = partition.train.text["id"], partition.review.decisions if partition.review else {}
    counts = {}
    for site, rows in partition.rows.items():
        changes = []
        with suppress(InputError):  # A damaged folder must not stand in the way of replacing it.
            changes = [change for change in folder.read_changes(site) if change["change"] != "unsure"]
        if changes:
            labels = {ids[row]: partition.classes[partition.given[row]] for row in rows.tolist() if row not in decided}
            counts[site] = sum(labels.get(change["id"]) == change["old_label"] for change in changes)
    dropped = [f"{counted(count, 'correction')} at {quoted(site)}" for site, count in counts.items() if count]
    remedy = "Corrections do not carry over: to keep them, give every site's latest file with --corrections."
    return [f"This run drops {series(dropped)}, which the run that it replaces had. {remedy}"] if dropped else []
