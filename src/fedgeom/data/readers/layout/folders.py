"""Reads the names of the folders above a site's images: which level names the split, and which the class."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from fedgeom.data.names import in_natural_order, loosely, tidy
from fedgeom.data.readers.layout import splits
from fedgeom.data.readers.layout.labels import means_no_label
from fedgeom.data.readers.layout.request import Request, UnclearLabelsError
from fedgeom.utils.errors import quote_names

_CONTAINER = re.compile(
    r"(?i)(?:.*[\W_])?(?:images?|imgs?|photos|pictures|jpe?g|png|data(?:[ _-]?set)?|files|raw|archive|export|input)"
)
_NUMBERED = re.compile(
    r"(?i)(?:^|[\W_])(?:batch|part|images?|imgs?|fold|folder|chunk|shard|set|subset|upload|patient|pat|pt|p|subject|sub"
    r"|case|study|series|visit|session|scan|slide|video|camera|cam|day|run|lot|id)(?:[\W_].*)?\d|^\d{4}-\d\d"
)
_NAMED = re.compile(
    r"(?i)(?:patient|subject|study|visit|session|batch|site|hospital|clinic|cent(?:er|re)|client)[\W_\d]"
)


class NoClassFoldersError(UnclearLabelsError):
    """A folder's images are not sorted by class, which is no fault where labels are optional."""


def is_no_class(name: str) -> bool:
    """Return whether a folder is named as a container (`images`), a batch, a site or a subject (`patient_3`)."""
    return bool(_CONTAINER.fullmatch(name) or _NUMBERED.search(name) or _NAMED.match(name)) or splits.is_only_a_split(
        name
    )


