"""Tells images from other files and cells without decoding them, for the readers."""

import os
import re
from pathlib import Path
from typing import Any

IMAGE_SUFFIX = r"\.(jpe?g|jpe|jfif|png|tiff?|webp|bmp|gif|p[bgp]m|avif|jp2|hei[cf]|dcm|dicom)"
_SUFFIX = re.compile(rf"(?i){IMAGE_SUFFIX}\s*$")
_SIGNATURE = re.compile(rb"(?s)\xff\xd8\xff|\x89PNG|II\*\0|MM\0\*|GIF8[79]a|RIFF....WEBP")
_DICOM = re.compile(rb"(?s).{128}DICM")
_HEIC = re.compile(rb"(?s)....ftyp(hei[cxms]|hev[cx]|mif1)")


def has_image_suffix(name: str) -> bool:
    """Return whether a file name ends as an image's does, even one in a format that must be converted first."""
    return bool(_SUFFIX.search(name))


def split_suffix(name: str) -> tuple[str, str]:
    """Return a name without its image suffix, and that suffix in lower case with no dot, which may be empty."""
    found = _SUFFIX.search(name)
    return (name[: found.start()], found[1].lower()) if found else (name, "")


def starts_like_an_image(path: Path) -> bool:
    """Return whether a file's first bytes are an image's. DICOM files, for one, often have no suffix."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(132)
    except OSError:
        return False
    return any(pattern.match(start) for pattern in (_SIGNATURE, _DICOM, _HEIC))


def conversion_recipe(content: bytes) -> str | None:
    """Return how to convert a kind of image that is recognised but not read, or None for any other content."""
    if _DICOM.match(content):
        return (
            "it is DICOM, whose window is yours to choose. Convert it to PNG first, for example with "
            "DCMTK: dcmj2pnm --write-png --min-max-window IN.dcm OUT.png"
        )
    if _HEIC.match(content):
        return "it is HEIC. Convert it first, for example with ImageMagick: magick mogrify -format jpg *.heic"
    return None


def is_image_cell(cell: Any) -> bool:
    """Return whether a table's cell holds an image or names one."""
    if isinstance(cell, str):
        return has_image_suffix(cell)
    if isinstance(cell, dict):
        return "bytes" in cell or "path" in cell
    if isinstance(cell, bytes):
        return bool(_SIGNATURE.match(cell))
    return isinstance(cell, os.PathLike) or hasattr(cell, "getbands") or getattr(cell, "ndim", 0) >= 2
