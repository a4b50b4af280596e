"""Which settings and data make a run the one that it is. A folder is resumed only by a run of the same identity."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fedgeom.config.data import SOURCES
from fedgeom.config.run import MACHINE_KEYS, RunSettings, dotted
from fedgeom.core.record import Record
from fedgeom.data.readers.options import LAYOUT_KEYS
from fedgeom.data.synthetic.splits import FromFile
from fedgeom.methods.registry import is_ours
from fedgeom.models.architectures import ImageArchitecture
from fedgeom.models.encoders import Encoder
from fedgeom.outputs.identity import CONTENT, Identity
from fedgeom.outputs.run_folder import FORMAT, RunFolder
from fedgeom.outputs.study_folder import StudyFolder
from fedgeom.utils.files import read_json
from fedgeom.utils.plugins import code_digest

_LOCATIONS = (*SOURCES, "name", "folder", "download", "corrections", "per_site", *LAYOUT_KEYS)


def identify(run: RunSettings, digests: Mapping[str, str], encoder: Encoder | None) -> Identity:
    """Return the identity of a run whose sources have these `digests`, by their key in `[data]`.

    Data, the encoder and a user's code count by their content, so they may be moved or renamed.
    """
    content: Record = {f"data.{name}": CONTENT + digest for name, digest in digests.items()}
    if encoder:
        steps = encoder.preprocessing.model_dump() | encoder.options
        content |= dotted({"encoder": {"weights": CONTENT + encoder.digest, **steps}})
    if isinstance(run.model, ImageArchitecture) and (fingerprint := run.model.fingerprint()):
        content["model.module"] = CONTENT + fingerprint
    if isinstance(run.split, FromFile):
        content["split.path"] = CONTENT + run.split.digest()
    users_parts = (part for part in run.recipe.parts if not is_ours(part))
    content |= {f"method.{part.name}.code": CONTENT + code_digest(type(part)) for part in users_parts}
    values, chosen = (_shaping_the_result(run.described(defaults)) | content for defaults in (True, False))
    return Identity(json.loads(json.dumps(values)), frozenset(chosen))


def is_of_first_release(out: Path) -> bool:
    """Return whether the folder holds work of the first release, which made a model's inputs in fewer ways."""
    folders = [folder for folder in (RunFolder(out), *StudyFolder(out).runs()) if folder.has_work]
    manifests = [folder.read_manifest() for folder in folders]
    manifests += [read_json(path, FORMAT) for path in RunFolder(out).state.glob("*/identity.json")]
    return any("data.numbers_only" not in manifest.get("identity", ()) for manifest in manifests)


def as_in_first_release(run: RunSettings) -> RunSettings:
    """Return the settings for such a folder's inputs: no text or gaps in tables, no inner layers, and plain pooling."""
    encoder = run.encoder.model_copy(update={"layers": False, "legacy_pooling": True})
    return replace(run, data=run.data.model_copy(update={"numbers_only": True}), encoder=encoder)


def _shaping_the_result(described: Record) -> Record:
    """Drop the settings that only say where things are or on which device they run."""
    data = {key: value for key, value in described["data"].items() if key not in _LOCATIONS}
    encoder = {key: value for key, value in described["encoder"].items() if key in ("views", "bundle", "layers")}
    pixels = {key: value for key, value in described.get("pixels", {}).items() if key not in MACHINE_KEYS}
    return dotted(described | {"data": data, "encoder": encoder, "pixels": pixels})
