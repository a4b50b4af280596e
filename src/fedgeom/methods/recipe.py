"""Assembles all the stages of a run: preparation, a method with its add-ons, and the closing exchange."""

from collections import Counter
from dataclasses import dataclass

from fedgeom.core.closing import Closing
from fedgeom.core.stage import Stage
from fedgeom.methods.base import AddOn, Method, Part, Task
from fedgeom.methods.fedjoint.cross_validation import CrossValidation
from fedgeom.methods.mistakes import misspelt_overrides, require_stages
from fedgeom.methods.stages.imputation import Imputation
from fedgeom.methods.stages.pixel_scaling import PixelScaling
from fedgeom.methods.stages.pretraining import Pretraining
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.methods.stages.scaling import Scaling
from fedgeom.utils.errors import InputError


@dataclass(frozen=True)
class Recipe:
    """A method and its add-ons with their settings, which is what a name such as `sce+ggeur` stands for."""

    host: Method
    add_ons: tuple[AddOn, ...] = ()

    @property
    def parts(self) -> tuple[Part, ...]:
        """The host, followed by its add-ons."""
        return (self.host, *self.add_ons)

    def stages(self, task: Task) -> list[Stage]:
        """Return every stage of the run, in order."""
        stages = [
            *self._preparation(task),
            *require_stages(self.host.stages(task), f"{type(self.host).__name__}.stages"),
        ]
        for add_on in self.add_ons:
            stages = require_stages(add_on.extend(stages, task), f"{type(add_on).__name__}.extend")
        if task.has_gaps:
            stages = [Imputation(task), *stages]
        if not isinstance(stages[-1], CrossValidation):  # It would describe a model that an add-on has since replaced.
            stages = [stage for stage in stages if not isinstance(stage, CrossValidation)]
        stages = [*stages, Closing(stages, task.sites)]
        if repeated := [name for name, count in Counter(stage.name for stage in stages).items() if count > 1]:
            raise InputError(
                f"Two stages of {self.host.name} are named '{repeated[0]}'. Give each a `name` of its own."
            )
        return stages

    def check(self, task: Task) -> None:
        """Raise an `InputError` if the method or an add-on cannot run in this task."""
        for part in self.parts:
            part.check(task)
        self.stages(task)

    def cautions(self, task: Task) -> list[str]:
        """Return the warnings of the method and its add-ons about this task, each with its name."""
        cautions = [f"{part.name}: {caution}" for part in self.parts for caution in part.cautions(task)]
        stages = self.stages(task)
        cautions += misspelt_overrides(stages)
        runs = [stage for stage in stages if isinstance(stage, Rounds)]
        if runs and (last := runs[-1].rounds_before + runs[-1].length) > task.train.rounds:
            cautions.append(f"{self.host.name}: its stages take {last} rounds, which is more than train.rounds.")
        return cautions

    def _preparation(self, task: Task) -> list[Stage]:
        if not task.from_pixels:
            return [Scaling(task)] if self.host.scales_inputs else []
        return [PixelScaling(task), Pretraining(task)] if task.pretraining_rounds else [PixelScaling(task)]
