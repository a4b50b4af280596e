"""Joins what a table lists to image files by name, for tables whose paths or ids do not lead to them directly."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from urllib.parse import unquote

from fedgeom.data.images.files import has_image_suffix, split_suffix
from fedgeom.data.images.masks import is_mask_folder
from fedgeom.data.images.paths import portable, several_files, with_suffix
from fedgeom.data.images.tree import FileTree, is_tree, open_tree, walk
from fedgeom.data.names import tidy
from fedgeom.data.readers.formats import as_typed
from fedgeom.data.readers.layout.splits import role_of, words_in
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Table
from fedgeom.utils.errors import InputError

PICTURE_WORD = re.compile(r"(?i)image|img|photo|picture|jpe?g|png|scan|(?<![a-z])(?:file|path|pics?\b|frame)")
_ANNOTATION_FOLDER = re.compile(r"(?i)label|annot|meta|csv|list|split|truth|table|imagesets")
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]*$)")
"""Label Studio puts this before the name of each uploaded file."""
_LEAST_SEARCHED, _SEARCHED_PER_ROW = 50_000, 30
_SAMPLE = 200
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0)?")


class PictureIndex:
    """The `images` of a tree, looked up by the end of their path, in any case and with or without a suffix."""

    def __init__(
        self, tree: FileTree, images: Sequence[str], suffix: str | None, preferred: Collection[str] = ()
    ) -> None:
        """Of several files that match a row, one with the `suffix` or among the `preferred` is taken."""
        self.tree, self.images = tree, images
        self._suffix, self._preferred = suffix, preferred
        self._by_depth: dict[int, dict[str, list[str]]] = {}

    def share_found(self, listed: Sequence[str]) -> float:
        """Return the share of the listed paths or ids that some file has the name of, judged by a sample."""
        sample = sample_of(listed)
        return sum(bool(self._matches(path, 1)) for path in sample) / max(len(sample), 1)

    def locate(self, listed: Sequence[str], origin: str, table: str) -> list[str | None]:
        """Return the image that each path or id means, or None. A row that could mean two raises an `InputError`.

        As many of the paths' last folders must match as do in most rows, so that no row finds a namesake by chance.
        `table` is the name that the table has, or would have, in the tree.
        """
        sample, depth = [path for path in sample_of(listed) if self._matches(path, 1)], 1
        while 2 * sum(portable(p).count("/") >= depth and bool(self._matches(p, depth + 1)) for p in sample) > len(
            sample
        ):
            depth += 1
        found: list[str | None] = []
        first_listed: dict[str, str] = {}
        for path in listed:
            matches = self._matches(path, depth) if path else []
            if len(matches) > 1 and len(matches := self._narrowed(matches, path, table)) > 1:
                raise several_files(origin, path, [str(self.tree.root / name) for name in matches])
            if matches and _key(other := first_listed.setdefault(matches[0], path), 99) != _key(path, 99):
                raise InputError(
                    f"{origin} lists '{other}' and '{path}', and the only such file is {self.tree.root / matches[0]}. "
                    "Say where the images are with --set data.image_folder=FOLDER."
                )
            found.append(matches[0] if matches else None)
        return found

    def _matches(self, listed: str, depth: int) -> list[str]:
        path = portable(listed)
        depth = min(depth, path.removeprefix("./").count("/") + 1)
        if depth not in self._by_depth:
            self._by_depth[depth] = {}
            for name in self.images:
                self._by_depth[depth].setdefault(_key(name, depth), []).append(name)
        for respell in _SPELLINGS:
            suffix = split_suffix(path := respell(path))[1]
            alike = self._by_depth[depth].get(_key(path, depth), ())
            if matches := [name for name in alike if not suffix or split_suffix(name)[1] == suffix]:
                return matches
        return []

    def _narrowed(self, matches: list[str], listed: str, table: str) -> list[str]:
        """Apply each preference in turn that leaves any file."""
        folder, slash, table_name = table.rpartition("/")
        path, role, words = split_suffix(portable(listed))[0], role_of(table_name), set(words_in(Path(table).stem))
        preferences: tuple[Callable[[str], object], ...] = (
            lambda name: split_suffix(name)[0] == folder + slash + path,
            lambda name: name in self._preferred,
            lambda name: slash and name.startswith(folder + slash),
            lambda name: not is_mask_folder(name.rpartition("/")[0]),
            lambda name: role and role in map(role_of, name.split("/")[:-1]),
            lambda name: {
                word for word in words & set(words_in(name.rpartition("/")[0])) if not PICTURE_WORD.match(word)
            },
            lambda name: f"/{split_suffix(name)[0]}".endswith("/" + path.rpartition("/")[2]),
        )
        matches = with_suffix(matches, self._suffix)
        for is_preferred in preferences:
            matches = list(filter(is_preferred, matches)) or matches
        return matches


def sample_of(listed: Sequence[str]) -> list[str]:
    """Return some of the cells that are not empty, from all over a column."""
    return [path for path in listed[:: max(1, len(listed) // _SAMPLE)] if path]


def index_near(table: Table, options: ReadOptions) -> PictureIndex:
    """Index the images in `data.image_folder`, or else those under the table's folder, or if few, those beside it.

    Beside it, other sites may lie. So that is searched only if one of the folders is named for what it holds.
    """
    home, most = table.folder, max(_LEAST_SEARCHED, _SEARCHED_PER_ROW * len(table))
    if options.image_folder:
        tree = _named_folders(home, options.image_folder)
    elif not table.layout.files:
        tree = FileTree(home, [])
    elif 10 * len((tree := FileTree(home, filter(has_image_suffix, walk(home, most)))).names) < len(table):
        parent, is_apart = home.absolute().parent, _ANNOTATION_FOLDER.search(home.absolute().name)
        folders = [name for name in _subfolders(parent) if is_apart or PICTURE_WORD.search(name)][:20]
        names = (f"{folder}/{name}" for folder in folders for name in walk(parent / folder, most))
        tree = max(tree, FileTree(as_typed(parent), filter(has_image_suffix, names)), key=lambda each: len(each.names))
    return PictureIndex(tree, list(filter(tree.is_image, tree.names)), options.image_suffix)


def located(name: str, home: Path, key: str) -> Path:
    """Return the path in a setting, which starts at the source's folder `home` or else at the working folder."""
    for path in (home / Path(name).expanduser(), Path(name).expanduser()):
        if path.exists():
            return path
    raise InputError(f"'{name}' is neither in {home} nor in the working folder. Correct --set data.{key}.")


