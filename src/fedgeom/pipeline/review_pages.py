"""What a run leaves for each site alone: its audit, its review page, and what was skipped or changed there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from fedgeom.config.run import RunSettings
from fedgeom.core.random import Key
from fedgeom.core.samples import NO_DUPLICATE, Audit
from fedgeom.core.trust import spelt_out
from fedgeom.data.groups import rows_by_value
from fedgeom.outputs.audit_csv import write_audit
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.partition import POOLED, Federation
from fedgeom.reports.review_page import ReviewPage
from fedgeom.reports.thumbnails import side_for, thumbnail
from fedgeom.utils.lazy import np
from fedgeom.utils.prefetch import ahead
from fedgeom.utils.progress import Progress
from fedgeom.utils.spreadsheet import write_csv

_PICTURES_AT_REAL_SITES, _PICTURES_IN_SIMULATION = 10_000, 200
_PICTURES_AT_ONCE = 20_000
"""One table may hold every site's images. It is read through once for so many, which bounds the memory."""


def write_lists(folder: RunFolder, federation: Federation, audits: Mapping[str, Audit]) -> None:
    corpus = federation.corpus
    for site, rows in federation.rows.items():
        if site in audits:
            ids = corpus.train.text["id"][rows]
            write_audit(folder.audit(site), ids, federation.labels[rows], corpus.classes, audits[site])
        if skipped := [(row.id, row.reason) for row in corpus.train.skipped if row.site == site]:
            write_csv(folder.skipped(site), ("id", "reason"), skipped)
    for site, own in changes(federation).items():
        write_csv(folder.changes(site), ("id", "old_label", "label", "change"), own)
    elsewhere = [
        (role, row.id, row.reason)
        for role, data in {"train": corpus.train, **corpus.held_out}.items()
        for row in data.skipped
        if row.site not in federation.rows
    ]
    if elsewhere:
        write_csv(folder.skipped_elsewhere, ("data", "id", "reason"), elsewhere)


CHANGES = ("relabelled", "confirmed", "excluded", "unsure")


def changes(federation: Federation) -> dict[str, list[tuple[str, str, str, str]]]:
    """For each site that had corrections: each one's id, old label, new label, and which of `CHANGES` it made."""
    corpus, found = federation.corpus, dict[str, list[tuple[str, str, str, str]]]()
    for row, (verdict, label) in corpus.review.decisions.items() if corpus.review else ():
        old, new = corpus.classes[federation.given[row]], corpus.classes[label] if label >= 0 else ""
        change = {"exclude": "excluded", "unsure": "unsure"}.get(verdict, "confirmed" if old == new else "relabelled")
        site = corpus.train.text["site"][row]
        found.setdefault(site if site in federation.rows else POOLED, []).append(
            (corpus.train.text["id"][row], old, new, change)
        )
    return found


def count_changes(federation: Federation) -> dict[str, dict[str, int]]:
    counts = {site: Counter(change for *_, change in own) for site, own in changes(federation).items()}
    return {site: {name: own[name] for name in CHANGES} for site, own in counts.items()}


@dataclass(frozen=True)
class ReviewPages:
    run: RunSettings
    federation: Federation
    audits: Mapping[str, Audit]
    typicality: Mapping[str, np.ndarray]

    def write(self, folder: RunFolder, progress: Progress) -> None:
        usual = _PICTURES_AT_REAL_SITES if self.run.split is None else _PICTURES_IN_SIMULATION
        most = usual if self.run.report.pictures is None else self.run.report.pictures
        simulated = self.run.split is not None or self.run.noise.kind != "none"
        for pages in self._batches(most):
            sides = {int(rows[at]): side_for(len(places)) for _, rows, places in pages for at in places}
            pictures = self._pictures(sides, progress)
            for page, rows, places in pages:
                own = {at: picture for at in places if (picture := pictures.get(rows[at]))}
                page.write(folder.review(page.site), own, list(self.federation.rows), simulated)

    def _batches(self, most: int) -> Iterator[list[tuple[ReviewPage, np.ndarray, list[int]]]]:
        """Each page with its rows of the training data, and the places among them that get a picture."""
        corpus, batch = self.federation.corpus, []
        with_excluded = rows_by_value(corpus.train.text["site"]) if corpus.review else {}
        for site in self.audits:
            rows = np.sort(with_excluded.get(site, self.federation.rows[site]))
            page = self._page(site, rows)
            batch.append((page, rows, page.pictured(most if corpus.train.images else 0)))
            if sum(len(places) for *_, places in batch) >= _PICTURES_AT_ONCE:
                yield batch
                batch = []
        yield batch

    def _page(self, site: str, rows: np.ndarray) -> ReviewPage:
        corpus, audit, given = self.federation.corpus, self.audits[site], self.federation.given[rows]
        used, decisions = (
            rows.searchsorted(self.federation.rows[site]),
            corpus.review.decisions if corpus.review else {},
        )

        def spread(values: Any, if_excluded: Any) -> np.ndarray:
            whole = np.full(len(rows), if_excluded)
            whole[used] = values
            return whole

        no_class, duplicate_of = (own.numpy() for own in audit.faults())
        return ReviewPage(
            site=site,
            classes=corpus.classes,
            ids=corpus.train.text["id"][rows],
            hashes=corpus.train.hashes[rows],
            given=given,
            suggested=spread(audit.suggested, given),
            p_wrong=spread(audit.p_wrong, 0.0),
            flagged=spread(audit.flagged, False),
            calibrated=audit.calibrated,
            no_class=spread(no_class, False),
            duplicate_of=spread(np.where(duplicate_of == NO_DUPLICATE, NO_DUPLICATE, used[duplicate_of]), NO_DUPLICATE),
            trust=audit.doubts and spelt_out(audit.doubts),
            typicality=spread(self.typicality[site], -np.inf),
            earlier={place: decisions[row] for place, row in enumerate(rows.tolist()) if row in decisions},
            key=Key(self.run.seed, "review", site),
        )

    def _pictures(self, sides: Mapping[int, int], progress: Progress) -> dict[int, str | None]:
        def shrunk(found: tuple[int, Any]) -> tuple[int, str | None]:
            return found[0], thumbnail(found[1], sides[found[0]])

        pictures: dict[int, str | None] = {}
        images = self.federation.corpus.train.images_of(sides)
        with progress.bar("Pictures for review", len(sides)) as show, closing(ahead(shrunk, images)) as made:
            for row, picture in made:
                pictures[row] = picture
                show(len(pictures))
        return pictures
