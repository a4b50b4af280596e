"""What a method of your own is built from. The names in `__all__` are public; docs/own-method.md explains them."""

from fedgeom.core.random import Key
from fedgeom.core.samples import Audit
from fedgeom.core.stage import Exchange, Judge, Outcome, Stage, Upload, Visit
from fedgeom.methods.base import AddOn, Method, Task
from fedgeom.methods.rounds import Rounds
from fedgeom.methods.survey import Survey
from fedgeom.train.learner import Local
from fedgeom.train.losses import cross_entropy, masked_mean

__all__ = [
    "AddOn",
    "Audit",
    "Exchange",
    "Judge",
    "Key",
    "Local",
    "Method",
    "Outcome",
    "Rounds",
    "Stage",
    "Survey",
    "Task",
    "Upload",
    "Visit",
    "cross_entropy",
    "masked_mean",
]
