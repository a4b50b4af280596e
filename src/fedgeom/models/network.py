"""The interface of every model. Methods see a network only as pure functions of weights that they pass in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Settings

CLASSIFIER = ("classifier.weight", "classifier.bias")
FILL = "input.fill"
"""The name of the values that replace a table's gaps, in a model whose training data had gaps or categories."""
Tap: TypeAlias = "Callable[[int, torch.Tensor], torch.Tensor]"


class Role(NamedTuple):
    """What happens to one of a network's tensors in training."""

    policy: Literal["averaged", "local", "frozen"]
    """Averaged over the sites; kept by each site for itself; or never changed."""
    trained: bool
    """Whether the optimizer moves it. BatchNorm's running statistics change without it."""


class Placement(NamedTuple):
    """The device on which a network runs, and whether it trains in bfloat16."""

    device: str = "cpu"
    mixed_precision: bool = False
    compiled_batch: int | None = None
    """The batch size that goes through `torch.compile`."""

    def compiles(self, images: int) -> bool:
        """Return whether to compile for this many: a full batch, or two views of one. Each size is compiled anew."""
        return self.compiled_batch is not None and images in (self.compiled_batch, 2 * self.compiled_batch)


class Network(ABC):
    """A model's architecture: a map from inputs to features, followed by one linear layer.

    It holds no weights. Each function takes them as a dictionary of tensors. A stage finds it in `task.network`.
    """

    width: int
    """The number of features."""
    classes: int
    """The number of classes."""
    learns_features = True
    """Whether training can change the features. If not, a penalty on them has no gradient."""
    placement = Placement()
    block_rows = 256
    """How many rows `scan` takes at once. A block stays in the processor's cache, which makes scoring cheap."""

    @abstractmethod
    def initial_weights(self, key: Key) -> Tensors:
        """Return the weights before any training, which follow from the key alone."""

    @abstractmethod
    def features(self, weights: Tensors, x: torch.Tensor, training: bool = True) -> torch.Tensor:
        """Return the last layer's input, shaped (rows, width). Training updates running statistics in place."""

    @property
    @abstractmethod
    def stage_widths(self) -> Sequence[int]:
        """The channels after each convolutional stage. A head has one stage, which is its input."""

    def tapped_features(self, weights: Tensors, x: torch.Tensor, tap: Tap) -> torch.Tensor:
        """Return `features` in training, with each stage's output replaced by `tap(stage number, output)`."""
        return self.features(weights, tap(0, x))

    @cached_property
    def roles(self) -> Mapping[str, Role]:
        """The role of each of the network's tensors, by name."""
        return dict.fromkeys(self.initial_weights(Key(0)), Role("averaged", trained=True))

    def having(self, policy: str, weights: Tensors) -> Tensors:
        """Return the weights that have this policy. A tensor that a method added to the network's is averaged."""
        return {name: weight for name, weight in weights.items() if self._role(name).policy == policy}

    def trained(self, weights: Tensors) -> Tensors:
        """Return the weights that the optimizer moves."""
        return {name: weight for name, weight in weights.items() if self._role(name).trained}

    def _role(self, name: str) -> Role:
        return self.roles.get(name, Role("averaged", trained=True))

    def classify(self, weights: Tensors, features: torch.Tensor) -> torch.Tensor:
        """Return the logits of these features, shaped (rows, classes)."""
        return through("classifier", weights, features)

    def logits(self, weights: Tensors, x: torch.Tensor, training: bool = True) -> torch.Tensor:
        """Return the logits of these inputs, shaped (rows, classes)."""
        return self.classify(weights, self.features(weights, x, training))

    def move_to(self, device: str) -> None:
        """Compute on this device from now on."""
        self.placement = self.placement._replace(device=device)

    def rescaled(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        """Return raw inputs in the form that `features` takes."""
        return rescale(weights, x)

    def scan(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        """Return the features of any number of rows on the CPU, computed in evaluation mode with no gradient."""
        device = self.placement.device
        placed = {name: weight.to(device) for name, weight in weights.items()}
        with torch.no_grad():
            blocks = [self.features(placed, block.to(device), training=False) for block in x.split(self.block_rows)]
        return torch.cat(blocks).cpu()

    def scores(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        """Return the logits of any number of rows, computed as `scan` does."""
        return self.classify(weights, self.scan(weights, x))


class Architecture(Settings):
    """The settings of `[model]`, which a stage finds in `task.model`."""

    name: str
    """The architecture's name, such as `linear`, `mlp` or `resnet18`."""
    from_pixels: ClassVar[bool] = False

    @abstractmethod
    def build(self, shape: tuple[int, ...], classes: int, placement: Placement) -> Network:
        """Return the network for inputs of this `shape`, which is a width, or a height, width and channels."""

    def without_weights(self) -> Self:
        """Return the same architecture without pretrained weights, so that building it downloads nothing."""
        return self


def rescale(weights: Tensors, x: torch.Tensor) -> torch.Tensor:
    """Return the inputs, centred and scaled by the model's `input.shift` and `input.scale`."""
    return (x - weights["input.shift"]) / weights["input.scale"]


def class_shares(counts: torch.Tensor) -> Tensors:
    """Return each class's share of the training rows, which balanced prediction undoes. Each counts at least one."""
    counts = counts.float().clamp(min=1)
    return {"class_shares": counts / counts.sum()}


def linear_layer(name: str, inputs: int, outputs: int, key: Key) -> Tensors:
    """Return the initial `weight` and `bias` of a linear layer, under names that begin with `name`."""
    bound = inputs**-0.5  # As torch.nn.Linear starts, but from our own stream.
    return {
        f"{name}.weight": key.child(name, "weight").uniform(bound, outputs, inputs),
        f"{name}.bias": key.child(name, "bias").uniform(bound, outputs),
    }


def through(name: str, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
    """Apply the linear layer of this name to `x`."""
    return torch.nn.functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
