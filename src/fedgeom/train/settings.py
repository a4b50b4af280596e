"""The `[train]` and `[pixels]` tables. The defaults are those of FedRG's protocol."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field

from fedgeom.utils.devices import Device
from fedgeom.utils.settings import Count, NonNegative, Positive, Settings


class TrainSettings(Settings):
    """The `[train]` table: the rounds, and each site's optimizer."""

    rounds: Count = Field(100, description="The total number of training rounds, including those of Stage I.")
    fraction: Annotated[float, Field(gt=0, le=1)] = Field(
        1.0,
        description="The fraction of the sites that take part in each round. Their number is rounded down, and is "
        "at least 1.",
    )
    epochs: Annotated[int, Field(ge=1, le=10_000)] = Field(
        1, description="The number of passes that a site makes over its data in each round."
    )
    batch_size: Count = Field(64, description="The number of rows in a batch. The last, shorter batch is kept.")
    optimizer: Literal["sgd", "adam"] = Field(
        "sgd", description="The sites' optimizer. Its state is reset at the start of each round."
    )
    learning_rate: Positive = Field(
        0.01, description="The learning rate of the first round. `learning_rate_schedule` may lower it later."
    )
    learning_rate_schedule: Literal["constant", "cosine", "exponential", "step"] = Field(
        "constant",
        description="How the learning rate decays over the rounds. `step` lowers it after half and after three "
        "quarters of them. Stage I goes through the schedule separately.",
    )
    learning_rate_floor: Annotated[float, Field(gt=0, le=1)] = Field(
        0.01, description="The rate to which the schedule decays, as a fraction of `learning_rate`."
    )
    momentum: Annotated[float, Field(ge=0, lt=1)] = Field(0.9, description="The momentum of SGD. Adam ignores it.")
    betas: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2, max_length=2)] = Field(
        [0.9, 0.999], description="The decay rates of Adam's two moment estimates."
    )
    epsilon: Positive = Field(1e-8, description="The constant that Adam adds to its denominator.")
    weight_decay: NonNegative = Field(
        5e-4, description="The L2 penalty. It is added to the gradient, with Adam as with SGD."
    )
    weighting: Literal["samples", "real", "uniform"] = Field(
        "samples",
        description="A site's weight in the average. `samples` is its number of rows, `real` does not count "
        "generated rows, and `uniform` weights all sites equally.",
    )
    restart: bool = Field(
        True,
        description="Start each site's local training from the global model. If false, each site keeps training "
        "its own copy, as in GGEUR's official code.",
    )
    stack: bool = Field(
        True,
        description="Train the sites of a round in one batched computation, which is faster. Results differ only "
        "by rounding.",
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

    flip: bool = Field(True, description="Flip images horizontally at random. Switch it off for digits and text.")
    shift: Annotated[float, Field(ge=0, le=0.5)] = Field(
        0.125, description="Shift images at random by up to this fraction of their size. The default is 4 pixels in 32."
    )
    cutout: bool = Field(True, description="Cover a random square with grey in the strong augmentation.")
    pretrain: Annotated[float, Field(ge=0, lt=1)] | None = Field(
        None,
        description="The fraction of `train.rounds` used for Stage I, the self-supervised pretraining. The "
        "default is 0.3 for fedrg, fedjoint and fed3r, and 0 for other methods or with pretrained "
        "weights.",
    )
    temperature: Positive = Field(0.07, description="The temperature of Stage I's contrastive loss.")
    reuse: bool = Field(
        True, description="Cache the result of Stage I, and reuse it in runs that would compute the same one."
    )
    device: Device = Field("auto", description="The PyTorch device to train on. `auto` uses CUDA or MPS if available.")
    tuned: bool | None = Field(
        None,
        description="Use the optimised training loop: in-place updates, a fused optimizer and CUDA graphs. By "
        "default it is on with CUDA. It is unrelated to `[tuning]`.",
    )
    mixed_precision: Literal[True, False, "auto"] | None = Field(
        None,
        description="Train in bfloat16: `true`, `false`, or `auto` to do so if the hardware supports it. The "
        "default is `auto` with CUDA and `tuned`, and otherwise `false`.",
    )
    compile: bool = Field(
        False,
        description="Train through `torch.compile`. It needs a C++ compiler, and compiling takes a minute or more, so "
        "it suits long runs.",
    )
