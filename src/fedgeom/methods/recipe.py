"""A whole run's stages: preparation, a method with its add-ons, and the closing exchange."""

from dataclasses import dataclass

from fedgeom.core.closing import Closing
from fedgeom.core.stage import Stage
from fedgeom.methods.base import AddOn, Method, Part, Task
from fedgeom.methods.pixel_scaling import PixelScaling
from fedgeom.methods.pretraining import Pretraining
from fedgeom.methods.scaling import Scaling


@dataclass(frozen=True)
class Recipe:
    """What a name such as `sce+ggeur` stands for."""

    host: Method
    add_ons: tuple[AddOn, ...] = ()

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self.host, *self.add_ons)

    def stages(self, task: Task) -> list[Stage]:
        own = self.host.stages(task)
        for add_on in self.add_ons:
            own = add_on.extend(own, task)
        stages = [*self._preparation(task), *own]
        return [*stages, Closing(stages, task.sites)]

    def _preparation(self, task: Task) -> list[Stage]:
        if not task.from_pixels:
            return [Scaling(task)] if self.host.trains_locally else []
        return [PixelScaling(task), Pretraining(task)] if task.pretraining_rounds else [PixelScaling(task)]
