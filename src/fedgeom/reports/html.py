"""Fills the templates. Each page is a single file that fetches nothing, and in which users' text stays text."""

from __future__ import annotations

import base64
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedgeom.reports import wording
from fedgeom.utils.files import replacing

if TYPE_CHECKING:
    from jinja2 import Environment

_MEDIA_TYPES = {
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "pdf": "application/pdf",
    "csv": "text/csv",
}


def data_address(content: bytes, suffix: str) -> str:
    """Return a `data:` URL that holds a whole file, for use in a link or a picture."""
    return f"data:{_MEDIA_TYPES.get(suffix, 'text/plain')};base64,{base64.b64encode(content).decode()}"


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template with `values`, and write it atomically to `path`."""
    with replacing(path) as file:
        for part in _environment().get_template(template).generate(values):
            file.write(part.encode(errors="backslashreplace"))


def fragment(template: str, **values: Any) -> str:
    """Return a template filled with `values`."""
    return _environment().get_template(template).render(values).encode(errors="backslashreplace").decode()


@cache
def _environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("fedgeom.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "address": data_address,
        "percent": wording.percent,
        "number": "{:,}".format,
        "size": wording.size,
        "duration": wording.duration,
    }
    return environment
