"""The public data sets: the files of each, where its makers keep them, and how they are recognised on disk.

The settings check a name against `PUBLIC_SETS`, so this module imports nothing heavy. `layouts.py` reads the files.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_SEARCH_DEPTH = 3


def plain_name(name: str) -> str:
    """Return a name without case or spacing, in which copies differ, as `Real World` and `real_world` do."""
    return re.sub(r"[\s_-]+", "", name.casefold())


@dataclass(frozen=True)
class Piece:
    """One download of a public set: an archive, a single file, or a folder that the user must fetch."""

    title: str
    entries: tuple[str, ...]
    """The files or folders by which its folder is recognised. `a|b` stands for either name."""
    url: str | None = None
    md5: str | None = None
    home: str = ""
    """The page where a person can get it, if it has no `url`."""

    @property
    def file_name(self) -> str:
        """The name under which the download is saved."""
        return (self.url or "").rpartition("/")[2]

    @property
    def layout(self) -> str:
        """The end of a sentence that says how to lay out a piece that cannot be downloaded."""
        return "" if self.url else f", unpacked: a folder with {', '.join(e.partition('|')[0] for e in self.entries)}"

    def archive_in(self, folder: Path) -> Path | None:
        """Return the downloaded file if it is in `folder`, and otherwise None."""
        return path if self.url and (path := folder / self.file_name).is_file() else None

    def locate(self, folder: Path) -> Path | None:
        """Return the shallowest folder, at or under `folder`, that holds all the `entries`, or None."""
        for place, names in _listings(folder):
            if all(names & set(map(plain_name, entry.split("|"))) for entry in self.entries):
                return place
        return None


def _listings(folder: Path) -> Iterator[tuple[Path, set[str]]]:
    level = [folder]
    for _ in range(_SEARCH_DEPTH + 1):
        deeper = []
        for place in level:
            try:
                entries = sorted(path for path in place.iterdir() if not path.name.startswith((".", "__MACOSX")))
            except OSError:
                continue
            yield place, {plain_name(path.name) for path in entries}
            if place == folder or len(entries) < 50:  # A larger folder holds a set's classes or images.
                deeper += [path for path in entries if path.is_dir()]
        level = deeper


@dataclass(frozen=True)
class PublicSet:
    """A public set's pieces, and its numbers of training rows, test rows, classes and domains."""

    pieces: tuple[Piece, ...]
    train: int
    test: int
    classes: int
    domains: int = 1


def _file(title: str, url: str, md5: str | None) -> Piece:
    return Piece(title, (url.rpartition("/")[2],), url, md5)


def _mnist(name: str, md5: str) -> Piece:
    return Piece(
        f"MNIST's {name}", (f"{name}|{name}.gz",), f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}.gz", md5
    )


_TORONTO = "https://www.cs.toronto.edu/~kriz"
_STANFORD = "http://ufldl.stanford.edu/housenumbers"
_LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass"

_CIFAR10 = Piece(
    "CIFAR-10", ("batches.meta", "test_batch"), f"{_TORONTO}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"
)
_CIFAR100 = Piece(
    "CIFAR-100", ("meta", "train", "test"), f"{_TORONTO}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"
)
_HUMAN_LABELS = _file(
    "CIFAR-10N's labels", "https://github.com/UCSC-REAL/cifar-10-100n/raw/main/data/CIFAR-10_human.pt", None
)
_SVHN = (
    _file("SVHN's training part", f"{_STANFORD}/train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373"),
    _file("SVHN's test part", f"{_STANFORD}/test_32x32.mat", "eb5a983be6a315427106f1b164d9cef3"),
)
_MNIST = (
    _mnist("train-images-idx3-ubyte", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
    _mnist("train-labels-idx1-ubyte", "d53e105ee54ea40749a09fcbcd1e9432"),
    _mnist("t10k-images-idx3-ubyte", "9fb629c4189551a2d022fa330f9573f3"),
    _mnist("t10k-labels-idx1-ubyte", "ec29112dd5afa0611ce80d1b7f02629c"),
)
_USPS = (
    _file("USPS's training part", f"{_LIBSVM}/usps.bz2", "ec16c51db3855ca6c91edd34d0e9b197"),
    _file("USPS's test part", f"{_LIBSVM}/usps.t.bz2", "8ea070ee2aca1ac39742fdd1ef5ed118"),
)
_SYNTHETIC = Piece("SynthDigits", ("synth_train_32x32.mat", "synth_test_32x32.mat"), home="http://yaroslav.ganin.net")
_TINY_IMAGENET = Piece(
    "Tiny-ImageNet",
    ("wnids.txt", "train", "val"),
    "http://cs231n.stanford.edu/tiny-imagenet-200.zip",
    "90528d7ca1a48142e341f4ef8d21d0de",
)
PACS = Piece(
    "PACS", ("art_painting", "cartoon", "photo", "sketch"), home="https://dali-dl.github.io/project_iccv2017.html"
)
OFFICE_CALTECH = Piece(
    "Office-Caltech-10",
    ("amazon", "caltech|caltech10", "dslr", "webcam"),
    home="https://github.com/ChristophRaab/Office_Caltech_DA_Dataset",
)
OFFICE_HOME = Piece(
    "Office-Home",
    ("Art", "Clipart", "Product", "Real World|Real"),
    home="https://www.hemanthdv.org/officeHomeDataset.html",
)

PUBLIC_SETS = {
    "cifar10": PublicSet((_CIFAR10,), 50_000, 10_000, 10),
    "cifar10n": PublicSet((_CIFAR10, _HUMAN_LABELS), 50_000, 10_000, 10),
    "cifar100": PublicSet((_CIFAR100,), 50_000, 10_000, 100),
    "svhn": PublicSet(_SVHN, 73_257, 26_032, 10),
    "tiny-imagenet": PublicSet((_TINY_IMAGENET,), 100_000, 10_000, 200),
    "digits": PublicSet((*_MNIST, *_USPS, *_SVHN, _SYNTHETIC), 61_994, 47_592, 10, domains=4),
    "pacs": PublicSet((PACS,), 6_992, 2_999, 7, domains=4),
    "office-caltech10": PublicSet((OFFICE_CALTECH,), 1_771, 762, 10, domains=4),
    "office-home": PublicSet((OFFICE_HOME,), 10_909, 4_679, 65, domains=4),
}
