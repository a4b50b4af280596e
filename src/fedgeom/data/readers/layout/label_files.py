"""Finds the table in a folder that labels its images, such as `metadata.csv`, and weighs it against class folders."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedgeom.data.images.files import split_suffix
from fedgeom.data.images.tree import FileTree
from fedgeom.data.names import loosely
from fedgeom.data.readers import cells
from fedgeom.data.readers.formats import open_table
from fedgeom.data.readers.layout import splits
from fedgeom.data.readers.layout.codes import are_codes, with_names
from fedgeom.data.readers.layout.folders import is_no_class
from fedgeom.data.readers.layout.labels import find_labels, likely_columns, means_no_label
from fedgeom.data.readers.layout.pictures import PictureFinder
from fedgeom.data.readers.layout.request import Request
from fedgeom.data.readers.layout.search import PictureIndex, located
from fedgeom.data.readers.table import Table, plain
from fedgeom.data.readers.views import Concatenation, Selection, View
from fedgeom.utils.errors import InputError, quote_names

_NAMED_FOR_LABELS = re.compile(r"(?i)meta|label|annot|class|truth|train")
_OUR_COLUMNS = ({"id", "confidence"}, {"id", "p_wrong"}, {"id", "reason"}, {"embedding"}, {"site", "id", "decision"})
"""Predictions, audits, embeddings and corrections that were saved in a site's folder are not its labels."""
_MOST_TABLES = 200
_RELATED = 0.8
"""Folders whose commonest labels cover such a share of the images are the classes too, with some disagreement."""
_FILE = "image file"


class _Listing(NamedTuple):
    """A table whose rows name images of the folder."""

    name: str
    table: Table
    """With the column `_FILE`, which has each row's image as the folder names it."""
    labels: dict[str, str]
    """The label of each image that it lists, which is empty if it has no column that could be labels."""
    is_labelled: bool
    """Whether that column is known to be the labels, and is not only named like them."""

    @property
    def is_metadata(self) -> bool:
        """Whether it has the name by which Hugging Face takes a table's labels, whatever the folders are."""
        return Path(self.name).stem == "metadata"


class _Row(NamedTuple):
    image: str
    folder: str
    label: str


def open_in(tree: FileTree, name: str, request: Request) -> Table:
    """Open the table that has this name in a folder or an archive."""
    table = open_table(tree.file(name), name, request.options, request.expected, labelled=True)
    table.origin = str(tree.root / name)
    return table


