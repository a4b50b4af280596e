"""The base classes of methods and add-ons, and the task that they are given.

A method is a frozen settings object that returns a list of stages. An add-on rewrites the stages of any method.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

from fedgeom.core.record import Record
from fedgeom.core.stage import Stage
from fedgeom.models.encoders import Encoder
from fedgeom.models.heads import Head
from fedgeom.models.network import Architecture, Network, Placement
from fedgeom.train.hardware import Hardware
from fedgeom.train.settings import PixelSettings, TrainSettings
from fedgeom.utils import resources
from fedgeom.utils.errors import InputError
from fedgeom.utils.settings import Settings

WIDE = 4096
"""With more features than this, a covariance matrix takes gigabytes to pool and minutes to decompose."""
_WORKING_MATRICES = 8


@dataclass(frozen=True)
class Task:
    """What the coordinator and every site know before the first exchange. It holds no data."""

    sites: tuple[str, ...]
    """The names of the sites."""
    classes: tuple[str, ...]
    """The names of the classes. A label in `Samples.y` is a position in this tuple."""
    shape: tuple[int, ...]
    """The shape of one input: a width, or an image's height, width and channels."""
    model: Architecture
    """The settings of `[model]`. `network` is the model that they describe."""
    train: TrainSettings
    """The settings of `[train]`."""
    domains: tuple[str, ...] | None = None
    """Each site's domain, where the sites are known to differ in that way."""
    mixed_units: bool = False
    """Whether the inputs are separate measurements, not one embedding."""
    pixels: PixelSettings = field(default_factory=PixelSettings)
    """The settings of `[pixels]`, which apply when a network is trained on images."""
    encoder: Encoder | None = None
    """The frozen encoder that made the embeddings, or None if there is none or it is unknown."""
    has_gaps: bool = False
    """Whether a table's inputs may hold NaN. A stage then fills them before any of the method's stages."""

    @property
    def from_pixels(self) -> bool:
        """Whether a network is trained on images, and not a head on embeddings or features."""
        return self.model.from_pixels

    @cached_property
    def hardware(self) -> Hardware:
        """The device on which this process trains, and the optimisations that it uses there."""
        return Hardware.chosen(self.pixels) if self.from_pixels else Hardware("cpu", False, False)

    @cached_property
    def network(self) -> Network:
        """The model's architecture, built for this task's inputs and classes."""
        compiled_batch = self.train.batch_size if self.pixels.compile else None
        placement = Placement(self.hardware.device, self.hardware.mixed_precision, compiled_batch)
        return self.model.build(self.shape, len(self.classes), placement)

    @property
    def scaling(self) -> str:
        """The kind of input scaling: `model.scaling`, with `auto` resolved for these inputs."""
        asked = self.model.scaling if isinstance(self.model, Head) else "auto"
        return ("per-feature" if self.mixed_units else "standard") if asked == "auto" else asked

    @property
    def pretraining_rounds(self) -> int:
        """The number of rounds of Stage I. If it runs, both it and the method get at least one."""
        share = self.pixels.pretrain if self.from_pixels else 0
        return min(max(1, round(share * self.train.rounds)), self.train.rounds - 1) if share else 0

    @property
    def rounds(self) -> int:
        """The number of rounds for the method's stages: `train.rounds`, less any that pretraining takes."""
        return self.train.rounds - self.pretraining_rounds

    def divide_rounds(self, *shares: float) -> list[int]:
        """Divide `rounds` among several stages, and return the number for each share, followed by the remainder.

        With 100 rounds, `divide_rounds(0.3)` returns `[30, 70]`. A share above 0 gets at least one round.
        """
        if sum(shares) >= 1:
            raise InputError(
                "A method's shares of the rounds must add up to less than 1, to leave its last stage some."
            )
        lengths = [max(share > 0, round(share * self.rounds)) for share in shares]
        return [*lengths, max(1, self.rounds - sum(lengths))]

    @property
    def cohort_size(self) -> int:
        """The number of sites that take part in a round."""
        return max(1, int(self.train.fraction * len(self.sites) + 1e-9))

    def idle_features(self, consequence: str) -> list[str]:
        """Return a caution that ends in `consequence` if the model's features are fixed, and otherwise none."""
        cause = "a frozen backbone" if self.from_pixels else "a linear head"
        remedy = "" if self.from_pixels else ' Set model.name = "mlp".'
        return [] if self.network.learns_features else [f"{cause} has no features to move, so {consequence}.{remedy}"]

    def require_covariances(self, count: int, width: int, who: str) -> None:
        """Raise an `InputError` unless memory allows `who` to pool and decompose `count` matrices of this width."""
        needed, available = (2 * count + _WORKING_MATRICES) * 8 * width**2, resources.memory()
        if width > WIDE and needed > available:
            raise InputError(
                f"{who} would need {needed / 2**30:,.1f} GiB for the covariances of {width:,} features, and this "
                f"process may use {available / 2**30:,.1f}. Use fewer features, or fedjoint or fedavg on a table."
            )

    def require_one_model(self) -> None:
        """Raise an `InputError` if some of the model's tensors stay at the sites."""
        if any(role.policy == "local" for role in self.network.roles.values()):
            raise InputError("This method needs the same features at every site. Remove model.local.")


