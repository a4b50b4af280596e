"""Reads a list with no header, as Caffe and many papers have: an image's path on each line, and perhaps its label."""

import re
from pathlib import Path

from fedgeom.data.images.files import IMAGE_SUFFIX, has_image_suffix
from fedgeom.data.readers.encodings import read_text
from fedgeom.data.readers.options import ReadOptions
from fedgeom.data.readers.table import Columns

_LABEL = r'(?P<label>"[^"]*"|[^",;|\t]*?)'
_PATH = rf'"?(?P<path>[^"\t]*?{IMAGE_SUFFIX})"?'
_FORMS = (
    re.compile(rf"(?i){_PATH} *[,;|\t] *{_LABEL}[,;|\t ]*"),
    re.compile(rf"(?i){_LABEL} *[,;|\t] *{_PATH}[,;|\t ]*"),
    # After a space, a label is one word, or several that are not numbers: those would be several labels.
    re.compile(rf"(?i){_PATH}(?: +(?P<label>[^\s,;|]+|[^\d,;|\t]+))?"),
)
_LONGEST_LINE = 1024


def read_bare_list(path: Path, options: ReadOptions) -> Columns | None:
    """Return the list as the columns `image` and the label, or None if the file is not such a list."""
    with path.open("rb") as file:
        first = file.read(_LONGEST_LINE).replace(b"\0", b"").decode("latin-1").lstrip("ï»¿ÿþ \t\r\n")
    if not re.match(rf"(?i)[^\r\n]*{IMAGE_SUFFIX}\b", first):
        return None
    text, warnings = read_text(path, options.encoding)
    lines = {number: line.strip() for number, line in enumerate(text.splitlines(), 1) if line.strip(",;| \t")}
    if max(map(len, lines.values())) > _LONGEST_LINE:
        return None
    for form in _FORMS:
        rows = [found for line in lines.values() if (found := form.fullmatch(line))]
        labels = [(row["label"] or "").strip('"') for row in rows]
        if len(rows) == len(lines) and not any(map(has_image_suffix, labels)):
            columns = {"image": [row["path"] for row in rows]} | ({options.label_column: labels} if any(labels) else {})
            table = Columns(str(path), columns, list(lines))
            table.folder = path.parent
            table.note(*warnings, form="list")
            return table
    return None
