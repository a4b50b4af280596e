"""The rule from probabilities to a class, and the `[decision]` table that sets its threshold for two classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedgeom.utils.errors import InputError, unknown
from fedgeom.utils.lazy import np
from fedgeom.utils.settings import Settings


@dataclass(frozen=True)
class Threshold:
    """The decision rule for two classes. `positive` is the number of the class to detect."""

    positive: int
    value: float
    """The least probability at which the positive class is predicted."""


class DecisionSettings(Settings):
    """Which of two classes to detect, and how to choose its threshold."""

    positive: str | int | None = Field(
        None, description="With two classes, the class to detect. The default is the rarer one."
    )
    threshold: Annotated[float, Field(ge=0, le=1)] | Literal["balanced"] | None = Field(
        None,
        description="Predict the positive class from this probability upward. The default is 0.5. `balanced` uses "
        "the class's share of the training data, which weights both kinds of error equally.",
    )
    sensitivity: Annotated[float, Field(gt=0, le=1)] | None = Field(
        None, description="Use the highest threshold that reaches this sensitivity on `data.validation`."
    )

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.threshold is not None and self.sensitivity is not None:
            raise ValueError("give a threshold or a sensitivity, not both")
        return self

    def check(self, classes: Sequence[str], validation_labels: Sequence[str] | None) -> None:
        """Raise an `InputError` if the settings do not suit the data. It is called before training begins."""
        if len(classes) != 2 and self != DecisionSettings():
            raise InputError(f"A positive class and a threshold need two classes, and there are {len(classes)}.")
        if self.positive is not None and str(self.positive) not in classes:
            raise unknown("positive class", str(self.positive), classes)
        if self.sensitivity is not None and not set(classes) <= set(validation_labels or ()):
            raise InputError(
                "decision.sensitivity needs data.validation, with both classes. The test data cannot serve: "
                "its scores would no longer be honest."
            )

    def threshold_for(
        self,
        classes: Sequence[str],
        shares: np.ndarray,
        labels: np.ndarray,
        validation: tuple[np.ndarray, np.ndarray] | None,
    ) -> Threshold | None:
        """Return the threshold that these settings give, or None unless there are two classes.

        Args:
            classes: The class names.
            shares: The model's estimate of each class's share of the training data.
            labels: The training labels by name, which say which class is the rarer if the `shares` are even.
            validation: Class probabilities for the validation rows, and their labels by name.
        """
        if len(classes) != 2:
            return None
        rarer = int(shares[1] < shares[0] if shares[1] != shares[0] else np.mean(labels == classes[1]) <= 0.5)
        positive = rarer if self.positive is None else classes.index(str(self.positive))
        if self.sensitivity is not None and validation is not None:
            probabilities, truth = validation
            descending = np.sort(probabilities[truth == classes[positive], positive])[::-1]
            last = float(descending[max(math.ceil(self.sensitivity * len(descending) - 1e-9), 1) - 1])
            return Threshold(positive, last * (1 - 1e-4))  # So that rounding cannot lose that very row.
        if self.threshold == "balanced":
            return Threshold(positive, float(shares[positive]))
        return Threshold(positive, 0.5 if self.threshold is None else self.threshold)


def decide(probabilities: np.ndarray, threshold: Threshold | None) -> np.ndarray:
    """Return each row's class number: the likeliest, or the one that the threshold picks if there is one."""
    if threshold is None:
        return probabilities.argmax(1)
    return np.where(probabilities[:, threshold.positive] >= threshold.value, threshold.positive, 1 - threshold.positive)
