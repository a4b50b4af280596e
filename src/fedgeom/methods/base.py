"""A method is frozen settings that yield stages. An add-on rewrites the stages of any method."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from fedgeom.core.closing import Closing
from fedgeom.core.settings import Settings
from fedgeom.core.stage import Stage
from fedgeom.models.heads import Head
from fedgeom.train.settings import TrainSettings


@dataclass(frozen=True)
class Task:
    """What the coordinator and every site know before the first exchange. It holds no data."""

    sites: tuple[str, ...]
    classes: tuple[str, ...]
    width: int
    head: Head
    train: TrainSettings
    domains: tuple[str, ...] | None = None
    """Each site's domain, where the sites are known to differ in that way."""
    mixed_units: bool = False
    """Whether the inputs are separate measurements, not one embedding."""

    @property
    def scaling(self) -> str:
        automatic = "per-feature" if self.mixed_units else "standard"
        return automatic if self.head.scaling == "auto" else self.head.scaling


class Part(Settings):
    name: ClassVar[str]
    summary: ClassVar[str]
    paper: ClassVar[str]


class Method(Part):
    trains_locally: ClassVar[bool] = True
    """Whether `[train]` and the choice of head have any bearing on it."""

    @abstractmethod
    def stages(self, task: Task) -> list[Stage]: ...


class AddOn(Part):
    @abstractmethod
    def extend(self, stages: list[Stage], task: Task) -> list[Stage]: ...


@dataclass(frozen=True)
class Recipe:
    """A method with its add-ons: what a name such as `sce+ggeur` stands for."""

    host: Method
    add_ons: tuple[AddOn, ...] = ()

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self.host, *self.add_ons)

    def stages(self, task: Task) -> list[Stage]:
        stages = self.host.stages(task)
        for add_on in self.add_ons:
            stages = add_on.extend(stages, task)
        return [*stages, Closing(stages, task.sites)]
