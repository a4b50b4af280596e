"""Downloads and unpacks a public set for `load_public`. No file takes its final name until it is whole and checked."""

import hashlib
import http.client
import tarfile
import tempfile
import urllib.request
import zipfile
from pathlib import Path

from fedgeom.data.public.catalogue import Piece
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import remove_partial_copies, replacing
from fedgeom.utils.progress import Progress

_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**20


def obtain(piece: Piece, folder: Path, progress: Progress) -> None:
    """Download the piece into `folder` unless it is there, and unpack it if it is an archive."""
    path = folder / piece.file_name
    if not path.is_file():
        _download(piece, path, progress)
    if path.name.endswith((".tar.gz", ".zip")):
        with path.open("rb") as file:
            if hashlib.file_digest(file, "md5").hexdigest() != piece.md5:
                raise InputError(f"{path} is damaged, or not the official {piece.title}. Delete it, and try again.")
        progress.say(f"Unpacking {path}.")
        _unpack(path)


def _download(piece: Piece, path: Path, progress: Progress) -> None:
    progress.say(f"Downloading {piece.title} from {piece.url}. The set has its own terms of use.")
    remove_partial_copies(path)
    digest = hashlib.md5(usedforsecurity=False)
    try:
        with urllib.request.urlopen(str(piece.url), timeout=_TIMEOUT_SECONDS) as source, replacing(path) as file:
            expected = source.length
            with progress.bar(f"{path.name}, MiB", -(-(expected or 0) // _CHUNK_BYTES)) as show:
                while chunk := source.read(_CHUNK_BYTES):
                    file.write(chunk)
                    digest.update(chunk)
                    show(file.tell() // _CHUNK_BYTES)
            if expected not in (None, file.tell()) or piece.md5 not in (None, digest.hexdigest()):
                raise OSError("what arrived is not the official file")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(
            f"{piece.url} cannot be downloaded: {getattr(error, 'reason', error)}. Fetch it another way, and put it "
            f"in {path.parent}, or name the place where it is as data.folder."
        ) from None


def _unpack(path: Path) -> None:
    try:
        with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=path.parent) as scratch:
            if path.suffix == ".zip":
                with zipfile.ZipFile(path) as zipped:
                    zipped.extractall(scratch)
            else:
                with tarfile.open(path) as tarred:
                    tarred.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has none.
                    tarred.extractall(scratch)
            for unpacked in Path(scratch).iterdir():
                unpacked.rename(path.with_name(unpacked.name))
    except OSError as error:
        raise InputError(
            f"{path} cannot be unpacked beside itself: {error.strerror}. Remove any incomplete copy there, or "
            "unpack it elsewhere and name that place as data.folder."
        ) from None
