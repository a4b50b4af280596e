"""A method is frozen settings that yield stages. An add-on rewrites the stages of any method."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

from fedgeom.core.record import Record
from fedgeom.core.stage import Stage
from fedgeom.models.encoders import Encoder
from fedgeom.models.heads import Head
from fedgeom.models.network import Architecture, Network, Placement
from fedgeom.train.from_pixels import Hardware
from fedgeom.train.settings import PixelSettings, TrainSettings
from fedgeom.utils.errors import InputError
from fedgeom.utils.settings import Settings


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
    encoder: Encoder | None = None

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

    def divide_rounds(self, *shares: float) -> list[int]:
        """Those rounds in these shares, and then the rest. A stage with any share keeps at least one."""
        if sum(shares) >= 1:
            raise InputError(
                "A method's shares of the rounds must add up to less than 1, to leave its last stage some."
            )
        lengths = [max(share > 0, round(share * self.rounds)) for share in shares]
        return [*lengths, max(1, self.rounds - sum(lengths))]

    @property
    def cohort_size(self) -> int:
        return max(1, int(self.train.fraction * len(self.sites) + 1e-9))

    def idle_features(self, consequence: str) -> list[str]:
        """A caution for a method that acts on the features, if the model cannot change them."""
        cause = "a frozen backbone" if self.from_pixels else "a linear head"
        remedy = "" if self.from_pixels else ' Set model.name = "mlp".'
        return [] if self.network.learns_features else [f"{cause} has no features to move, so {consequence}.{remedy}"]

    def require_one_model(self) -> None:
        if any(role.policy == "local" for role in self.network.roles.values()):
            raise InputError("This method needs the same features at every site. Remove model.local.")


class Part(Settings):
    name: ClassVar[str]
    summary: ClassVar[str] = ""
    paper: ClassVar[str] = ""
    basis: ClassVar[Literal["official code", "description", "reconstruction", "original"]] = "original"
    """What ours was written from."""
    needs: ClassVar[str] = ""
    from_pixels: ClassVar[bool] = True
    trains_locally: ClassVar[bool] = False
    """On embeddings: whether `[train]` has any bearing on it."""

    def check(self, task: Task) -> None:
        """Raise an `InputError` if it cannot run in this task."""
        if task.from_pixels and not self.from_pixels:
            raise InputError(
                f"{self.name} needs {self.needs or 'embeddings'}, so it cannot train a network from pixels. "
                "Set model.name to linear, or leave it out."
            )

    def cautions(self, task: Task) -> list[str]:
        """Reasons why it would do nothing, or not what it is meant to, in this task."""
        return []


class Method(Part):
    trains_locally = True
    scales_inputs: ClassVar[bool] = True
    """On embeddings: whether the stage that centres and scales them comes first."""
    pretrain: ClassVar[float] = 0.0
    """From pixels: the share of the rounds that it gives to Stage I by default."""
    train_defaults: ClassVar[Record] = {}
    """Its own defaults for `[train]`."""
    pools: ClassVar[bool] = False
    """Whether all sites' rows are first put at one site, as only a simulation can."""

    def head(self, asked: Head) -> Head:
        """On embeddings: the head that it trains."""
        return asked if self.trains_locally else Head(scaling=asked.scaling)

    def cautions(self, task: Task) -> list[str]:
        isolated = self.trains_locally and not task.train.restart
        return ["with train.restart = false no site receives the average, which it was designed for."] * isolated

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
