"""Reads each public set from its makers' files, for `load_public`.

A reader takes the folder of each of the set's pieces, and returns the training columns and the test columns.
"""

import gzip
import pickletools
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from fedgeom.core.random import Key
from fedgeom.data.images.tree import open_tree
from fedgeom.data.names import tidy
from fedgeom.data.public.catalogue import OFFICE_CALTECH, OFFICE_HOME, PACS, Piece, plain_name
from fedgeom.data.synthetic.splits import floor
from fedgeom.utils.errors import InputError

Columns: TypeAlias = dict[str, Any]
Parts: TypeAlias = tuple[Columns, Columns]

_HUMAN_COLUMNS = {
    "clean_label": "label",
    "aggre_label": "label_aggregate",
    "worse_label": "label_worst",
    **{f"random_label{number}": f"label_random{number}" for number in (1, 2, 3)},
}
_OFFICE_CALTECH_NAMES = {"back_pack": "backpack", "laptop_computer": "laptop"}


def cifar10(place: Path) -> Parts:
    """Read CIFAR-10 from its unpacked Python batches."""
    from torchvision.datasets import CIFAR10

    return _cifar(CIFAR10, place)


def cifar100(place: Path) -> Parts:
    """Read CIFAR-100, with its fine labels, from its unpacked Python batches."""
    from torchvision.datasets import CIFAR100

    return _cifar(CIFAR100, place)


def _cifar(kind: type, place: Path) -> Parts:
    """Read through torchvision, which opens these pickles only if their checksums are the official ones."""
    here = type(kind.__name__, (kind,), {"base_folder": place.name})
    try:
        train, test = (here(place.parent, train=is_train) for is_train in (True, False))
    except RuntimeError:
        raise InputError(
            f"The files in {place} are incomplete, or not the official ones, and were not opened. Get them again."
        ) from None
    first, second = ({"image": part.data, "label": np.array(part.classes)[part.targets]} for part in (train, test))
    return first, second


def cifar10n(images: Path, labels: Path) -> Parts:
    """Read CIFAR-10, and add CIFAR-10N's five columns of human labels to its training part."""
    train, test = cifar10(images)
    names, path = np.unique(train["label"]), labels / "CIFAR-10_human.pt"
    with _explained(path):
        human = {_HUMAN_COLUMNS[key]: names[codes] for key, codes in _arrays_in(path, len(train["label"])).items()}
        if len(human) < len(_HUMAN_COLUMNS) or (human["label"] != train["label"]).any():
            raise ValueError("its clean labels are not CIFAR-10's, in the original order")
    return train | human, test


def _arrays_in(path: Path, rows: int) -> dict[str, np.ndarray]:
    """The file is a pickle with no official checksum, so it is never run: its strings are read, as text would be."""
    content = path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            content = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    arrays, key = {}, ""
    for _, value, _ in pickletools.genops(content):
        if isinstance(value, str) and value in _HUMAN_COLUMNS:
            key = value
        elif isinstance(value, str | bytes) and key and len(value) in (rows * 4, rows * 8):
            raw = value.encode("latin-1") if isinstance(value, str) else value
            arrays[key], key = np.frombuffer(raw, f"<i{len(raw) // rows}"), ""
    return arrays


def svhn(train: Path, test: Path) -> Parts:
    """Read SVHN's cropped digits from the folders of its two MATLAB files."""
    return _matlab_digits(train / "train_32x32.mat"), _matlab_digits(test / "test_32x32.mat")


def _matlab_digits(path: Path) -> Columns:
    from scipy.io import loadmat

    with _explained(path):
        content = loadmat(path, variable_names=["X", "y"])
        return {"image": content["X"].transpose(3, 0, 1, 2), "label": content["y"].ravel().astype(int) % 10}  # 10 is 0.


