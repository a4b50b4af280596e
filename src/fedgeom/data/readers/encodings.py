"""A text file's bytes as text, in whatever encoding it was saved."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from fedgeom.data import limits
from fedgeom.utils.errors import InputError

# UTF-32's mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_LATIN = ("cp1252", "mac_roman", "cp850", "cp1250")
_USUAL_LETTERS = set("àáâãäåæçèéêëìíîïñòóôõöøùúûüßÄÅÉÖÜąćčęěłńőřśůűźż")
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "cp949", "gb18030", "big5"]


def read_text(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and a warning if its encoding had to be guessed."""
    limits.require_within(path.stat().st_size, limits.TEXT_BYTES, str(path), "bytes", "Save it as Parquet.")
    content = path.read_bytes()
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")):
        raise InputError(f"{path} is not text, but a workbook or the like. Give it the right suffix.")
    certain = _unicode_encoding(content) or encoding
    name = certain or _guess(content)
    try:
        text = content.decode(name).rstrip("\x1a\x00")
    except UnicodeError:
        raise InputError(f"{path} cannot be read as {name}. Save it as UTF-8, or set data.encoding.") from None
    if "\x00" in text:
        raise InputError(f"{path} is not a text file: it holds zero bytes. Save it again, as UTF-8.")
    if certain:
        return text, []
    example = re.search(r"\w{0,20}[^\x00-\x7f]\w{0,20}", text)
    return text, [
        f"{path} is not Unicode, and was read as {name}. If '{example and example[0]}' looks wrong, "
        "save it as UTF-8, or set data.encoding."
    ]


def _unicode_encoding(content: bytes) -> str | None:
    for mark, name in _MARKS.items():
        if content.startswith(mark):
            return name
    start = content[:400]
    for name, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if 2 * high_bytes.count(0) > len(high_bytes):
            return name
    with suppress(UnicodeDecodeError):
        content.decode()
        return "utf-8"
    return None


def _guess(content: bytes) -> str:
    """Latin scripts have accents here and there, and the others whole words outside ASCII."""
    runs = re.findall(rb"[\x80-\xff]+", content)[:10_000]
    if 2 * sum(len(run) for run in runs if len(run) > 2) > sum(map(len, runs)):
        from charset_normalizer import from_bytes

        words = b" ".join(re.findall(rb"[\x80-\xff][^\r\n\t,;]*", content[: 2**20]))
        if best := from_bytes(words, cp_isolation=_OTHER_SCRIPTS).best():
            return best.encoding
    accents = b"".join(runs)
    return max(_LATIN, key=lambda name: sum(c in _USUAL_LETTERS for c in accents.decode(name, "replace")))
