"""What a method of your own is built from. The names in `__all__` are public; docs/own-method.md explains them."""

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.samples import Audit, Samples
from fedgeom.core.stage import Exchange, Findings, Judge, Outcome, Stage, State, Suspicion, Upload, Visit
from fedgeom.methods.base import AddOn, Method, Task
from fedgeom.methods.derived import built_in, with_slots
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.methods.stages.survey import Survey
from fedgeom.models.encoders import Encoder
from fedgeom.models.network import Architecture, Network
from fedgeom.train.learner import Local
from fedgeom.train.losses import cross_entropy, masked_mean
from fedgeom.train.settings import PixelSettings, TrainSettings

__all__ = [
    "AddOn",
    "Architecture",
    "Audit",
    "Encoder",
    "Exchange",
    "Findings",
    "Judge",
    "Key",
    "Local",
    "Method",
    "Network",
    "Outcome",
    "PixelSettings",
    "Record",
    "Rounds",
    "Samples",
    "Stage",
    "State",
    "Survey",
    "Suspicion",
    "Task",
    "Tensors",
    "TrainSettings",
    "Upload",
    "Visit",
    "built_in",
    "cross_entropy",
    "masked_mean",
    "with_slots",
]
