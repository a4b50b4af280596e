"""What the methods on CLIP share: the text encoder, and a classifier made from the names of the classes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import State
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.survey import Silent
from fedgeom.models.clip_heads import Cosine
from fedgeom.models.heads import Head
from fedgeom.models.network import CLASSIFIER, class_shares
from fedgeom.stats.vmf import unit
from fedgeom.utils.errors import InputError
from fedgeom.utils.lazy import torch

if TYPE_CHECKING:
    from fedgeom.models.clip_text import TextTower

Prompts = Annotated[list[Annotated[str, Field(pattern=r"\{\}")]], Field(min_length=1)]


class ClipMethod(Method):
    """A method that classifies unscaled CLIP embeddings by their cosine to the classes' text embeddings."""

    needs = "a CLIP encoder, and classes named in words"
    from_pixels = False
    scales_inputs = False

    def head(self, asked: Head) -> Head:
        return Cosine()

    def cautions(self, task: Task) -> list[str]:
        wordless = not any(character.isalpha() for name in task.classes for character in name)
        remedy = "the classes are only numbers. Unless they are digits, name them with data.rename_classes."
        return super().cautions(task) + [remedy] * wordless

    def check(self, task: Task) -> None:
        super().check(task)
        if task.encoder is None or not task.encoder.has_text_side:
            raise InputError(
                f"{self.name} needs a CLIP encoder, such as --encoder openai/clip-vit-base-patch32. "
                "Embeddings must come from that same encoder."
            )


class ClassTexts(Silent):
    """Embeds each class's name within the prompts, and gives the result to the sites as a fixed last layer."""

    name = "texts"

    def __init__(self, task: Task, prompts: Sequence[str]) -> None:
        super().__init__(task)
        self._prompts = prompts
        self.names = [name.replace("_", " ") for name in task.classes]

    @cached_property
    def tower(self) -> TextTower:
        """The text side of the task's encoder, which is loaded on first use."""
        from fedgeom.models.clip_text import text_tower

        assert self.task.encoder is not None
        return text_tower(self.task.encoder.text_folder(), self.task.encoder.digest)

    def start(self, state: State, key: Key) -> Record:
        encoded = [self.tower.encode([prompt.replace("{}", name) for name in self.names]) for prompt in self._prompts]
        return self.layer(unit(torch.stack(encoded).mean(0)))

    def layer(self, directions: torch.Tensor) -> Tensors:
        """Return the last layer for these unit vectors, shaped (class, width), at CLIP's own temperature."""
        return dict(zip(CLASSIFIER, (self.tower.scale * directions, torch.zeros(len(directions))), strict=True))

    def model(self, state: State) -> Tensors:
        unscaled = {"input.shift": torch.zeros(self.task.shape), "input.scale": torch.ones(self.task.shape)}
        return state[self.name] | unscaled | class_shares(torch.ones(len(self.names)))

    def handout(self, state: State, site: str) -> Record:
        return {"unshared": state[self.name]}

    def fixed_weights_in(self, handout: Record) -> Tensors:
        return handout["unshared"]
