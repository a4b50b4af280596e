"""Turns a text file's bytes into text. The readers of CSV and JSON files call it."""

import re
from contextlib import suppress
from pathlib import Path

from fedgeom.data import limits
from fedgeom.utils.errors import InputError

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_CODE_PAGES = "cp1252 mac-roman cp850 cp1250 cp1251 cp1253 cp1255 cp1256 cp874 cp932 cp949 gb18030 big5"
_NOT_WESTERN = re.compile(rb"[\x80-\xaf\xb3\xb6-\xbf]|[\x80-\xff]{3}")
"""Anything but a few accented letters and signs of units (°, ±, ², µ) in Windows-1252, which chardet often mistakes."""


def read_text(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    """Return the file's text, and a warning if its encoding was guessed. `encoding` is for files not in Unicode."""
    limits.require_within(path.stat().st_size, limits.TEXT_BYTES, str(path), "bytes", "Save it as Parquet.")
    content = path.read_bytes()
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")):
        raise InputError(f"{path} is not text, but a workbook or the like. Give it the right suffix.")
    detected = _detect(content)
    name = detected if detected in _UNICODE else encoding or detected
    try:
        text = content.decode(name).rstrip("\x1a\x00")
    except UnicodeError:
        raise InputError(f"{path} cannot be read as {name}. Save it as UTF-8, or set data.encoding.") from None
    if "\x00" in text:
        raise InputError(f"{path} is not a text file: it holds zero bytes. Save it again, as UTF-8.")
    if encoding or name in _UNICODE:
        return text, []
    example = re.search(r"\w{0,20}[^\x00-\x7f]\w{0,20}", text)
    return text, [
        f"{path} is not Unicode, and was read as {name}. If '{example and example[0]}' looks wrong, "
        "save it as UTF-8, or set data.encoding."
    ]


def _detect(content: bytes) -> str:
    import chardet

    is_wide = b"\0" in content[:400].rstrip(b"\0")
    with suppress(UnicodeDecodeError):
        if not is_wide:
            content.decode()
            return "utf-8-sig"
    # Digits and repeated labels would drown the evidence, so only the distinct cells outside ASCII are examined.
    cells = dict.fromkeys(cell for cell in re.split(rb"[\r\n\t,;|]", content[: 2**24]) if not cell.isascii())
    sample, candidates = (content, _UNICODE) if is_wide else (b" ".join(cells), _CODE_PAGES.split())
    if not is_wide and not _NOT_WESTERN.search(sample):
        return "cp1252"
    found = chardet.detect(sample, include_encodings=candidates, no_match_encoding=candidates[0], compat_names=False)
    return found["encoding"] or "utf-8"
