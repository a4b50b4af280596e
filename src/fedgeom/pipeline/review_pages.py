"""Gathers what each site's review page shows: its audit, earlier decisions and pictures. `write.py` calls it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from fedgeom.config.run import RunSettings
from fedgeom.core.random import Key
from fedgeom.core.samples import NO_DUPLICATE, Audit
from fedgeom.core.trust import verdicts_of
from fedgeom.data.groups import rows_by_value
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.partition import Partition
from fedgeom.reports.review_page import ReviewPage
from fedgeom.reports.thumbnails import side_for, thumbnail
from fedgeom.utils.lazy import np
from fedgeom.utils.prefetch import ahead
from fedgeom.utils.progress import Progress

_PICTURES_AT_REAL_SITES, _PICTURES_IN_SIMULATION = 10_000, 200
_PICTURES_AT_ONCE = 20_000
"""One table may hold every site's images. It is read through once for this many pictures, which bounds memory."""


@dataclass(frozen=True)
class ReviewPages:
    """The review pages of the audited sites. `audits` and `typicality` follow the order of each site's rows."""

    run: RunSettings
    partition: Partition
    audits: Mapping[str, Audit]
    typicality: Mapping[str, np.ndarray]

    def write(self, folder: RunFolder, progress: Progress) -> None:
        """Write each site's audit.html."""
        usual = _PICTURES_AT_REAL_SITES if self.run.split is None else _PICTURES_IN_SIMULATION
        most = usual if self.run.report.pictures is None else self.run.report.pictures
        for pages in self._batches(most):
            sides = {int(rows[at]): side_for(len(places)) for _, rows, places in pages for at in places}
            pictures = self._pictures(sides, progress)
            for page, rows, places in pages:
                shown = {at: picture for at in places if (picture := pictures.get(rows[at]))}
                page.write(folder.review(page.site), shown, list(self.partition.rows), self.run.is_simulated)

    def _batches(self, most: int) -> Iterator[list[tuple[ReviewPage, np.ndarray, list[int]]]]:
        """Yield pages in batches, each with its rows of the training data and the positions that get a picture."""
        partition, batch = self.partition, []
        with_excluded = rows_by_value(partition.train.text["site"]) if partition.review else {}
        for site in self.audits:
            rows = np.sort(with_excluded.get(site, self.partition.rows[site]))
            page = self._page(site, rows)
            batch.append((page, rows, page.pictured(most if partition.train.images else 0)))
            if sum(len(places) for *_, places in batch) >= _PICTURES_AT_ONCE:
                yield batch
                batch = []
        yield batch

    def _page(self, site: str, rows: np.ndarray) -> ReviewPage:
        partition, audit, given = self.partition, self.audits[site], self.partition.given[rows]
        used, decisions = (
            rows.searchsorted(self.partition.rows[site]),
            partition.review.decisions if partition.review else {},
        )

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
            typicality=spread(self.typicality[site], -np.inf),
            earlier={place: decisions[row] for place, row in enumerate(rows.tolist()) if row in decisions},
            key=Key(self.run.seed, "review", site),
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
