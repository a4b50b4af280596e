"""The folder of a saved model, which works wherever it is copied: model.json, the weights and perhaps the encoder."""

from __future__ import annotations

import shutil
from hashlib import sha256
from pathlib import Path
from typing import Any

from fedgeom.core import schema
from fedgeom.core.random import Key
from fedgeom.core.record import Record, is_finite, seal
from fedgeom.models.architectures import ImageArchitecture, UserModule, located, parse_architecture
from fedgeom.models.classifier import Classifier
from fedgeom.models.decision import Threshold
from fedgeom.models.encoder_files import files_in
from fedgeom.models.encoders import Encoder
from fedgeom.models.network import FILL, Architecture, Placement
from fedgeom.models.sphere_head import SphereHead
from fedgeom.stats import abstention
from fedgeom.utils.errors import DivergedError, InputError
from fedgeom.utils.files import read_json, replacing, write_bytes, write_json

FORMAT = 2
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
ABSTENTION = "abstention.safetensors"
"""It is a file of its own, so that a release which cannot abstain still reads the model."""
BUNDLE = "encoder"


def save_model(model: Classifier, folder: Path, bundle: bool) -> None:
    """Write the model into `folder`, and with `bundle` a copy of its encoder too."""
    from safetensors.torch import save

    if not is_finite(model.weights):
        raise DivergedError("The final model holds a number that is not finite, and was not written.")
    if bundle and model.encoder:
        for path in files_in(source := model.encoder.folder()):
            with path.open("rb") as original, replacing(folder / BUNDLE / path.relative_to(source)) as copy:
                shutil.copyfileobj(original, copy)
    weights = dict(seal(model.weights))
    extra = save({name: weights.pop(name) for name in abstention.TENSORS}) if model.can_abstain else None
    if extra:
        write_bytes(folder / ABSTENTION, extra)
    write_bytes(folder / WEIGHTS, content := save(weights))
    steps = model.encoder.preprocessing if model.encoder else model.preprocessing
    description = {
        "format": _oldest_format(model),
        "classes": model.classes,
        "decision": model.decision,
        "model": model.architecture.model_dump(),
        "shape": model.shape,
        **schema.as_record(model.features),
        "reading": model.reading,
        "encoder": model.encoder and model.encoder.as_record()["encoder"],
        "preprocessing": steps and steps.model_dump(),
        "policies": {name: role.policy for name, role in model.network.roles.items()},
        "weights_sha256": sha256(content).hexdigest(),
        "abstention_sha256": extra and sha256(extra).hexdigest(),
    }
    write_json(folder / DESCRIPTION, description)


def load_model(folder: Path, module: Any = None) -> Classifier:
    """Read a model from its folder, or from the run folder that holds it. `module` is the user's, if it had one."""
    from safetensors import SafetensorError

    folder = folder.parent if folder.name == DESCRIPTION else folder
    folder = folder / "model" if (folder / "model" / DESCRIPTION).exists() else folder
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} is not a model: it has no {DESCRIPTION}. Name a finished run's folder.")
    description = read_json(folder / DESCRIPTION, FORMAT)
    try:
        return _from_description(description, folder, module)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, FileNotFoundError, SafetensorError):
        raise InputError(f"The model in {folder} is damaged or incomplete. Copy the whole folder again.") from None


def model_files(folder: Path) -> list[Path]:
    """Return every file that `save_model` may have written there."""
    return [folder / DESCRIPTION, folder / WEIGHTS, folder / ABSTENTION, *files_in(folder / BUNDLE)]


def _oldest_format(model: Classifier) -> int:
    """A model that a reader of format 1 would get right is written in that format."""
    if "columns" in schema.as_record(model.features) or isinstance(model.architecture, SphereHead):
        return 2
    return model.encoder.oldest_format if model.encoder else 1


def _from_description(description: Record, folder: Path, module: Any) -> Classifier:
    from safetensors.torch import load

    classes, shape = tuple(description["classes"]), tuple(description["shape"])
    architecture = _architecture(description["model"], shape, folder, module)
    network = architecture.build(shape, len(classes), Placement())
    if sha256(content := (folder / WEIGHTS).read_bytes()).hexdigest() != description["weights_sha256"]:
        raise ValueError("The weights are damaged, or those of another model.")
    weights = seal(load(content))
    shapes = {name: tensor.shape for name, tensor in network.initial_weights(Key(0)).items()}
    others = {"input.shift": shape[-1:], "input.scale": shape[-1:], "class_shares": (len(classes),)}
    features = schema.from_record(description)
    if features and (features.width,) != shape:
        raise ValueError("The columns do not fit the weights.")
    others |= {FILL: shape} if features and features.needs_imputation else {}
    if {name: tensor.shape for name, tensor in weights.items()} != shapes | others or not is_finite(weights):
        if module is not None:
            raise InputError(f"The weights in {folder} do not fit this module. Pass the one that it was trained with.")
        raise ValueError("The weights do not fit the description.")
    if (digest := description.get("abstention_sha256")) and (folder / ABSTENTION).exists():
        if sha256(content := (folder / ABSTENTION).read_bytes()).hexdigest() != digest:
            raise ValueError("The thresholds for abstaining are damaged, or those of another model.")
        weights = weights | seal(load(content))

    encoder = Encoder.from_record(description, str(folder)) if description["encoder"] else None
    if encoder and (folder / BUNDLE).is_dir():
        encoder = encoder.loaded_from((folder / BUNDLE).absolute())
    decision = description["decision"]
    threshold = decision and Threshold(classes.index(decision["positive"]), float(decision["threshold"]))
    reading = dict(description["reading"])
    return Classifier(classes, architecture, network, weights, features, encoder, threshold, reading)


def _architecture(table: Record, shape: tuple[int, ...], folder: Path, module: Any) -> Architecture:
    try:
        architecture = parse_architecture(table, folder=None)
    except InputError as error:
        raise ValueError(error) from None
    if isinstance(architecture, UserModule):
        architecture = architecture.model_copy(update={"source": located(module, Path())})
    elif module is not None:
        raise InputError(f"The model in {folder} is a {architecture.name}, so it takes no module of yours.")
    if isinstance(architecture, ImageArchitecture):
        return architecture.without_weights().model_copy(update={"image_size": shape[0]})
    return architecture