def _named_folders(home: Path, names: Sequence[str]) -> FileTree:
    folders = [located(name, home, "image_folder").absolute() for name in names]
    if not all(map(is_tree, folders)) or (len(folders) > 1 and not all(map(Path.is_dir, folders))):
        raise InputError("data.image_folder must name one or more folders, or one archive.")
    if not folders[0].is_dir():
        return open_tree(folders[0])
    above = (home.absolute(), *home.absolute().parents)
    root = next((root for root in above[:2] if all(folder.is_relative_to(root) for folder in folders)), None)
    root = root or next(root for root in folders[0].parents if all(folder.is_relative_to(root) for folder in folders))
    prefixes = {folder: "".join(f"{part}/" for part in folder.relative_to(root).parts) for folder in folders}
    return FileTree(as_typed(root), {prefix + name for folder, prefix in prefixes.items() for name in walk(folder)})


def _subfolders(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir() if not path.name.startswith(".") and path.is_dir())
    except OSError:
        return []


def _from_url(path: str) -> str:
    """Label Studio lists a local file as `/data/local-files/?d=PATH`, and cloud storage adds a signature."""
    return unquote(path.partition("?d=")[2] or path.partition("?")[0])


_SPELLINGS: tuple[Callable[[str], str], ...] = (str, _from_url, lambda path: _UPLOAD_PREFIX.sub("", path))


def _key(path: str, depth: int) -> str:
    """A spreadsheet writes 007 as 7 and pandas as 7.0, and an upload turns spaces into underscores."""
    *folders, stem = tidy(split_suffix(path)[0]).casefold().replace(" ", "_").replace("\\", "/").split("/")[-depth:]
    return "/".join([*folders, whole[1] if (whole := _WHOLE_NUMBER.fullmatch(stem)) else stem])
