"""The files that people carry between machines: an invitation to a site, and the site's request to join."""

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

_LARGEST = 2**20


class _Document(Settings):
    kind: ClassVar[str]
    format: ClassVar[int]

    site: str
    ticket: str
    """A random token for each invitation, so that only someone who has it can ask to join."""

    def write(self, path: Path) -> None:
        """Write the file so that only its owner can read it."""
        if path.exists():
            self.read(path)  # Only a file of this kind may be replaced.
        content = {"format": self.format, "kind": self.kind, **self.model_dump()}
        write_bytes(path, (json.dumps(content, indent=2) + "\n").encode(), secret=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file. Raise an `InputError` if it is damaged or of another kind."""
        try:
            with path.open("rb") as file:
                content = parse_versioned(file.read(_LARGEST), path, Invitation.format)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        if content.get("kind") == cls.kind:
            with suppress(InputError):
                return parse(cls, {key: value for key, value in content.items() if key not in ("format", "kind")}, "")
        raise InputError(f"{path} is not a valid {cls.kind}, or is damaged. Have it sent again, as an attachment.")


class Plan(Settings):
    """A method, and the tables of settings that the coordinator decides for every site."""

    method: str
    tables: dict[str, dict[str, Any]]


class Invitation(_Document):
    """The file that tells a site how to embed its images before the run, and how to recognise its coordinator."""

    kind = "invitation"
    format = 2

    address: AddressText
    authority: str
    classes: ClassNames
    encoder: dict[str, Any]
    model: dict[str, Any]
    plan: Plan | None = None
    """The run that the coordinator intends. Invitations of format 1 do not say."""

    @field_validator("authority")
    @classmethod
    def _is_a_certificate(cls, text: str) -> str:
        certificates.expiry(text.encode())
        return text


class JoinRequest(_Document):
    """The file with which an invited site asks the coordinator to accept its key."""

    kind = "request to join"
    format = 1

    key: str
    """The public half of the site's key."""

    @field_validator("key")
    @classmethod
    def _is_a_key(cls, text: str) -> str:
        certificates.public_pem(text)
        return text
