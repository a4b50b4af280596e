"""What every model is to a method: pure functions of weights that are passed in."""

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
Tap: TypeAlias = "Callable[[int, torch.Tensor], torch.Tensor]"


class Role(NamedTuple):
    policy: Literal["averaged", "local", "frozen"]
    """Averaged over the sites; kept by each site for itself; or never changed."""
    trained: bool
    """Whether the optimizer moves it. BatchNorm's running statistics change without it."""


class Placement(NamedTuple):
    device: str = "cpu"
    mixed_precision: bool = False


class Network(ABC):
    """Features, then one linear layer. Only the network and the training loop know of devices."""

    width: int
    """Of the features."""
    classes: int
    learns_features = True
    """If not, a penalty on the features has no gradient."""
    placement = Placement()
    block_rows = 256
    """Blocks stay in the processor's cache, which makes scoring every round cheap."""

    @abstractmethod
    def initial_weights(self, key: Key) -> Tensors: ...

    @abstractmethod
    def features(self, weights: Tensors, x: torch.Tensor, training: bool = True) -> torch.Tensor:
        """The input of the last layer. In training, running statistics in `weights` are updated in place."""

    @property
    @abstractmethod
    def stage_widths(self) -> Sequence[int]:
        """The channels after each convolutional stage. A head has one stage, which is its input."""

    def tapped_features(self, weights: Tensors, x: torch.Tensor, tap: Tap) -> torch.Tensor:
        """`features` in training, with each stage's number and output passed through `tap`."""
        return self.features(weights, tap(0, x))

    @cached_property
    def roles(self) -> Mapping[str, Role]:
        return dict.fromkeys(self.initial_weights(Key(0)), Role("averaged", trained=True))

    def having(self, policy: str, weights: Tensors) -> Tensors:
        """A tensor that a method added to the network's is averaged."""
        return {name: own for name, own in weights.items() if self._role(name).policy == policy}

    def trained(self, weights: Tensors) -> Tensors:
        return {name: own for name, own in weights.items() if self._role(name).trained}

    def _role(self, name: str) -> Role:
        return self.roles.get(name, Role("averaged", trained=True))

    def classify(self, weights: Tensors, features: torch.Tensor) -> torch.Tensor:
        return through("classifier", weights, features)

    def logits(self, weights: Tensors, x: torch.Tensor, training: bool = True) -> torch.Tensor:
        return self.classify(weights, self.features(weights, x, training))

    def move_to(self, device: str) -> None:
        self.placement = self.placement._replace(device=device)

    def rescaled(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        """Raw inputs as `features` takes them."""
        return rescale(weights, x)

    def scan(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        """The features of any number of rows, on the CPU: in evaluation mode, and with no gradient."""
        device = self.placement.device
        placed = {name: weight.to(device) for name, weight in weights.items()}
        with torch.no_grad():
            blocks = [self.features(placed, block.to(device), training=False) for block in x.split(self.block_rows)]
        return torch.cat(blocks).cpu()

    def scores(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        """The logits of such a scan."""
        return self.classify(weights, self.scan(weights, x))


class Architecture(Settings):
    """The `[model]` table."""

    name: str
    from_pixels: ClassVar[bool] = False

    @abstractmethod
    def build(self, shape: tuple[int, ...], classes: int, placement: Placement) -> Network:
        """`shape` is that of one input: a width, or height, width and channels."""

    def without_weights(self) -> Self:
        """The same structure, with nothing to download."""
        return self


def rescale(weights: Tensors, x: torch.Tensor) -> torch.Tensor:
    return (x - weights["input.shift"]) / weights["input.scale"]


def class_shares(counts: torch.Tensor) -> Tensors:
    """How common each class was in training, which balanced prediction undoes. None is quite impossible."""
    counts = counts.float().clamp(min=1)
    return {"class_shares": counts / counts.sum()}


def linear_layer(name: str, inputs: int, outputs: int, key: Key) -> Tensors:
    bound = inputs**-0.5  # As torch.nn.Linear starts, but from our own stream.
    return {
        f"{name}.weight": key.child(name, "weight").uniform(bound, outputs, inputs),
        f"{name}.bias": key.child(name, "bias").uniform(bound, outputs),
    }


def through(name: str, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
