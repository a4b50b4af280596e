"""Public sets by name, from small files in their makers' layouts. Downloads come from a server on loopback."""

import bz2
import gzip
import hashlib
import pickle
import shutil
import struct
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from helpers import blobs, write_table
from pictures import encoded, picture, write_files
from scipy.io import savemat
from torchvision.datasets import CIFAR10, CIFAR100

import fedgeom
from fedgeom import InputError
from fedgeom.data.public import PUBLIC_SETS, load_public
from fedgeom.utils.progress import Progress

NAMES = ["airplane", "automobile", "bird"]
PIXELS = np.random.default_rng(0).integers(256, size=(30, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(30) % 3


def load(name, folder, download=False):
    parts = load_public(name, folder, download, Progress(False))
    return parts["train"], parts["test"]


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def write_cifar(folder, monkeypatch, kind=CIFAR10):
    """torchvision is told these files' checksums in place of the official ones."""
    folder = folder / kind.base_folder
    key = "labels" if kind is CIFAR10 else "fine_labels"
    batch = {"data": PIXELS.transpose(0, 3, 1, 2).reshape(30, -1), key: LABELS.tolist()}
    lists = {"train_list": kind.train_list, "test_list": kind.test_list}
    files = {name: pickle.dumps(batch, 2) for listed in lists.values() for name, _ in listed}
    write_files(folder, files | {kind.meta["filename"]: pickle.dumps({kind.meta["key"]: NAMES}, 2)})
    for attribute, listed in lists.items():
        monkeypatch.setattr(kind, attribute, [[name, md5(folder / name)] for name, _ in listed])
    monkeypatch.setattr(kind, "meta", kind.meta | {"md5": md5(folder / kind.meta["filename"])})
    return folder


def write_matlab(path, zero=10):
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"X": PIXELS.transpose(1, 2, 3, 0), "y": np.where(LABELS, LABELS, zero).astype(np.uint8)[:, None]})


@pytest.mark.parametrize(("name", "kind", "rows"), [("cifar10", CIFAR10, 150), ("cifar100", CIFAR100, 30)])
def test_cifar_is_found_from_above_or_by_itself(tmp_path, monkeypatch, name, kind, rows):
    unpacked = write_cifar(tmp_path / "my data" / "cifar", monkeypatch, kind)
    for folder in (tmp_path, unpacked):
        train, test = load(name, folder)
        assert (len(train["image"]), list(test["label"][:3])) == (rows, NAMES)
        assert np.array_equal(test["image"], PIXELS)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A pickle was run.",)


def test_a_pickle_with_another_checksum_is_never_opened(tmp_path, monkeypatch):
    (write_cifar(tmp_path, monkeypatch) / "test_batch").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="not the official ones, and were not opened"):
        load("cifar10", tmp_path)


@pytest.mark.parametrize("zipped", [True, False])
def test_cifar10n_is_read_without_being_unpickled(tmp_path, monkeypatch, zipped):
    write_cifar(tmp_path, monkeypatch)
    clean = np.tile(LABELS, 5)
    human = {f"random_label{number}": (clean + number) % 3 for number in (1, 2, 3)} | {"worse_label": (clean + 1) % 3}
    human |= {"clean_label": clean, "aggre_label": clean.astype(np.int32), "trap": Trap()}
    path = tmp_path / "CIFAR-10_human.pt"
    torch.save(human, path)
    if not zipped:
        path.write_bytes(pickle.dumps(human, 3))
    train, _ = load("cifar10n", tmp_path)
    assert (list(train["label_worst"][:2]), list(train["label_aggregate"][:2])) == (NAMES[1:], NAMES[:2])

    torch.save(human | {"clean_label": clean[::-1].copy()}, path)
    with pytest.raises(InputError, match="original order"):
        load("cifar10n", tmp_path)