class Part(Settings):
    """What methods and add-ons have in common. The fields are settings, and the class variables describe it."""

    name: ClassVar[str]
    """The name that studies and reports use. Its settings are in the table `[method.NAME]`."""
    summary: ClassVar[str] = ""
    """One line of description, which `fedgeom methods` prints."""
    paper: ClassVar[str] = ""
    """The paper that it comes from, if any."""
    basis: ClassVar[Literal["official code", "description", "reconstruction", "original"]] = "original"
    """The source from which this implementation was written."""
    needs: ClassVar[str] = ""
    """Anything special that it requires of the data or the model, in words for the user."""
    from_pixels: ClassVar[bool] = True
    """Whether it can train a network on images. If not, such a run is refused."""
    trains_locally: ClassVar[bool] = False
    """Whether the settings of `[train]` affect it when it runs on embeddings."""

    def check(self, task: Task) -> None:
        """Raise an `InputError` if it cannot run in this task."""
        if task.from_pixels and not self.from_pixels:
            raise InputError(
                f"{self.name} needs {self.needs or 'embeddings'}, so it cannot train a network from pixels. "
                "Set model.name to linear, or leave it out."
            )

    def cautions(self, task: Task) -> list[str]:
        """Return warnings for the user, for example that a setting has no effect in this task."""
        return []


class Method(Part):
    """The base class of a federated learning method.

    A subclass sets `name`, declares its settings as pydantic fields, and defines `stages`. Instances are frozen.
    """

    trains_locally = True
    scales_inputs: ClassVar[bool] = True
    """Whether embeddings are centred and scaled before its stages."""
    pretrain: ClassVar[float] = 0.0
    """The share of the rounds that it gives by default to self-supervised pretraining, when it trains from pixels."""
    train_defaults: ClassVar[Record] = {}
    """The method's own defaults for keys of `[train]`, such as `{"learning_rate": 0.05}`."""
    reads_layers: ClassVar[bool] = False
    """Whether its inputs include the encoder's inner layers, where the data have them. See `Encoder.widths`."""
    pools: ClassVar[bool] = False
    """Whether all sites' rows are first put at one site, as only a simulation can."""

    def head(self, asked: Head) -> Head:
        """Return the head that it trains on embeddings, given the one that the settings ask for."""
        return asked if self.trains_locally else Head(scaling=asked.scaling)

    def cautions(self, task: Task) -> list[str]:
        """Return warnings for the user, for example that a setting has no effect in this task."""
        isolated = self.trains_locally and not task.train.restart
        return ["with train.restart = false no site receives the average, which it was designed for."] * isolated

    def passes(self, task: Task) -> float:
        """Estimate the cost of its stages, in passes of FedAvg over all rows. Only time estimates use it."""
        return task.rounds * task.train.fraction * task.train.epochs

    @abstractmethod
    def stages(self, task: Task) -> list[Stage]:
        """Return the method's stages, in order.

        fedgeom adds input scaling and any pretraining before them, and a last exchange that delivers the final model.
        """


class AddOn(Part):
    """A change that attaches to any method, as in `moon+ggeur`. A subclass sets `name` and defines `extend`."""

    def rows_after(self, rows: int, task: Task) -> int:
        """Estimate how many rows the host will train on, given the number of real ones. Only time estimates use it."""
        return rows

    @abstractmethod
    def extend(self, stages: list[Stage], task: Task) -> list[Stage]:
        """Return the stages to run in place of `stages`, which are the method's, including its input scaling."""
