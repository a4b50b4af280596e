"""Zero-shot CLIP (Radford et al., "Learning Transferable Visual Models From Natural Language Supervision", ICML 2021).

CLIP's text encoder embeds a sentence that names each class. An image takes the class whose sentence is nearest to its
embedding, so nothing is trained.
"""

from __future__ import annotations

from pydantic import Field

from fedgeom.core.stage import Stage
from fedgeom.methods.base import Task
from fedgeom.methods.stages.class_texts import ClassTexts, ClipMethod, Prompts


class ZeroShot(ClipMethod):
    """The settings of zero-shot CLIP, and its stages."""

    name = "zeroshot"
    summary = "Compares each embedding with a sentence that names each class. It trains nothing."
    paper = "Radford et al., ICML 2021"
    basis = "description"
    trains_locally = False

    prompts: Prompts = Field(
        ["a photo of a {}."],
        description="The text prompts, in which `{}` stands for the class name. The embeddings of several are "
        "averaged.",
    )

    def passes(self, task: Task) -> float:
        return 0

    def stages(self, task: Task) -> list[Stage]:
        return [ClassTexts(task, self.prompts)]