def test_svhn_calls_ten_zero(tmp_path):
    for part in ("train", "test"):
        write_matlab(tmp_path / f"{part}_32x32.mat")
    train, _ = load("svhn", tmp_path)
    assert np.array_equal(train["image"], PIXELS)
    assert np.array_equal(train["label"], LABELS)

    (tmp_path / "test_32x32.mat").write_bytes(b"<html>Not found</html>")
    with pytest.raises(InputError, match=r"test_32x32.mat is damaged"):
        load("svhn", tmp_path)


def test_digits_take_a_tenth_of_each_domain_at_one_size(tmp_path):
    grey = (LABELS * 100).astype(np.uint8)
    images = struct.pack(">4i", 2051, 30, 28, 28) + grey.repeat(784).tobytes()
    labels = struct.pack(">2i", 2049, 30) + LABELS.astype(np.uint8).tobytes()
    lines = (f"{y + 1} " + " ".join(f"{at}:{y - 1:.6f}" for at in range(1, 257)) + "\n" for y in LABELS)
    usps = bz2.compress("".join(lines).encode())
    files = {"MNIST/raw/train-images-idx3-ubyte": images, "MNIST/raw/t10k-images-idx3-ubyte.gz": gzip.compress(images)}
    files |= {f"MNIST/raw/{part}-labels-idx1-ubyte.gz": gzip.compress(labels) for part in ("train", "t10k")}
    write_files(tmp_path, files | {"usps.bz2": usps, "usps.t.bz2": usps})
    for part in ("train", "test"):
        write_matlab(tmp_path / f"svhn/{part}_32x32.mat")
    with pytest.raises(InputError, match=r"SynthDigits is not in .* synth_train_32x32.mat"):
        load("digits", tmp_path, download=True)
    for part in ("train", "test"):
        write_matlab(tmp_path / f"SynthDigits/synth_{part}_32x32.mat", zero=0)

    train, test = load("digits", tmp_path)
    assert sorted(train["domain"]) == sorted(["mnist", "usps", "svhn", "syn"] * 3)
    assert np.array(test["image"]).shape == (120, 32, 32, 3)
    shades = {
        (domain, y, int(image.max()))
        for domain, y, image in zip(test["domain"], test["label"], test["image"], strict=True)
    }
    assert {("mnist", 1, 100), ("mnist", 2, 200), ("usps", 0, 0), ("usps", 2, 255)} <= shades


def write_tiny_imagenet(folder):
    image = encoded(picture(), "JPEG")
    files = {f"train/{name}/images/{name}_{n}.JPEG": image for name in ("n01", "n02") for n in range(3)}
    files |= {"train/n01/n01_boxes.txt": b"", "wnids.txt": b"n01\nn02\n", "test/images/test_0.JPEG": image}
    files |= {"val/images/val_0.JPEG": image, "val/val_annotations.txt": b"val_0.JPEG\tn02\t0\t32\t44\t62\r\n"}
    return write_files(folder / "tiny-imagenet-200", files)


def test_tiny_imagenet_is_tested_on_its_validation_images(tmp_path):
    folder = write_tiny_imagenet(tmp_path)
    train, test = load("tiny-imagenet", tmp_path)
    assert (sorted(train["label"]), test["label"]) == (["n01"] * 3 + ["n02"] * 3, ["n02"])
    assert test["image"][0].is_file()
    (folder / "val/val_annotations.txt").write_text("A title\nval_0.JPEG\tn02\n")
    with pytest.raises(InputError, match="each line must start with the name of an image"):
        load("tiny-imagenet", tmp_path)
    write_files(tmp_path, {f"unrelated {number}": b"" for number in range(60)})
    (folder / "val/images").rename(folder / "val/n02")
    assert load("tiny-imagenet", tmp_path)[1]["label"] == ["n02"]
    (folder / "val/images").mkdir()
    (folder / "val/n02").rename(folder / "val/images/n02")
    assert load("tiny-imagenet", tmp_path)[1]["image"][0].is_file()
    (folder / "words.txt").write_text("n00\tfox\nn01\tgoldfish, Carassius auratus\nn02\tfox\n")
    assert set(load("tiny-imagenet", tmp_path)[0]["label"]) == {"goldfish", "fox"}


