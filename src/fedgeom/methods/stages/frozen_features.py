"""Lets a method that fits a head on embeddings run from pixels, with the network in place of an encoder."""

from dataclasses import replace

from fedgeom.core.random import Key
from fedgeom.core.record import Record
from fedgeom.core.samples import Samples
from fedgeom.core.stage import State
from fedgeom.methods.base import Task
from fedgeom.methods.stages.rounds import latest_weights
from fedgeom.methods.stages.survey import Silent


class FrozenFeatures(Silent):
    """Replaces each image by its features under the weights trained so far, for all later stages."""

    name = "features"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        task.require_one_model()

    def handout(self, state: State, site: str) -> Record:
        return {"weights": state[self.name]["weights"]}

    def start(self, state: State, key: Key) -> Record:
        return {"weights": latest_weights(state)}

    def view(self, samples: Samples, handout: Record, key: Key) -> Samples:
        return replace(samples, x=self.task.network.scan(handout["weights"], samples.x), replaced=samples.x)
