"""What people carry between machines: an invitation to a site, and the site's request to join."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import field_validator

from fedgeom.deployment import certificates
from fedgeom.deployment.settings import AddressText, ClassNames
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import parse_versioned, write_bytes
from fedgeom.utils.settings import Settings, parse

FORMAT = 1
_LARGEST = 2**20


class _Paper(Settings):
    kind: ClassVar[str]

    site: str
    ticket: str
    """Made up for each invitation, so that only someone who has it can ask to join."""

    def write(self, path: Path) -> None:
        if path.exists():
            self.read(path)  # Only a paper of this kind may be replaced.
        content = {"format": FORMAT, "kind": self.kind, **self.model_dump()}
        write_bytes(path, (json.dumps(content, indent=2) + "\n").encode(), secret=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                content = parse_versioned(file.read(_LARGEST), path, FORMAT)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        if content.get("kind") == cls.kind:
            with suppress(InputError):
                return parse(cls, {key: own for key, own in content.items() if key not in ("format", "kind")}, "")
        raise InputError(f"{path} is no {cls.kind}, or is damaged. Have it sent again, as an attachment.")


class Invitation(_Paper):
    """All that a site needs to embed its images before the run, and to know its coordinator."""

    kind = "invitation"

    address: AddressText
    authority: str
    classes: ClassNames
    encoder: dict[str, Any]
    model: dict[str, Any]

    @field_validator("authority")
    @classmethod
    def _is_a_certificate(cls, text: str) -> str:
        certificates.expiry(text.encode())
        return text


class JoinRequest(_Paper):
    kind = "request to join"

    key: str
    """The public half."""

    @field_validator("key")
    @classmethod
    def _is_a_key(cls, text: str) -> str:
        certificates.public_pem(text)
        return text
