"""`fedgeom cache`, which lists and clears the cache."""

from datetime import datetime
from typing import Annotated

from pydantic import ByteSize
from typer import Option

from fedgeom.pipeline import cache as stored
from fedgeom.utils.files import cache_folder
from fedgeom.utils.text import columns, printable


def cache(clear: Annotated[bool, Option("--clear", help="Delete everything in the cache.")] = False) -> None:
    """List or clear the cache of embeddings and pretrained networks.

    FEDGEOM_CACHE sets its folder, and FEDGEOM_CACHE_LIMIT its size.
    """
    if clear:
        print(f"Removed {_size(stored.clear())} from {cache_folder()}.")
        return
    limit, files = stored.size_limit(), stored.contents()
    if files:
        print(columns([("Content", "Rows", "Size", "Last used"), *map(_row, files)]), end="\n\n")
    print(f"{cache_folder()} holds {_size(sum(file.size for file in files))}. Its limit is {_size(limit)}.")


def _row(file: stored.CachedFile) -> tuple[str, ...]:
    images, latest = f"{len(file.last_uses):,}" if file.holds_images else "", max(file.last_uses)
    used = f"{datetime.fromtimestamp(latest):%Y-%m-%d %H:%M}" if latest else "unknown"
    return printable(file.content), images, _size(file.size), used


def _size(size: int) -> str:
    return ByteSize(size).human_readable(decimal=True, separator=" ")
