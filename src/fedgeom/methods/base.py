"""A method is frozen settings that yield stages. An add-on rewrites the stages of any method."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from fedgeom.core.settings import Settings
from fedgeom.core.stage import Stage
from fedgeom.models.heads import Head
from fedgeom.models.network import Architecture, Network, Placement
from fedgeom.train.from_pixels import Hardware
from fedgeom.train.settings import PixelSettings, TrainSettings


@dataclass(frozen=True)
class Task:
    """What the coordinator and every site know before the first exchange. It holds no data."""

    sites: tuple[str, ...]
    classes: tuple[str, ...]
    shape: tuple[int, ...]
    """Of one input: a width, or an image's height, width and channels."""
    model: Architecture
    train: TrainSettings
    domains: tuple[str, ...] | None = None
    """Each site's domain, where the sites are known to differ in that way."""
    mixed_units: bool = False
    """Whether the inputs are separate measurements, not one embedding."""
    pixels: PixelSettings = field(default_factory=PixelSettings)

    @property
    def from_pixels(self) -> bool:
        return self.model.from_pixels

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware.chosen(self.pixels) if self.from_pixels else Hardware("cpu", False, False)

    @cached_property
    def network(self) -> Network:
        placement = Placement(self.hardware.device, self.hardware.mixed_precision)
        return self.model.build(self.shape, len(self.classes), placement)

    @property
    def scaling(self) -> str:
        asked = self.model.scaling if isinstance(self.model, Head) else "auto"
        return ("per-feature" if self.mixed_units else "standard") if asked == "auto" else asked

    @property
    def pretraining_rounds(self) -> int:
        """Those of Stage I. Each stage that runs keeps at least one."""
        share = self.pixels.pretrain if self.from_pixels else 0
        return min(max(1, round(share * self.train.rounds)), self.train.rounds - 1) if share else 0

    @property
    def rounds(self) -> int:
        """Those that are left for the method's own stages."""
        return self.train.rounds - self.pretraining_rounds


class Part(Settings):
    name: ClassVar[str]
    summary: ClassVar[str]
    paper: ClassVar[str]


class Method(Part):
    trains_locally: ClassVar[bool] = True
    """On embeddings: whether `[train]` and the choice of head have any bearing on it."""
    pretrain: ClassVar[float] = 0.0
    """From pixels: the share of the rounds that it gives to Stage I by default."""

    def passes(self, task: Task) -> float:
        """For time estimates: about how many of FedAvg's passes over all rows its own stages are worth."""
        return task.rounds * task.train.fraction * task.train.epochs

    @abstractmethod
    def stages(self, task: Task) -> list[Stage]:
        """Its own. The scaling of the inputs, any Stage I and the closing exchange are added to them."""


class AddOn(Part):
    def rows_after(self, rows: int, task: Task) -> int:
        """For time estimates: about how many rows the host will train on."""
        return rows

    @abstractmethod
    def extend(self, stages: list[Stage], task: Task) -> list[Stage]: ...
