"""A trained classifier in memory: its network and weights, and how its inputs are made.

`outputs/model_folder.py` saves and loads it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from fedgeom.core.record import Record, Tensors
from fedgeom.core.schema import Schema
from fedgeom.models.architectures import ImageArchitecture
from fedgeom.models.decision import Threshold, decide
from fedgeom.models.encoders import Encoder
from fedgeom.models.network import FILL, Architecture, Network
from fedgeom.models.preprocessing import Preprocessing
from fedgeom.stats import abstention
from fedgeom.utils.lazy import np, torch


@dataclass(frozen=True)
class Classifier:
    """A network with its weights, its class names, and the rules that turn data into inputs and logits into a class."""

    classes: tuple[str, ...]
    architecture: Architecture
    network: Network
    weights: Tensors
    """The network's tensors, together with `input.shift`, `input.scale`, `class_shares` and any for abstaining."""
    features: Schema | None = None
    """The names of the columns, if it was trained on a table."""
    encoder: Encoder | None = None
    threshold: Threshold | None = None
    reading: Record = field(default_factory=dict)
    """The keys of `[data]` that settled how its training tables were read. Later tables are read alike."""

    def __post_init__(self) -> None:
        # A run that could have read the encoder's inner layers may have chosen the pooled output alone.
        if self.encoder and self.encoder.widths and self.weights and self.shape == self.encoder.widths[:1]:
            object.__setattr__(self, "encoder", self.encoder.without_layers())

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input of the network."""
        if isinstance(self.architecture, ImageArchitecture):
            return (self.architecture.size(), self.architecture.size(), 3)
        return (len(self.weights["input.shift"]),)

    @property
    def preprocessing(self) -> Preprocessing | None:
        """How an image is made ready, for the encoder or for a network that takes pixels."""
        if not isinstance(self.architecture, ImageArchitecture):
            return self.encoder.image_steps if self.encoder and not self.encoder.reads_text else None
        mean, std = ((self.weights[f"input.{name}"] / 255).tolist() for name in ("shift", "scale"))
        return self.architecture.preprocessing().model_copy(update={"mean": mean, "std": std})

    def filled(self, x: torch.Tensor) -> torch.Tensor:
        """Return a table's inputs with each NaN replaced by the pooled mean, and any other inputs as they are.

        A model of a table that had no gaps stores that mean only as the shift by which it centres its inputs.
        """
        return torch.where(x.isnan(), self.weights.get(FILL, self.weights["input.shift"]), x) if self.features else x

    def represent(self, x: np.ndarray) -> torch.Tensor:
        """Return the input of the last layer for the rows `x`, shaped (rows, features)."""
        x = x[:, : self.shape[0]] if self.encoder else x  # Inner layers that the model does not read come last.
        return self.network.scan(self.weights, self.network.rescaled(self.weights, self.filled(torch.from_numpy(x))))

    def logits(self, features: torch.Tensor, balanced: bool = False) -> torch.Tensor:
        """Return logits for the result of `represent`. With `balanced`, all classes count as equally common."""
        logits = self.network.classify(self.weights, features)
        return logits - self.weights["class_shares"].log() if balanced else logits

    def probabilities(self, x: np.ndarray, balanced: bool = False) -> np.ndarray:
        """Return class probabilities for the rows `x`, shaped (rows, classes)."""
        rows = self.network.block_rows  # A network makes its own blocks, after sending its weights to the device once.
        blocks = [x] if self.architecture.from_pixels else np.split(x, range(rows, len(x), rows))
        logits = torch.cat([self.logits(self.represent(block), balanced) for block in blocks])
        return logits.nan_to_num().double().softmax(-1).numpy()

    def decide(self, probabilities: np.ndarray, balanced: bool = False) -> np.ndarray:
        """Return each row's class number. `balanced` probabilities are not held to the threshold."""
        return decide(probabilities, None if balanced else self.threshold)

    @property
    def can_abstain(self) -> bool:
        """Whether the weights include what `doubts` needs."""
        return abstention.THRESHOLDS in self.weights

    def doubts(self, x: np.ndarray, rate: float) -> np.ndarray:
        """Return an empty text, `unsure` or `unfamiliar` for each row of `x`, at one of `abstention.RATES`."""
        features = self.represent(x)
        scores = abstention.scores(abstention.distances(features, self.weights), self.logits(features))
        thresholds = self.weights[abstention.THRESHOLDS][abstention.RATES.index(rate)]
        return np.array(abstention.DOUBTS)[abstention.doubts(scores, thresholds).numpy()]

    @property
    def decision(self) -> Record | None:
        """The threshold as it is stored and transmitted, with the positive class by name, or None."""
        if self.threshold is None:
            return None
        return {"positive": self.classes[self.threshold.positive], "threshold": self.threshold.value}
