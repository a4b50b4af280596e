"""The frozen encoder that turns images into embeddings: the `[encoder]` table, and the encoder's exact identity.

An `Encoder` is only a description, which models, files of embeddings and sites record and compare. `backbones.py`
loads the network itself.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from fedgeom.core.record import Record
from fedgeom.models.encoder_files import digest_of, files_in, locate, with_tokenizer
from fedgeom.models.preprocessing import Preprocessing
from fedgeom.utils.devices import Device
from fedgeom.utils.errors import InputError
from fedgeom.utils.files import cache_folder, read_json, write_json
from fedgeom.utils.settings import Count, Settings, parse

DEFAULT_ENCODER = "facebook/dinov2-small"
_MEMO_FORMAT = 1


class EncoderSettings(Settings):
    """The `[encoder]` table."""

    name: str | None = Field(
        None,
        description="A hub name, perhaps with @REVISION; `timm:NAME`; or a folder. By default the encoder "
        f"of any file from `fedgeom embed`, or else {DEFAULT_ENCODER}.",
    )
    image_size: Annotated[int, Field(ge=8, le=2048)] | None = Field(
        None, description="Stretch each whole image to this square, in place of the encoder's own crop."
    )
    views: Literal[1, 2] = Field(1, description="2 adds an augmented view, for FedRG's consistency term.")
    bundle: bool | None = Field(
        None, description="Copy the encoder into `model/`. By default `fit` does so for a folder."
    )
    device: Device = Field("auto", description="`auto` takes CUDA or MPS where there is one.")
    batch_size: Count | None = Field(None, description="Images encoded at once. By default to suit the device.")


@dataclass(frozen=True)
class Encoder:
    """The description of an encoder. Two are equal if they give the same embeddings, whatever they are called."""

    digest: str
    preprocessing: Preprocessing
    name: str = field(compare=False)
    revision: str | None = field(compare=False)
    """The hub's commit, or None for a folder."""
    source: str | None = field(default=None, compare=False)
    """Where to load it from, if not by its name."""

    @classmethod
    def named(cls, name: str, image_size: int | None) -> Encoder:
        """Describe the encoder with this hub name or in this folder, and download it if need be."""
        folder, revision = locate(name)
        # Asking the libraries takes seconds, which a run that is fully cached should not spend.
        stamps = [(str(path.absolute()), path.stat().st_size, path.stat().st_mtime_ns) for path in files_in(folder)]
        memo = cache_folder() / "encoders" / f"{_short_hash([name, image_size, stamps])}.json"
        with suppress(OSError, InputError):
            return cls.from_record(read_json(memo, _MEMO_FORMAT), str(memo))

        from fedgeom.models.backbones import read_preprocessing

        full_name = name.partition("@")[0] if revision else str(folder.absolute())
        encoder = cls(digest_of(folder), read_preprocessing(folder, image_size), full_name, revision)
        with suppress(OSError):
            write_json(memo, {"format": _MEMO_FORMAT, **encoder.as_record()})
        return encoder

    @classmethod
    def from_record(cls, record: Mapping[str, Any], origin: str) -> Encoder:
        """Read what `as_record` wrote. `origin` names the record's source in an error message."""
        try:
            stored, preprocessing = record["encoder"], parse(Preprocessing, record["preprocessing"], "preprocessing")
            return cls(stored["digest"], preprocessing, stored["name"], stored["revision"])
        except (KeyError, TypeError, InputError):
            raise InputError(f"{origin} is damaged: its description of the encoder cannot be read.") from None

    def as_record(self) -> Record:
        """Return the entries `encoder` and `preprocessing`, as models and files of embeddings store them."""
        stored = {"name": self.name, "revision": self.revision, "digest": self.digest}
        return {"encoder": stored, "preprocessing": self.preprocessing.model_dump()}

    def __str__(self) -> str:
        cut = "stretched to" if self.preprocessing.stretched_size else "cropped to"
        return f"{self.name} (weights {self.digest[:8]}, {cut} {self.preprocessing.crop[1]} pixels)"

    @property
    def key(self) -> str:
        """A hash of all that decides the embeddings, which names the encoder's file in the cache."""
        return _short_hash([self.digest, self.preprocessing.model_dump()])

    @property
    def is_folder_here(self) -> bool:
        """Whether the encoder came from a folder, and that folder is on this machine."""
        return self.revision is None and Path(self.name).is_dir()

    def loaded_from(self, source: str | Path) -> Encoder:
        """Return the same encoder, to be loaded from a copy of its files at `source`."""
        return replace(self, source=str(source))

    def folder(self) -> Path:
        """Return the folder with the encoder's files, after checking that their digest is the recorded one."""
        source = self.source or (f"{self.name}@{self.revision}" if self.revision else self.name)
        if self.source is None and self.revision is None and not self.is_folder_here:
            raise InputError(f"The encoder's folder {source} is not here. Pass a copy of it as --encoder FOLDER.")
        folder, _ = locate(source)
        if digest_of(folder) != self.digest:
            raise InputError(
                f"The weights in {source} are not those of {self}, so the embeddings would not match. "
                "Pass a true copy as --encoder FOLDER."
            )
        return folder

    @property
    def has_text_side(self) -> bool:
        """Whether the checkpoint is a whole CLIP model, which can embed class names too."""
        return json.loads((self.folder() / "config.json").read_bytes()).get("model_type") == "clip"

    def text_folder(self) -> Path:
        """Return the encoder's folder, after downloading its tokenizer if need be."""
        return with_tokenizer(self.folder(), self.name, self.revision)


def _short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
