"""Gathers what each site's review page shows: its audit, earlier decisions, and pictures or texts.

`write.py` calls it for a run's sites, and `batch_audit.py` for new data.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from fedgeom.config.run import RunSettings
from fedgeom.core.random import Key
from fedgeom.core.samples import NO_DUPLICATE, Audit
from fedgeom.core.trust import verdicts_of
from fedgeom.data.dataset import INPUT_TEXT
from fedgeom.data.groups import rows_by_value
from fedgeom.outputs.review_files import ReviewFiles
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.partition import Partition
from fedgeom.pipeline.report_data import RowScores
from fedgeom.reports.review_page import ReviewPage, excerpt
from fedgeom.reports.thumbnails import side_for, thumbnail
from fedgeom.utils.lazy import np
from fedgeom.utils.prefetch import ahead
from fedgeom.utils.progress import Progress

PICTURES_AT_REAL_SITES, _PICTURES_IN_SIMULATION = 10_000, 200
_PICTURES_AT_ONCE = 20_000
"""One table may hold every site's images. It is read through once for this many pictures, which bounds memory."""


def write_review_pages(
    run: RunSettings,
    partition: Partition,
    audits: Mapping[str, Audit],
    scores: Mapping[str, RowScores],
    folder: RunFolder,
    progress: Progress,
) -> None:
    """Write the review page of each audited site of a run, and for a real site the record behind it too."""
    is_real, pages = run.split is None, run.report.pages
    if not (is_real or pages):
        return
    usual = PICTURES_AT_REAL_SITES if is_real else _PICTURES_IN_SIMULATION
    most = usual if run.report.pictures is None else run.report.pictures
    renames = {old: str(new) for old, new in run.data.rename_classes.items()}
    files = {site: ReviewFiles(folder.review(site), folder.review_record(site), pages, is_real) for site in audits}
    ReviewPages(partition, audits, scores, most, run.seed, run.is_simulated, renames).write(files, progress)


@dataclass(frozen=True)
class ReviewPages:
    """The review pages of the audited sites. `audits` and `scores` follow the order of each site's rows."""

    partition: Partition
    audits: Mapping[str, Audit]
    scores: Mapping[str, RowScores]
    most_pictures: int
    seed: int = 0
    simulated: bool = False
    renames: Mapping[str, str] = field(default_factory=dict)

    def write(self, files: Mapping[str, ReviewFiles], progress: Progress) -> None:
        """Write each site's page to its `files`."""
        originals = self.partition.train.files() if self.most_pictures else {}
        for pages in self._batches():
            sides = {
                int(rows[at]): side_for(len(places))
                for page, rows, places in pages
                if files[page.site].with_page
                for at in places
            }
            pictures = self._pictures(sides, progress)
            for page, rows, places in pages:
                data = page.data(list(self.partition.rows), self.simulated)
                shown = {at: pictures.get(rows[at]) for at in places}
                files[page.site].write(data, [*map(originals.get, rows.tolist())], shown, self._texts(page, rows))

    def _texts(self, page: ReviewPage, rows: np.ndarray) -> dict[int, str]:
        """Texts are small and cannot be opened from the page as files, so as many are shown as the limit allows."""
        if (texts := self.partition.train.text.get(INPUT_TEXT)) is None:
            return {}
        places = [*page.pictured(self.most_pictures), *page.queue[: self.most_pictures].tolist()]
        return {at: excerpt(texts[rows[at]]) for at in places if texts[rows[at]]}

    def _batches(self) -> Iterator[list[tuple[ReviewPage, np.ndarray, list[int]]]]:
        """Yield pages in batches, each with its rows of the training data and the positions that get a picture."""
        partition, batch = self.partition, []
        with_excluded = rows_by_value(partition.train.text["site"]) if partition.review else {}
        for site in self.audits:
            rows = np.sort(with_excluded.get(site, partition.rows[site]))
            page = self._page(site, rows)
            batch.append((page, rows, page.pictured(self.most_pictures if partition.train.images else 0)))
            if sum(len(places) for *_, places in batch) >= _PICTURES_AT_ONCE:
                yield batch
                batch = []
        yield batch

    def _page(self, site: str, rows: np.ndarray) -> ReviewPage:
        partition, audit, given = self.partition, self.audits[site], self.partition.given[rows]
        used, benefit = rows.searchsorted(partition.rows[site]), self.scores[site].benefit(audit)
        decisions = partition.review.decisions if partition.review else {}

        def spread(values: Any, if_excluded: Any) -> np.ndarray:
            whole = np.full(len(rows), if_excluded)
            whole[used] = values
            return whole

        no_class, duplicate_of = (fault.numpy() for fault in audit.faults())
        return ReviewPage(
            site=site,
            classes=partition.classes,
            ids=partition.train.text["id"][rows],
            hashes=partition.train.hashes[rows],
            given=given,
            suggested=spread(audit.suggested, given),
            p_wrong=spread(audit.p_wrong, 0.0),
            flagged=spread(audit.flagged, False),
            calibrated=audit.calibrated,
            no_class=spread(no_class, False),
            duplicate_of=spread(np.where(duplicate_of == NO_DUPLICATE, NO_DUPLICATE, used[duplicate_of]), NO_DUPLICATE),
            trust=audit.doubts and verdicts_of(audit.doubts),
            typicality=spread(self.scores[site].typicality, -np.inf),
            earlier={place: decisions[row] for place, row in enumerate(rows.tolist()) if row in decisions},
            key=Key(self.seed, "review", site),
            benefit=None if benefit is None else spread(benefit, 0.0),
            renames=self.renames,
        )

    def _pictures(self, sides: Mapping[int, int], progress: Progress) -> dict[int, str | None]:
        def shrunk(found: tuple[int, Any]) -> tuple[int, str | None]:
            return found[0], thumbnail(found[1], sides[found[0]])

        pictures: dict[int, str | None] = {}
        images = self.partition.train.images_of(sides)
        with progress.bar("Pictures for review", len(sides)) as show, closing(ahead(shrunk, images)) as made:
            for row, picture in made:
                pictures[row] = picture
                show(len(pictures))
        return pictures
