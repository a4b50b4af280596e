"""The model that a run leaves: a folder that works wherever it is copied."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, is_finite, seal
from fedgeom.models.architectures import ImageArchitecture, UserModule, located, parse_architecture
from fedgeom.models.decision import Threshold, decide
from fedgeom.models.encoder_files import files_in
from fedgeom.models.encoders import Encoder
from fedgeom.models.network import Architecture, Network, Placement
from fedgeom.models.preprocessing import Preprocessing
from fedgeom.utils.errors import DivergedError, InputError
from fedgeom.utils.files import read_json, replacing, write_bytes, write_json
from fedgeom.utils.lazy import np, torch

FORMAT = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
BUNDLE = "encoder"


@dataclass(frozen=True)
class Classifier:
    classes: tuple[str, ...]
    architecture: Architecture
    network: Network
    weights: Tensors
    """The network's, with `input.shift`, `input.scale` and `class_shares`."""
    features: tuple[str, ...] | None = None
    encoder: Encoder | None = None
    threshold: Threshold | None = None
    reading: Record = field(default_factory=dict)
    """The keys of `[data]` that settled how its training tables were read. Later ones are read alike."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input of the network."""
        if isinstance(self.architecture, ImageArchitecture):
            return (self.architecture.size(), self.architecture.size(), 3)
        return (len(self.weights["input.shift"]),)

    @property
    def preprocessing(self) -> Preprocessing | None:
        """How an image is made ready, for the encoder or for a network that takes pixels."""
        if not isinstance(self.architecture, ImageArchitecture):
            return self.encoder.preprocessing if self.encoder else None
        mean, std = ((self.weights[f"input.{name}"] / 255).tolist() for name in ("shift", "scale"))
        return self.architecture.preprocessing().model_copy(update={"mean": mean, "std": std})

    def represent(self, x: np.ndarray) -> torch.Tensor:
        """The input of the last layer."""
        return self.network.scan(self.weights, self.network.rescaled(self.weights, torch.from_numpy(x)))

    def logits(self, features: torch.Tensor, balanced: bool = False) -> torch.Tensor:
        """`balanced` gives those of a world in which every class is as common as any other."""
        logits = self.network.classify(self.weights, features)
        return logits - self.weights["class_shares"].log() if balanced else logits

    def probabilities(self, x: np.ndarray, balanced: bool = False) -> np.ndarray:
        rows = self.network.block_rows  # A network makes its own blocks, after sending its weights to the device once.
        blocks = [x] if self.architecture.from_pixels else np.split(x, range(rows, len(x), rows))
        logits = torch.cat([self.logits(self.represent(block), balanced) for block in blocks])
        return logits.nan_to_num().double().softmax(-1).numpy()

    def decide(self, probabilities: np.ndarray, balanced: bool = False) -> np.ndarray:
        """Balancing takes the threshold's place."""
        return decide(probabilities, None if balanced else self.threshold)

    def description(self) -> Record:
        decision = None
        if self.threshold:
            decision = {"positive": self.classes[self.threshold.positive], "threshold": self.threshold.value}
        return {
            "format": FORMAT,
            "classes": self.classes,
            "decision": decision,
            "model": self.architecture.model_dump(),
            "shape": self.shape,
            "features": self.features,
            "reading": self.reading,
            "encoder": self.encoder and self.encoder.as_record()["encoder"],
            "preprocessing": self.preprocessing and self.preprocessing.model_dump(),
            "policies": {name: role.policy for name, role in self.network.roles.items()},
        }

    def save(self, folder: Path, bundle: bool) -> None:
        from safetensors.torch import save

        if not is_finite(self.weights):
            raise DivergedError("The final model holds a number that is not finite, and was not written.")
        for path in files_in(self.encoder.folder()) if bundle and self.encoder else ():
            with path.open("rb") as original, replacing(folder / BUNDLE / path.name) as copy:
                shutil.copyfileobj(original, copy)
        write_bytes(folder / WEIGHTS, content := save(seal(self.weights)))
        write_json(folder / DESCRIPTION, self.description() | {"weights_sha256": sha256(content).hexdigest()})

    @classmethod
    def load(cls, folder: Path, module: Any = None) -> Classifier:
        """`folder` is a model's, or the run's that holds it. `module` is the user's own, if it had one."""
        from safetensors import SafetensorError

        folder = folder.parent if folder.name == DESCRIPTION else folder
        folder = folder / "model" if (folder / "model" / DESCRIPTION).exists() else folder
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is not a model: it has no {DESCRIPTION}. Name a finished run's folder.")
        description = read_json(folder / DESCRIPTION, FORMAT)
        try:
            return cls._described(description, folder, module)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, FileNotFoundError, SafetensorError):
            raise InputError(f"The model in {folder} is damaged or incomplete. Copy the whole folder again.") from None

    @classmethod
    def _described(cls, description: Record, folder: Path, module: Any) -> Classifier:
        from safetensors.torch import load

        classes, shape = tuple(description["classes"]), tuple(description["shape"])
        architecture = _architecture(description["model"], shape, folder, module)
        network = architecture.build(shape, len(classes), Placement())
        if sha256(content := (folder / WEIGHTS).read_bytes()).hexdigest() != description["weights_sha256"]:
            raise ValueError("The weights are damaged, or those of another model.")
        weights = seal(load(content))
        shapes = {name: own.shape for name, own in network.initial_weights(Key(0)).items()}
        others = {"input.shift": shape[-1:], "input.scale": shape[-1:], "class_shares": (len(classes),)}
        if {name: own.shape for name, own in weights.items()} != shapes | others or not is_finite(weights):
            if module is not None:
                raise InputError(
                    f"The weights in {folder} do not fit this module. Pass the one that it was trained with."
                )
            raise ValueError("The weights do not fit the description.")

        encoder = Encoder.from_record(description, str(folder)) if description["encoder"] else None
        if encoder and (folder / BUNDLE).is_dir():
            encoder = encoder.loaded_from((folder / BUNDLE).absolute())
        decision, features = description["decision"], description["features"]
        threshold = decision and Threshold(classes.index(decision["positive"]), float(decision["threshold"]))
        reading = dict(description["reading"])
        return cls(classes, architecture, network, weights, features and tuple(features), encoder, threshold, reading)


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


def model_files(folder: Path) -> list[Path]:
    """All that `save` may have written there."""
    return [folder / DESCRIPTION, folder / WEIGHTS, *files_in(folder / BUNDLE)]