class LabelFiles:
    """Looks for the labels of the `wanted` images, which are those of the `index` that are in the wanted split."""

    def __init__(self, index: PictureIndex, wanted: Sequence[str], request: Request) -> None:
        self._index, self._wanted, self._request = index, dict.fromkeys(wanted), request
        self._root = index.tree.root
        self._unreadable: list[str] = []
        self.used: list[str] = []
        """The names of the tables that the labels come from."""
        self.unlisted: list[tuple[str, str]] = []
        """The images that those tables do not list, each with that reason."""
        self.warnings: list[str] = []

    def table(self, names: Sequence[str], by_folders: Table | None) -> Table | None:
        """Return the one of these tables that gives the labels, or None if none does or the class folders do."""
        if named := self._request.options.label_file:
            listings = [self._named(named, names)]
        else:
            listings = list(self._listings(names))
            listings = [listing for listing in listings if listing.is_labelled] or listings
            if by_folders is not None and not self._overrule(listings, by_folders):
                return None
        if not listings:
            return None
        listed = Counter(image for listing in listings for image in listing.labels)
        if rivals := [listing.name for listing in listings if any(listed[image] > 1 for image in listing.labels)]:
            raise InputError(
                f"{self._root}: both '{rivals[0]}' and '{rivals[1]}' list its images. Choose with --set "
                f"data.label_file={rivals[0]} or --set data.label_file={rivals[1]}."
            )
        self.used = [listing.name for listing in listings]
        self.unlisted = [(name, f"it is not in {self.used[0]}") for name in self._wanted if name not in listed]
        parts = [listing.table for listing in listings]
        table = parts[0] if len(parts) == 1 else Concatenation(str(self._root), parts)
        table.image_column = _FILE
        return table

    def hints(self, names: Sequence[str]) -> list[str]:
        """Return sentences on the tables that a folder without labels has, or has beside it."""
        if self._unreadable or names:
            return self._unreadable[:1] or [f"None of its tables, {quote_names(names)}, lists its images."]
        beside = sorted(path.name for path in self._root.absolute().parent.glob("*.csv"))
        return [f"Beside it lie {quote_names(beside)}."] if beside else []

    def _named(self, name: str, names: Sequence[str]) -> _Listing:
        if name in names:
            table = open_in(self._index.tree, name, self._request)
        else:
            path = located(name, self._root, "label_file")
            table = open_table(path, name, self._request.options, self._request.expected, labelled=True)
        if (listing := self._listing(name, table)) is None:
            raise InputError(
                f"{table.origin} lists none of the images to read in {self._root}. Correct data.label_file."
            )
        return listing

    def _listings(self, names: Sequence[str]) -> Iterator[_Listing]:
        """Yield the tables that list wanted images. One of another split is passed over if the wanted split has one."""
        stems = {split_suffix(image)[0].rpartition("/")[2] for image in self._index.images}
        names = [name for name in names if Path(name).stem not in stems and "submission" not in name.lower()]
        by_split = {name: Path(name).stem for name in names if splits.role_of(Path(name).stem)}
        roles = {splits.role_of(stem) for stem in by_split.values()}
        asked = self._request.options.split or [self._request.split or "all"]
        if len(roles) > 1 and (wanted := roles & set(map(splits.role_of, asked))):
            names = [name for name in names if name not in by_split or splits.role_of(by_split[name]) in wanted]
        for name in sorted(names, key=lambda name: not _NAMED_FOR_LABELS.search(name))[:_MOST_TABLES]:
            try:
                if not len(table := open_in(self._index.tree, name, self._request)):
                    raise InputError(f"{table.origin} is empty: it has no rows.")
            except InputError as error:
                is_meant = _NAMED_FOR_LABELS.search(Path(name).name) and not name.lower().endswith(".txt")
                self._unreadable += [str(error)] if is_meant else []
                continue
            is_ours = any(columns <= set(map(plain, table.names)) for columns in _OUR_COLUMNS)
            if not is_ours and (listing := self._listing(name, table)):
                yield listing

    def _listing(self, name: str, table: Table) -> _Listing | None:
        request, index = self._request, self._index
        taken = [column for column in table.names if plain(column) in map(plain, request.label_names)]
        found = PictureFinder(table, request.options, index).listed(taken) if len(table) else None
        if found is None or not index.share_found(found[1]):
            return None
        column, listed = found
        files = index.locate(listed, table.origin, name)
        hidden = [] if plain(column) == "id" else [column]
        table = View(table, {_FILE: [file or path for file, path in zip(files, listed, strict=True)]}, hidden)
        if not any(file in self._wanted for file in files):
            return None
        if not all(kept := [file is None or file in self._wanted for file in files]):
            table = Selection(table, kept)
        labelled, label_column = find_labels(View(table), request, [_FILE])
        compared = label_column or next(iter(likely_columns(table)), None)
        named = with_names(labelled, [label_column] if label_column else [], request.options)
        labels = cells.texts(named, compared, len(table)) if compared else [""] * len(table)
        by_image = zip(table.cells(_FILE, len(table)), labels, strict=True)
        return _Listing(
            name, table, {file: label for file, label in by_image if file in self._wanted}, bool(label_column)
        )

    def _overrule(self, listings: Sequence[_Listing], by_folders: Table) -> bool:
        """Return whether the tables give the labels, and not the folders."""
        options = self._request.options
        images, names = (by_folders.cells(name, len(by_folders)) for name in ("image", options.label_column))
        classes = {name for name in set(names) if name and not means_no_label(name, options.missing_labels)}
        labels = {image: label for listing in listings for image, label in listing.labels.items() if label}
        are_batches = all(map(is_no_class, classes))
        if are_batches and self._unreadable and not listings:
            raise InputError(self._unreadable[0])
        self.warnings += [f"{problem} It is not used for labels." for problem in self._unreadable]
        if are_batches or (len(classes) == 1 and len(set(labels.values())) > 1):
            return True
        if listings and not labels:
            self.warnings.append(
                f"{self._root}: {listings[0].name} lists its images, but has no column '{options.label_column}', so "
                "the folders give the labels. If the table has them, name their column with --label-column."
            )
        rows = [
            _Row(*row, labels[row[0]])
            for row in zip(images, names, strict=True)
            if row[0] in labels and row[1] in classes
        ]
        if not rows or (2 * len(rows) < len(images) and not listings[0].is_metadata):
            return False
        return self._settle(rows, listings[0], by_folders.layout.class_level)

    def _settle(self, rows: Sequence[_Row], listing: _Listing, level: int | None) -> bool:
        """Return whether a table's labels beat folders that are named like classes. If either could, raise an error."""
        if not (row := next((row for row in rows if loosely(row.folder) != loosely(row.label)), None)):
            return False
        pairs = Counter((loosely(each.folder), loosely(each.label)) for each in rows)
        folders, labels = map(set, zip(*pairs, strict=True))
        problem = f"{self._root}: '{row.image}' is '{row.folder}' by its folder, but '{row.label}' in {listing.name}."
        for_folders = f"For the folders' labels, add --set data.class_level={level}."
        for_table = f"For the table's, add --set data.label_file={listing.name}"
        for_table += "." if listing.is_labelled else " and --label-column."

        if len(pairs) == len(folders) == len(labels) and not folders & labels:  # The same classes, named otherwise.
            if are_codes(labels) or are_codes(folders):
                return False
            by_table = listing.is_metadata and listing.is_labelled
        else:
            # Folders that say little about the labels are batches, whatever they are called.
            commonest = {folder: count for (folder, _), count in reversed(pairs.most_common())}
            are_related = folders & labels or (
                len(folders) == len(labels) and sum(commonest.values()) > _RELATED * len(rows)
            )
            by_table = listing.is_labelled and bool(_NAMED_FOR_LABELS.search(listing.name)) and not are_related
            if not by_table:
                raise InputError(f"{problem} {for_folders} {for_table}")
        used = f"The table is used. {for_folders}" if by_table else f"The folders' names are used. {for_table}"
        self.warnings.append(f"{problem} {used}")
        return by_table
