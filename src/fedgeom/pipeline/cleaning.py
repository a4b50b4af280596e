"""The steps of `fedgeom clean`: read the data as `fit` would, match the corrections, write a copy, and check it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from fedgeom.config.data import DataSettings
from fedgeom.core.record import Record
from fedgeom.data import checks
from fedgeom.data.cleaning.plan import plan, require_writable_form
from fedgeom.data.corrections.reading import Correction, read_corrections
from fedgeom.data.corrections.review import Review
from fedgeom.data.corrections.spreadsheet_names import Names
from fedgeom.data.dataset import Dataset, content_hash
from fedgeom.data.names import in_natural_order, loosely, tidy
from fedgeom.data.readers.formats import TABLE_SUFFIXES
from fedgeom.data.readers.inputs import Images, Texts
from fedgeom.data.readers.raw_dataset import RawDataset
from fedgeom.outputs.clean_folder import CleanFolder
from fedgeom.pipeline import read
from fedgeom.pipeline.featurizers.base import Features, Featurizer, images_at
from fedgeom.pipeline.featurizers.text import text_digest
from fedgeom.pipeline.featurizers.vectors import StoredEmbeddings, TableFeaturizer
from fedgeom.utils.errors import InputError, quote_names
from fedgeom.utils.files import require_writable
from fedgeom.utils.lazy import np
from fedgeom.utils.locks import locked
from fedgeom.utils.prefetch import ahead
from fedgeom.utils.progress import Progress


def clean(data: DataSettings, out: Path, new_classes: Collection[str], overwrite: bool, progress: Progress) -> Record:
    """Write the one site of `data` with its corrections applied into `out`, and return what changed."""
    ((name, source),) = (data.sites or {}).items()
    _require_apart(source, out)
    require_writable(out)
    raw = _read(data, progress)
    require_writable_form(source, raw)
    lines = [line for file in data.corrections for line in read_corrections(file, data)]
    lines = _of_these_sites(lines, set(raw.text["site"]), source, progress)
    rows = _hashed(raw, lines, progress)
    classes = _classes(rows, lines, data, new_classes, progress)
    review = Review.of(lines, rows, classes, data.rename_classes)
    for warning in (
        *review.warnings,
        *checks.emptied_classes(rows.text["label"], review.applied_to(rows.text["label"], classes)),
    ):
        progress.warn(warning)

    usable = np.setdiff1d(np.arange(len(raw)), [entry.row for entry in rows.skipped if entry.row is not None])
    labels, dropped = raw.text["label"].copy(), set(usable[review.excluded].tolist())
    labels[usable[review.settled]] = np.array(classes, object)[review.labels[review.settled]]
    relabelled = set(np.flatnonzero(labels != raw.text["label"]).tolist())
    written = range(len(raw)) if data.rename_classes else sorted(relabelled)
    changed = {row: labels[row] for row in written if labels[row] and row not in dropped}
    files = plan(source, raw, data.for_site(name), changed, dropped)
    if tables := [file for file, _ in raw.table.passed_over if file.lower().endswith(TABLE_SUFFIXES)]:
        progress.warn(f"{quote_names(tables)}: copied unchanged, so any paths and labels there may be out of date.")

    folder, digest = CleanFolder(out), f"{content_hash(repr((_stamps(raw), changed, sorted(dropped))).encode()):014x}"
    with locked(out):
        if folder.holds(digest, overwrite):
            progress.say(f"{out} is already done.")
        else:
            with folder.replacing(files.files, digest, progress) as staged:
                _require_labels(data, staged / files.data, np.delete(labels, sorted(dropped)))
    counts = {"rows": len(usable) - len(dropped), "relabelled": len(relabelled), "excluded": len(dropped)}
    return {"data": out / files.data, **counts}


def _require_apart(source: Any, out: Path) -> None:
    if not isinstance(source, Path):
        raise InputError("`clean` writes the form that the data came in, so it needs a path, not data in memory.")
    if source.resolve().is_relative_to(out.resolve()) or out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"One of {source} and {out} lies within the other. Choose an --out apart from the data.")


def _read(data: DataSettings, progress: Progress) -> RawDataset:
    sources, warnings = read.read_sources(data, data.site_column)
    for warning in warnings:
        progress.warn(warning)
    return next(iter(sources.values()))


def _of_these_sites(lines: list[Correction], sites: set[str], source: Path, progress: Progress) -> list[Correction]:
    """Select the lines for this data. Those of a single other site count if their hashes or the path bear that out."""
    names, named = Names(sites), {line.site for line in lines}
    ours = {cell for cell in named if names.exactly(cell) is not None or names.alike(cell)}
    is_evident = all(line.hash or line.site in source.absolute().parts for line in lines)
    if not ours and len(named) == len(sites) == 1 and is_evident:
        progress.say(f"The corrections are for the site {quote_names([*named])}, so {source} is taken to be its data.")
        return [line._replace(site=min(sites)) for line in lines]
    if named and not ours:
        raise InputError(
            f"The corrections are for {quote_names(in_natural_order(named))}, and the data is called "
            f"{quote_names(in_natural_order(sites))}. Say which site it is, as in {min(named)}=PATH, or add "
            "--site-column."
        )
    if others := in_natural_order(named - ours):
        progress.warn(f"The corrections for {quote_names(others)} are passed over, as this data has no such site.")
    return [line for line in lines if line.site in ours]


def _classes(
    rows: Dataset, lines: Sequence[Correction], data: DataSettings, new: Collection[str], progress: Progress
) -> list[str]:
    """Return the data's classes, and those of other sites that the corrections use.

    A line that a person typed cannot add a class that is spelled much like one of the data's, unless it is `new`.
    """
    present = in_natural_order([*rows.text["label"], *map(tidy, new)])
    names, renamed = Names(present), {loosely(tidy(old)) for old in data.rename_classes}
    unknown = [line for line in lines if line.label and names.exactly(line.label) is None]
    added = in_natural_order(
        line.label
        for line in unknown
        if not (names.alike(line.label) or loosely(line.label) in renamed or line.label == line.old_label)
        and (line.hash or not get_close_matches(line.label, present, cutoff=0.8))
    )
    if added:
        progress.warn(f"The corrections bring in {quote_names(added)}, which no row of this data had.")
    return [*present, *added]


def _hashed(raw: RawDataset, lines: Sequence[Correction], progress: Progress) -> Dataset:
    """Return the usable rows with the hashes that a fit gives them."""
    if isinstance(raw.inputs, Texts):
        return _TextHashes().transform(raw)
    if not isinstance(raw.inputs, Images):
        return (TableFeaturizer(knows_means=True) if raw.features else StoredEmbeddings()).transform(raw)
    named = {line.id for line in lines}
    return _ImageHashes(named if named <= set(raw.text["id"]) else set(raw.text["id"]), progress).transform(raw)


class _TextHashes(Featurizer):
    """Gives texts their hashes and no features, so that no encoder is needed."""

    def check(self, raw: RawDataset) -> None:
        pass

    def features(self, raw: RawDataset, rows: Sequence[int]) -> Iterator[Features | str]:
        assert isinstance(raw.inputs, Texts)
        for text in raw.inputs.values[rows]:
            yield Features([np.zeros(1)], content_hash(text_digest(text)))


class _ImageHashes(Featurizer):
    """Gives images their hashes and no features. Only those with the `wanted` ids are decoded, which is slow."""

    def __init__(self, wanted: Collection[str], progress: Progress) -> None:
        self._wanted, self._progress = wanted, progress

    def check(self, raw: RawDataset) -> None:
        pass

    def features(self, raw: RawDataset, rows: Sequence[int]) -> Iterator[Features | str]:
        from fedgeom.data.images.decoding import UnusableImageError, decode, pixel_digest

        def hashed(found: tuple[int, Any]) -> Features | str:
            row, image = found
            try:
                digest = content_hash(pixel_digest(decode(image))) if raw.text["id"][row] in self._wanted else row
            except UnusableImageError as error:
                return str(error)
            return Features([np.zeros(1)], digest)

        images = zip(rows, images_at(raw, rows), strict=True)
        with self._progress.bar("Checking images", len(rows)) as show, closing(ahead(hashed, images)) as results:
            for done, result in enumerate(results, 1):
                show(done)
                yield result


def _stamps(raw: RawDataset) -> list[tuple[str, int, int]]:
    """Return the name, size and time of each file that was read, which tell whether the data has changed."""
    files = [*raw.table.layout.files, *filter(None, raw.inputs.files if isinstance(raw.inputs, Images) else ())]
    return [(str(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _require_labels(data: DataSettings, written: Path, expected: np.ndarray) -> None:
    """Read the copy as a fit would, and refuse it unless it has the expected labels."""
    ((name, source),) = (data.sites or {}).items()
    try:
        raw = _read(data.model_copy(update={"sites": {name: written}, "rename_classes": {}}), Progress(False))
    except InputError as error:
        cause = f"could not be read: {str(error).replace(str(written), 'the copy')}"
    else:
        arrange: Any = Counter if raw.table.layout.form == "folder" else list  # Moved images are listed elsewhere.
        if arrange(map(loosely, raw.text["label"])) == arrange(map(loosely, expected)):
            return
        cause = (
            "did not read back with the corrected labels. Save the data as a plain table, or fit with --corrections."
        )
    raise InputError(f"Nothing was written, because the corrected copy of {source} {cause}")