@pytest.mark.parametrize(
    ("name", "folders", "last"),
    [
        ("pacs", ["PACS/kfold/art_painting", "PACS/kfold/cartoon", "PACS/kfold/photo", "PACS/kfold/sketch"], "sketch"),
        ("office-home", [f"OfficeHome/{name}" for name in ("Art", "Clipart", "Product", "Real World")], "real_world"),
        ("office-caltech10", ["amazon/images", "Caltech10", "dslr/images", "webcam/images"], "webcam"),
    ],
)
def test_domains_are_cut_into_seventy_and_thirty(tmp_path, name, folders, last):
    images = {f"{label}/{n}.jpg": encoded(picture(seed=n), "JPEG") for label in ("bike", "mug") for n in range(5)}
    for folder in folders:
        write_files(tmp_path / folder, images)
    train, test = load(name, tmp_path)
    assert (train["domain"].count(last), test["domain"].count(last), len(set(train["id"] + test["id"]))) == (7, 3, 40)
    assert all(path.parent.name == label for path, label in zip(test["image"], test["label"], strict=True))
    assert load(name, tmp_path)[1]["id"] == test["id"]


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Tiny-ImageNet's archive, on a server of our own."""
    archive = shutil.make_archive(tmp_path / "www/tiny-imagenet-200", "zip", write_tiny_imagenet(tmp_path / "x").parent)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "www"))
    threading.Thread(target=server.serve_forever).start()
    known, url = PUBLIC_SETS["tiny-imagenet"], f"http://127.0.0.1:{server.server_port}/tiny-imagenet-200.zip"
    piece = replace(known.pieces[0], url=url, md5=md5(tmp_path / archive))
    monkeypatch.setitem(PUBLIC_SETS, "tiny-imagenet", replace(known, pieces=(piece,)))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("FEDGEOM_DATASETS", str(tmp_path / "home"))
    yield tmp_path / archive
    server.shutdown()
    server.server_close()


def test_a_set_is_downloaded_once_and_only_if_allowed(tmp_path, served):
    with pytest.raises(InputError, match=r"Tiny-ImageNet is not in .* Get it from http://127"):
        load("tiny-imagenet", None)
    assert len(load("tiny-imagenet", None, download=True)[0]["id"]) == 6
    served.unlink()
    assert len(load("tiny-imagenet", None, download=True)[0]["id"]) == 6
    assert sorted(path.name for path in (tmp_path / "home").iterdir()) == ["tiny-imagenet-200", "tiny-imagenet-200.zip"]


def test_a_failed_download_leaves_nothing(tmp_path, served):
    served.write_bytes(served.read_bytes()[:-9])
    with pytest.raises(InputError, match="not the official file"):
        load("tiny-imagenet", None, download=True)
    served.unlink()
    with pytest.raises(InputError, match="cannot be downloaded: File not found"):
        load("tiny-imagenet", None, download=True)
    assert not list((tmp_path / "home").iterdir())


def test_an_archive_that_was_fetched_by_hand_is_checked_and_unpacked(served):
    whole = served.read_bytes()
    served.write_bytes(whole[:-9])
    with pytest.raises(InputError, match="damaged, or not the official"):
        load("tiny-imagenet", served.parent)
    served.write_bytes(whole)
    assert len(load("tiny-imagenet", served.parent)[1]["id"]) == 1


def test_a_folder_of_two_parquet_files_stands_in_for_a_set(tmp_path):
    for part in ("train", "test"):
        write_table(tmp_path / f"{part}.parquet", blobs())
    study = {"data": {"name": "cifar10", "folder": str(tmp_path), "download": False}}
    assert fedgeom.run(study, out=tmp_path / "out")[0]["accuracy"] > 0.9
