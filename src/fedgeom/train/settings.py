"""The `[train]` and `[pixels]` tables. The defaults are those of FedRG's protocol."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field

from fedgeom.utils.devices import Device
from fedgeom.utils.settings import Count, NonNegative, Positive, Settings


class TrainSettings(Settings):
    """The `[train]` table: the rounds, and each site's optimizer."""

    rounds: Count = Field(100, description="Training rounds in all.")
    fraction: Annotated[float, Field(gt=0, le=1)] = Field(
        1.0, description="Share of the sites in each round, rounded down, and at least one."
    )
    epochs: Annotated[int, Field(ge=1, le=10_000)] = Field(1, description="Passes over a site's data in each round.")
    batch_size: Count = Field(64, description="Rows in a batch. The last, shorter batch is kept.")
    optimizer: Literal["sgd", "adam"] = Field("sgd", description="Made anew at each visit to a site.")
    learning_rate: Positive = Field(0.01, description="In the first round. By default it stays so.")
    learning_rate_schedule: Literal["constant", "cosine", "exponential", "step"] = Field(
        "constant",
        description="How the rate falls over the rounds. `step` drops it after half and after three quarters of them. "
        "Stage I has a fall of its own.",
    )
    learning_rate_floor: Annotated[float, Field(gt=0, le=1)] = Field(
        0.01, description="The share of `learning_rate` to which a schedule falls."
    )
    momentum: Annotated[float, Field(ge=0, lt=1)] = Field(0.9, description="For SGD only.")
    betas: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2, max_length=2)] = Field(
        [0.9, 0.999], description="For Adam only: the decay of its two moments."
    )
    epsilon: Positive = Field(1e-8, description="For Adam only.")
    weight_decay: NonNegative = Field(5e-4, description="Added to the gradient, for Adam too.")
    weighting: Literal["samples", "real", "uniform"] = Field(
        "samples",
        description="A site's weight in the average: its rows, its rows before augmentation, or 1.",
    )
    restart: bool = Field(
        True,
        description="Start each visit from the global model. If false, every site trains its own copy "
        "throughout, as GGEUR's official code does.",
    )
    stack: bool = Field(
        True, description="Train a round's sites as one computation. It changes results by rounding only."
    )

    def scheduled(self, progress: float) -> Self:
        """Return the settings with the learning rate that is due once this share of the rounds has passed."""
        if self.learning_rate_schedule == "constant":
            return self
        floor, progress = self.learning_rate_floor, min(progress, 1)
        factors = {
            "cosine": floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2,
            "exponential": floor**progress,
            "step": math.sqrt(floor) ** ((progress >= 0.5) + (progress >= 0.75)),
        }
        return self.model_copy(update={"learning_rate": self.learning_rate * factors[self.learning_rate_schedule]})


class PixelSettings(Settings):
    """The `[pixels]` table: how a network learns from images."""

    flip: bool = Field(True, description="Mirror images by chance. Switch it off for digits and text.")
    shift: Annotated[float, Field(ge=0, le=0.5)] = Field(
        0.125, description="Move images by up to this share of their size: 4 pixels of 32."
    )
    cutout: bool = Field(True, description="Put a grey square in the strong view.")
    pretrain: Annotated[float, Field(ge=0, lt=1)] | None = Field(
        None,
        description="Share of train.rounds given to Stage I, which needs no labels. By default 0.3 for fedrg, "
        "fedjoint and fed3r, and none for other methods or pretrained weights.",
    )
    temperature: Positive = Field(0.07, description="Of Stage I's contrastive loss.")
    reuse: bool = Field(True, description="Keep Stage I's result in the cache, and take it from there.")
    device: Device = Field("auto", description="`auto` takes CUDA or MPS where there is one.")
    tuned: bool | None = Field(
        None, description="Update weights in place with a fused optimizer, in CUDA graphs. By default on with CUDA."
    )
    mixed_precision: Literal[True, False, "auto"] | None = Field(
        None,
        description="Train in bfloat16: `true`, `false`, or `auto` if the GPU or processor has that type. By default "
        "it is `auto` on the tuned path with CUDA, and otherwise `false`.",
    )
    compile: bool = Field(
        False,
        description="Train through `torch.compile`. It needs a C++ compiler, and compiling takes a minute or more, so "
        "it suits long runs.",
    )
