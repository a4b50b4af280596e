"""The `[train]` table. The optimizer's defaults are those of FedRG's protocol."""

from typing import Annotated, Literal

from pydantic import Field

from fedgeom.core.settings import Count, NonNegative, Positive, Settings


class TrainSettings(Settings):
    rounds: Count = Field(100, description="Training rounds in all.")
    fraction: Annotated[float, Field(gt=0, le=1)] = Field(
        1.0, description="Share of the sites in each round, rounded down, and at least one."
    )
    epochs: Annotated[int, Field(ge=1, le=10_000)] = Field(1, description="Passes over a site's data in each round.")
    batch_size: Count = Field(64, description="Rows in a batch. The last, shorter batch is kept.")
    optimizer: Literal["sgd", "adam"] = Field("sgd", description="Made anew at each visit to a site.")
    learning_rate: Positive = Field(0.01, description="Constant over the run.")
    momentum: Annotated[float, Field(ge=0, lt=1)] = Field(0.9, description="For SGD only.")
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
