"""Zero-shot CLIP: a row takes the class whose description is nearest to it."""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.stage import Stage
from fedgeom.methods.base import Task
from fedgeom.methods.stages.class_texts import ClassTexts, ClipMethod, Prompts


class ZeroShot(ClipMethod):
    name = "zeroshot"
    summary = "Compares each embedding with a sentence that names each class. It trains nothing."
    paper = "Radford et al., ICML 2021"
    basis = "description"
    trains_locally = False

    prompts: Prompts = Field(["a photo of a {}."], description="`{}` is the class's name. Several are averaged.")

    def passes(self, task: Task) -> float:
        return 0

    def stages(self, task: Task) -> list[Stage]:
        return [ClassTexts(task, self.prompts)]