def digits(*places: Path) -> Parts:
    """Read GGEUR's benchmark: a tenth of each domain's training images and all its test images, at 32 pixels."""
    mnist, usps, street, synthetic = places[:4], places[4:6], places[6:8], places[8]
    readers: dict[str, Callable[[int], Columns]] = {
        "mnist": lambda part: {
            "image": _idx(mnist[2 * part], f"{('train', 't10k')[part]}-images-idx3-ubyte"),
            "label": _idx(mnist[2 * part + 1], f"{('train', 't10k')[part]}-labels-idx1-ubyte"),
        },
        "usps": lambda part: _usps(usps[part], is_train=part == 0),
        "svhn": lambda part: _matlab_digits(street[part] / f"{('train', 'test')[part]}_32x32.mat"),
        "syn": lambda part: _matlab_digits(synthetic / f"synth_{('train', 'test')[part]}_32x32.mat"),
    }
    parts: tuple[list[Columns], list[Columns]] = ([], [])
    for domain, read in readers.items():
        for part, rows in enumerate(parts):
            whole = read(part)
            count = len(whole["label"])
            for row in range(count) if part else _shuffled(count, domain)[: count // 10]:
                image = Image.fromarray(whole["image"][row]).convert("RGB").resize((32, 32), Image.Resampling.BILINEAR)
                text = {"id": f"{domain}/{row}", "label": int(whole["label"][row]), "domain": domain}
                rows.append(text | {"image": np.asarray(image)})
    return _mixed(parts[0]), _mixed(parts[1])


def _idx(place: Path, name: str) -> np.ndarray:
    path = place / name if (place / name).is_file() else place / f"{name}.gz"
    with _explained(path):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">i4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def _usps(place: Path, is_train: bool) -> Columns:
    from torchvision.datasets import USPS

    with _explained(place / USPS.split_list["train" if is_train else "test"][1]):
        whole = USPS(place, train=is_train)
    return {"image": whole.data, "label": whole.targets}


def tiny_imagenet(place: Path) -> Parts:
    """Read Tiny-ImageNet. Its test images have no labels, so its validation images are the test data."""
    train = _class_folders(place / "train", place)
    annotations = place / "val" / "val_annotations.txt"
    images = place / "val" / "images"
    if not images.is_dir() or any(path.is_dir() for path in images.iterdir()):  # Many guides sort them by class.
        test = _class_folders(images if images.is_dir() else images.parent, place)
    else:
        with _explained(annotations):
            lines = [line.split() for line in annotations.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
            files = [(f"val/images/{name}", label) for name, label, *_ in lines]
            if not files or not all((place / name).is_file() for name, _ in files):
                raise ValueError(f"each line must start with the name of an image in {images}")
        test = [{"id": name, "image": place / name, "label": label} for name, label in files]
    names = _wordnet_names(place / "words.txt", {row["label"] for row in train})
    first, second = ([row | {"label": names.get(row["label"], row["label"])} for row in rows] for rows in (train, test))
    return _mixed(first), _mixed(second)


def _wordnet_names(path: Path, used: set[str]) -> dict[str, str]:
    """Each class's first name, which CLIP's methods need. Classes that share one keep their ids."""
    with _explained(path):
        lines = path.read_text(encoding="utf-8-sig").splitlines() if path.is_file() else []
    names = {key: words.partition(",")[0] for key, _, words in (line.partition("\t") for line in lines) if key in used}
    counts = Counter(map(plain_name, names.values()))
    return {key: name if counts[plain_name(name)] == 1 else f"{name} {key}" for key, name in names.items()}


def pacs(place: Path) -> Parts:
    """Read the four domains of PACS."""
    return _domains(PACS, place)


def office_home(place: Path) -> Parts:
    """Read the four domains of Office-Home."""
    return _domains(OFFICE_HOME, place)


def office_caltech10(place: Path) -> Parts:
    """Read the four domains of Office-Caltech-10."""
    parts = _domains(OFFICE_CALTECH, place)
    for part in parts:  # Copies name two classes in either of two ways.
        part["label"] = [_OFFICE_CALTECH_NAMES.get(label, label) for label in part["label"]]
    return parts


def _domains(piece: Piece, place: Path) -> Parts:
    """These sets have no official test part. As in GGEUR, it is a random 30% of each domain: here always the same."""
    folders = {plain_name(path.name): path for path in place.iterdir()}
    train, test = [], []
    for entry in piece.entries:
        folder = next(folders[name] for name in map(plain_name, entry.split("|")) if name in folders)
        folder = folder / "images" if (folder / "images").is_dir() else folder
        domain = entry.partition("|")[0].casefold().replace(" ", "_")
        rows = [row | {"id": f"{domain}/{row['id']}", "domain": domain} for row in _class_folders(folder, folder)]
        order, cut = _shuffled(len(rows), domain), int(floor(0.7 * len(rows)))
        train += [rows[row] for row in order[:cut]]
        test += [rows[row] for row in order[cut:]]
    return _mixed(train), _mixed(test)


def _class_folders(folder: Path, root: Path) -> list[Columns]:
    tree, prefix = open_tree(folder), "".join(f"{part}/" for part in folder.relative_to(root).parts)
    images = [(tidy(name), folder.absolute() / name) for name in tree.names if tree.is_image(name)]
    if not any("/" in name for name, _ in images):
        raise InputError(f"{folder} is empty, or has no labels. It must hold a subfolder of images for each class.")
    return [{"id": prefix + name, "image": path, "label": name[: max(name.find("/"), 0)]} for name, path in images]


def _shuffled(count: int, purpose: str) -> np.ndarray:
    return Key("public", purpose).rng().permutation(count)


def _mixed(rows: list[Columns]) -> Columns:
    """Return the rows as columns in a fixed random order, so that the first rows are a fair sample."""
    order = _shuffled(len(rows), "order")
    return {name: [rows[row][name] for row in order] for name in (rows[0] if rows else ())}


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Four libraries read these files, and each raises its own kinds.
        raise InputError(f"{path} is damaged, or not the official file: {error}. Get it again.") from None


READERS: dict[str, Callable[..., Parts]] = {
    reader.__name__.replace("_", "-"): reader
    for reader in (cifar10, cifar10n, cifar100, svhn, tiny_imagenet, digits, pacs, office_caltech10, office_home)
}
"""The reader of each set in `PUBLIC_SETS`, by the set's name."""