class Folders:
    """The folders that hold the `images` of the site `root`, of which only those in the wanted split are kept."""

    def __init__(self, root: Path, images: Sequence[str], request: Request) -> None:
        self._root, self._request = root, request
        self._sizes = Counter(name.rpartition("/")[0] for name in images)
        self._parts = {folder: tidy(folder).split("/") if folder else [] for folder in self._sizes}
        self._split_depths: list[int] = []
        self.splits: list[str] = []
        """The names of the splits that are kept, if there are any."""
        self.split_sizes = Counter[str]()
        self.is_guess = False
        self.warnings: list[str] = []
        for depth in range(max(map(len, self._parts.values()))):
            if depth + 1 != request.options.class_level and self._is_split_level(depth):
                self._keep_split(depth)

    def has(self, image: str) -> bool:
        """Return whether an image is in the wanted split."""
        return image.rpartition("/")[0] in self._parts

    def names(self, images: Sequence[str], depth: int) -> list[str]:
        """Return the name of each image's folder at a depth that counts from 0, or "" if it has none there."""
        names = {folder: self._name(parts, depth) for folder, parts in self._parts.items()}
        return [names[image.rpartition("/")[0]] for image in images]

    def step(self, depth: int, by: int = 1) -> int:
        """Return the next depth that does not name a split."""
        return self.step(depth + by, by) if depth + by in self._split_depths else depth + by

    def class_depth(self) -> int:
        """Return the depth of the class folders. If there are none, or it is unclear, raise an `UnclearLabelsError`."""
        if level := self._request.options.class_level:
            if not self._level(level - 1):
                raise UnclearLabelsError(
                    f"{self._root} has no folders at level {level}. Correct --set data.class_level."
                )
            return level - 1
        depth = self.step(-1)
        while len(level_names := self._level(depth)) == 1 and self._is_wrapper(depth, *level_names.popitem()):
            depth = self.step(depth)
        if not (level_names := self._level(depth)):
            raise self._no_classes()
        self._require_one_reading(depth, level_names)
        odd = [name for name in level_names if is_no_class(name) and not self._request.known([name])]
        if odd and (len(odd) == len(level_names) or not set(map(loosely, odd)) <= {"train", "valid", "raw"}):
            self.warnings.append(
                f"{self._root}: the folders {quote_names(in_natural_order(odd))} are taken as classes, though they are "
                "not named like classes. To skip a folder, list it in data.missing_labels. For labels in a table, set "
                "data.label_file, and for other folders, data.class_level."
            )
        return depth

    def _name(self, parts: Sequence[str], depth: int) -> str:
        """Below a folder such as `unlabeled`, no folder is a class."""
        above = next((part for part in parts[:depth] if self._is_unlabelled(part)), None)
        return above or (parts[depth] if 0 <= depth < len(parts) else "")

    def _is_unlabelled(self, name: str) -> bool:
        return means_no_label(name, self._request.options.missing_labels)

    def _level(self, depth: int) -> dict[str, Counter[str]]:
        """Return each folder name at a depth, with the number of its images in each subfolder, or "" for in none."""
        level: dict[str, Counter[str]] = {}
        below = self.step(depth)
        for folder, parts in self._parts.items():
            if len(parts) > depth and not any(map(self._is_unlabelled, parts[: depth + 1])):
                level.setdefault(parts[depth], Counter())[parts[below] if len(parts) > below else ""] += self._sizes[
                    folder
                ]
        return level

    def _is_split_level(self, depth: int) -> bool:
        """A class may be called `train`, so two splits are needed. Beside other folders, they must hold subfolders."""
        level = self._level(depth)
        asked = {loosely(name) for name in self._request.options.split or ()}
        named = [name for name in level if splits.role_of(name)]
        if asked & set(map(loosely, level)) and not self.splits and (len(level) == 1 or asked != {"train"}):
            return True
        if len(set(map(splits.role_of, named))) < 2 or len(self._request.known(named)) > 1:
            return False
        is_top = len({tuple(parts[:depth]) for parts in self._parts.values() if len(parts) > depth}) == 1
        has_subfolders = any(set(level[name]) - {""} for name in named)
        is_plain = 2 * len(named) >= len(level) or sum(map(splits.is_only_a_split, named)) > 1
        return len(named) == len(level) or (is_top and has_subfolders and is_plain)

    def _keep_split(self, depth: int) -> None:
        sizes = Counter[str]()
        for folder, parts in self._parts.items():
            sizes[parts[depth] if len(parts) > depth else ""] += self._sizes[folder]
        del sizes[""]
        chosen = splits.choose(str(self._root), sizes, self._request)
        self._parts = {
            folder: parts for folder, parts in self._parts.items() if len(parts) <= depth or parts[depth] in chosen
        }
        self._split_depths.append(depth)
        if not self.splits:
            self.splits, self.split_sizes = chosen, sizes

    def _is_wrapper(self, depth: int, name: str, below: Counter[str]) -> bool:
        """Return whether the only folder at a depth merely holds the data. It may also be a site's only class."""
        request = self._request
        if request.known([name]):
            return False
        if is_no_class(name) or splits.role_of(name) or self._holds_splits(depth):
            return True
        if 2 * below[""] >= below.total():
            return False
        inner_depth, between = self.step(depth), list[str]()
        while len(inner := in_natural_order(self._level(inner_depth))) == 1:
            inner_depth, between = self.step(inner_depth), between + inner
        if _mostly_no_classes(inner):
            inner = []
        if request.known([*between, *inner]) or (inner and loosely(name) == loosely(self._root.absolute().stem)):
            return True
        if request.classes and inner:
            raise UnclearLabelsError(
                f"{self._root} has only the folder '{name}', which holds {quote_names(inner)}, and none of these is a "
                f"class of the other sites. If '{name}' is the class, add --set data.class_level={depth + 1}. If its "
                f"subfolders are, add --set data.class_level={inner_depth + 1}."
            )
        self.is_guess = True
        return bool(inner)

    def _holds_splits(self, depth: int) -> bool:
        """Return whether splits lie below this depth, and further folders below those."""
        return any(split > depth and self._level(self.step(split)) for split in self._split_depths)

    def _require_one_reading(self, depth: int, level: dict[str, Counter[str]]) -> None:
        """Refuse if the subfolders could as well be the classes, as in `SITE/class/`."""
        holders = Counter(name for below in level.values() for name in below if name)
        inner, shared = in_natural_order(holders), in_natural_order(name for name in holders if holders[name] > 1)
        nested = [name for name, below in level.items() if len(set(below) - {""}) > 1]
        for name in nested:
            if len(repeated := in_natural_order(level[name].keys() & level.keys() - {name})) > 1:
                raise UnclearLabelsError(
                    f"{self._root}: the folders {quote_names(repeated)} are both beside '{name}' and inside it. For "
                    f"those beside it, add --set data.missing_labels={name}. For those inside, give its path."
                )
        names_subfolders = "folder" in map(loosely, self._request.other_names)  # As --group-column folder does.
        is_known = self._request.known(level) and not self._request.known(inner)
        if len(inner) < 2 or _mostly_no_classes(inner) or names_subfolders or is_known:
            return
        in_shared = sum(below[name] for below in level.values() for name in shared)
        if 3 * in_shared > sum(below.total() for below in level.values()):
            problem = f"{quote_names(in_natural_order(level))} hold the same subfolders, {quote_names(shared)}"
        elif nested and (all(map(is_no_class, nested)) or self._request.known(inner)):
            problem = f"{quote_names(in_natural_order(nested))} hold the subfolders {quote_names(inner)}"
        else:
            return
        raise UnclearLabelsError(
            f"{self._root}: {problem}, so either level could be the classes. For the upper, add --set "
            f"data.class_level={depth + 1}. For the lower, add --set data.class_level={self.step(depth) + 1}. If the "
            "upper folders are sites or versions of the data, give each by its own path."
        )

    def _no_classes(self) -> NoClassFoldersError:
        message = f"{self._root} has no labels. Put its images in a subfolder for each class, or give their table."
        if len(self.split_sizes) > 1:
            message += (
                f" Its folders {quote_names(in_natural_order(self.split_sizes))} are taken as splits. If they are the "
                f"classes, add --set data.class_level={self._split_depths[0] + 1}."
            )
        elif name := next(iter(self._level(0)), None):
            message += f" If '{name}' is a class, add --set data.class_level=1."
        return NoClassFoldersError(message)


def _mostly_no_classes(names: Collection[str]) -> bool:
    return 2 * sum(map(is_no_class, names)) > len(names)
