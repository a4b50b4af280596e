"""Public data sets by name, which `pipeline/read.py` loads for `data.name`.

A new set needs an entry in `catalogue.PUBLIC_SETS` and a reader in `layouts.READERS`.
"""

import os
from pathlib import Path
from typing import Any

from fedgeom.data.public.catalogue import PUBLIC_SETS, Piece
from fedgeom.utils.errors import InputError
from fedgeom.utils.progress import Progress

__all__ = ["PUBLIC_SETS", "load_public", "prepared_files", "whereabouts"]


def data_folder() -> Path:
    """Return the default folder for public sets. It is not the cache, as a download may be hard to repeat."""
    from platformdirs import user_data_path

    return Path(os.environ.get("FEDGEOM_DATASETS") or user_data_path("fedgeom", appauthor=False))


def prepared_files(folder: Path | None) -> dict[str, Path] | None:
    """Return `train.parquet` and `test.parquet` by their part if `folder` holds both, and otherwise None."""
    files = {part: folder / f"{part}.parquet" for part in ("train", "test")} if folder else {}
    return files if files and all(path.is_file() for path in files.values()) else None


def load_public(name: str, folder: Path | None, download: bool, progress: Progress) -> dict[str, Any]:
    """Return the set's `train` and `test` sources, after downloading and unpacking whatever is missing."""
    if files := prepared_files(folder):
        return files
    folder = folder or data_folder()
    pieces = PUBLIC_SETS[name].pieces
    missing = [piece for piece in pieces if piece.locate(folder) is None]
    for piece in missing:  # Before any download, which would be in vain.
        if not (piece.url and download) and not piece.archive_in(folder):
            raise InputError(f"{_status(piece, folder, download)} Or name another place as data.folder.")
    for piece in missing:
        from fedgeom.data.public.fetching import obtain

        obtain(piece, folder, progress)
    places = [piece.locate(folder) for piece in pieces]
    for piece, place in zip(pieces, places, strict=True):
        if place is None:
            raise InputError(f"What was unpacked in {folder} does not hold {piece.title} as its makers lay it out.")
    from fedgeom.data.public.layouts import READERS

    return dict(zip(("train", "test"), READERS[name](*places), strict=True))


def whereabouts(name: str, folder: Path | None, download: bool) -> list[str]:
    """Return a sentence for each piece of the set, which says where it is or will come from."""
    if files := prepared_files(folder):
        return [f"{path}: found" for path in files.values()]
    return [_status(piece, folder or data_folder(), download) for piece in PUBLIC_SETS[name].pieces]


def _status(piece: Piece, folder: Path, download: bool) -> str:
    if place := piece.locate(folder) or piece.archive_in(folder):
        return f"{piece.title}: found, {place}"
    if piece.url and download:
        return f"{piece.title}: will be downloaded from {piece.url} into {folder}. We have never tried this download."
    return f"{piece.title} is not in {folder}. Get it from {piece.url or piece.home}, and put it there{piece.layout}."
