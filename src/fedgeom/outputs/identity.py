"""What must be equal for a folder's run to be the one that is asked for."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from fedgeom.config.run import SOURCES, RunSettings, dotted
from fedgeom.core.record import Record
from fedgeom.methods.registry import is_ours
from fedgeom.models.architectures import ImageArchitecture
from fedgeom.models.encoders import Encoder
from fedgeom.pipeline.featurize import Corpus
from fedgeom.utils.plugins import code_digest

CORRECTIONS = "data.corrections"
_CONTENT = "content "
_WHEREABOUTS = ("name", "folder", "download", "corrections")
MACHINERY = ("reuse", "device", "tuned")


@dataclass(frozen=True)
class Identity:
    values: Record
    chosen: frozenset[str]
    """The keys that are not at their default."""

    @classmethod
    def of(cls, run: RunSettings, corpus: Corpus) -> "Identity":
        reviews = {"corrections": corpus.review.digest()} if corpus.review else {}
        return cls.of_content(run, {**corpus.digests, **reviews}, corpus.encoder)

    @classmethod
    def of_content(cls, run: RunSettings, digests: Mapping[str, str], encoder: Encoder | None) -> "Identity":
        """Data and encoder count by their content, so they may be moved."""
        content: Record = {f"data.{name}": _CONTENT + digest for name, digest in digests.items()}
        if encoder:
            content |= dotted({"encoder": {"weights": _CONTENT + encoder.digest, **encoder.preprocessing.model_dump()}})
        if isinstance(run.model, ImageArchitecture) and (fingerprint := run.model.fingerprint()):
            content["model.module"] = _CONTENT + fingerprint
        own_parts = (part for part in run.recipe.parts if not is_ours(part))
        content |= {f"method.{part.name}.code": _CONTENT + code_digest(type(part)) for part in own_parts}
        values, chosen = (_shaping(run.described(defaults)) | content for defaults in (True, False))
        return cls(json.loads(json.dumps(values)), frozenset(chosen))

    def difference(self, recorded: Record) -> str:
        """Empty if there is none. A key that the recording release did not have counts as at its default."""
        compared = [key for key in recorded | self.values if key in recorded or key in self.chosen]
        keys = [key for key in compared if recorded.get(key) != self.values.get(key)]
        # A changed kind or method brings its own keys along, which would only bury it.
        shown = [key for key in keys if key in recorded and key in self.values] or keys
        return "; ".join(_change(key, recorded.get(key), self.values.get(key)) for key in shown[:5])


def _shaping(described: Record) -> Record:
    """Without the settings that only say where things are, or on what they run."""
    data = {key: value for key, value in described["data"].items() if key not in (*SOURCES, *_WHEREABOUTS)}
    encoder = {key: value for key, value in described["encoder"].items() if key in ("views", "bundle")}
    pixels = {key: value for key, value in described.get("pixels", {}).items() if key not in MACHINERY}
    return dotted(described | {"data": data, "encoder": encoder, "pixels": pixels})


def _change(key: str, old: object, new: object) -> str:
    if all(str(value).startswith(_CONTENT) for value in (old, new)):
        if key.startswith("method."):
            return f"the file of method '{key.split('.')[1]}' has changed. To redo only its runs, delete their folders"
        return f"the content of {key} has changed"
    if key == CORRECTIONS:
        return f"it was made {'with' if old else 'without'} corrections"
    was, now = ("not set" if value is None else json.dumps(value) for value in (old, new))
    return f"{key} was {was} and is now {now}"
