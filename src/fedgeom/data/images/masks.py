"""Finds the segmentation masks among a folder's images, which must not be trained on as photographs.

A name is no proof, since `mask/` is also a class of faces. So a mask must be named like one, share its name with
another image, and look like one.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from fedgeom.data.images.files import split_suffix
from fedgeom.data.images.tree import FileTree
from fedgeom.utils.lazy import np

_WORD = r"masks?|segs?|segm|segmentations?|gt|ground[ _-]?truths?|labels?|annos?|annotations?|trimaps?|superpixels"
_FOLDER = re.compile(rf"(?i)(?:^|[\W_])(?:{_WORD})(?:$|[\W_]|class|object)")
_MARK = re.compile(rf"(?i)[\W_](?:{_WORD})(?:[\W_]?\d+)?$|^(?:{_WORD})[\W_]")
_SAMPLE = 5
_TONES, _FLAT_SHARE = 8, 0.95
"""An image is flat if so few exact colours cover such a share of it."""


def is_mask_folder(folder: str) -> bool:
    """Return whether any part of a folder's path is named as folders of masks are."""
    return bool(_FOLDER.search(folder))


def find_masks(tree: FileTree, images: Sequence[str]) -> set[str]:
    """Return those of the images that are masks. All that are named in one way are judged by a few of them."""
    suspects: dict[str, list[tuple[str, str]]] = {}
    twins: dict[str, str] = {}
    marks: dict[str, str] = {}
    for name in images:
        folder, _, file = name.rpartition("/")
        if folder not in marks:
            marks[folder] = next(filter(is_mask_folder, reversed(folder.split("/"))), "")
        stem = split_suffix(file)[0]
        if mark := _MARK.search(stem):
            suspects.setdefault(re.sub(r"[\W\d_]", "", mark[0]) + ".", []).append((name, _MARK.sub("", stem, 1)))
        elif marks[folder] and not _is_wrapper(marks[folder], folder, images):
            suspects.setdefault(marks[folder], []).append((name, stem))
            continue
        twins[stem] = name

    masks: set[str] = set()
    for group in suspects.values():
        pairs = [(name, twins[stem]) for name, stem in group if stem in twins]
        sample = pairs[:: max(1, len(pairs) // _SAMPLE)][:_SAMPLE]
        if 2 * len(pairs) > len(group) and 2 * sum(_is_mask_of(tree, *pair) for pair in sample) > len(sample):
            masks.update(name for name, _ in group)
    return masks


def _is_wrapper(mark: str, folder: str, images: Sequence[str]) -> bool:
    """Return whether every image is under this part of `folder`, as under `lung_segmentation/`."""
    prefix = folder[: folder.rindex(mark)] + mark + "/"
    return images[0].startswith(prefix) and images[-1].startswith(prefix)


def _is_mask_of(tree: FileTree, name: str, twin: str) -> bool:
    from fedgeom.data.images.decoding import UnusableImageError, decode

    try:
        mask, photograph = (np.asarray(decode(source)) for source in tree.read([name, twin]))
    except UnusableImageError:
        return False
    if _is_flat(photograph):  # Among drawings, flatness says nothing.
        return _is_flat(mask) and name.rpartition("/")[0] == twin.rpartition("/")[0]
    return _is_flat(mask) or (_is_grey(mask) and not _is_grey(photograph))


def _is_flat(pixels: np.ndarray) -> bool:
    colours = pixels[:: 1 + len(pixels) // 256].reshape(-1, 3).astype(np.int32)
    is_extreme = (colours.max(1) < 16) | (colours.min(1) > 239)  # JPEG blurs a mask's black and white.
    counts = np.sort(np.unique(colours @ [1 << 16, 1 << 8, 1], return_counts=True)[1])
    return bool(max(counts[-_TONES:].sum(), is_extreme.sum()) >= _FLAT_SHARE * len(colours))


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels == pixels[..., :1]).all())
