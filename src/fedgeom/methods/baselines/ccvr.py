"""CCVR (Luo et al., "No Fear of Heterogeneity: Classifier Calibration for Federated Learning with Non-IID Data",
NeurIPS 2021).

After the host method has finished, the sites pool the mean and covariance of each class's features. The coordinator
draws equally many virtual features for every class from those Gaussians, and trains the last layer again on them.
"""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Exchange, Outcome, Stage, State, Upload, Visit, model_of
from fedgeom.methods.base import AddOn, Task
from fedgeom.methods.stages.alone import Alone
from fedgeom.methods.stages.survey import Survey
from fedgeom.models.network import CLASSIFIER, class_shares
from fedgeom.stats import moments
from fedgeom.train.batches import each_step, shuffled_batches
from fedgeom.train.learner import Learner
from fedgeom.train.loop import PlainStepper, train
from fedgeom.train.losses import cross_entropy, masked_mean
from fedgeom.utils.errors import InputError, require_room
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Count


class CCVR(AddOn):
    """The settings of CCVR, an add-on that appends the calibration to its host's stages."""

    name = "ccvr"
    summary = "Add-on: calibrates the last layer on features drawn from each class's pooled Gaussian."
    paper = "Luo et al., NeurIPS 2021"
    basis = "description"
    needs = "a host with one shared model, whose last layer is trained"
    trains_locally = True

    virtual_rows: Count = Field(100, description="The number of virtual features sampled for each class (M).")
    calibration_epochs: Count = Field(
        1, description="The epochs of plain SGD on the virtual features, at `train.learning_rate`."
    )

    def check(self, task: Task) -> None:
        task.require_one_model()
        require_room(len(task.classes) * task.network.width**2, "CCVR", "Use narrower features.")
        task.require_covariances(len(task.classes), task.network.width, "CCVR")
        if not task.network.roles[CLASSIFIER[0]].trained:
            raise InputError(f"ccvr needs {self.needs}, and this one's is fixed.")

    def extend(self, stages: list[Stage], task: Task) -> list[Stage]:
        if any(isinstance(stage, Alone) for stage in stages):
            raise InputError(f"ccvr needs {self.needs}, and here each site has its own.")
        return [*stages, Calibration(task, self, stages)]


class Calibration(Survey, Learner):
    """One exchange that pools the class statistics, after which the coordinator trains the last layer."""

    name = "ccvr"

    def __init__(self, task: Task, settings: CCVR, host: Sequence[Stage]) -> None:
        super().__init__(task)
        self.settings, self._host = settings, host
        self.uploads = {"classes": Upload("sum", "count, sum and sum of outer products of each class's features")}

    def start(self, state: State, key: Key) -> Record:
        return {"seed": int(key.rng().integers(2**62))}

    def plan(self, state: State, number: int, key: Key) -> Exchange | None:
        message = {"model": model_of(self._host, state)}
        return Exchange(self.task.sites, message, round=self.task.train.rounds + 1) if number == 0 else None

    def site_step(self, visit: Visit) -> Outcome:
        z, y = self.task.network.scan(visit.message["model"], visit.samples.inputs), visit.samples.y
        classes = len(self.task.classes)
        return Outcome(
            {"classes": moments.class_sums(z, y, classes) | {"products": moments.class_products(z, y, classes)}}
        )

    def apply(self, state: State, number: int, replies: Record) -> Record:
        key, model = Key(state[self.name]["seed"]), model_of(self._host, state)
        rows = virtual_rows(**replies["classes"], count=self.settings.virtual_rows, key=key)
        plain = {"optimizer": "sgd", "momentum": 0, "weight_decay": 0, "epochs": self.settings.calibration_epochs}
        settings = self.task.train.model_copy(update=plain)
        stepper = PlainStepper(self, settings, {name: model[name] for name in CLASSIFIER}, {})
        batches = shuffled_batches(len(rows["y"]), settings, key.child("batches"))
        layer = train(self, stepper, rows, each_step(batches)).weights
        return {"layer": layer | class_shares(torch.ones(len(self.task.classes)))}

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        logits = self.task.network.classify(weights, batch["x"])
        return masked_mean(cross_entropy(logits, batch["y"]), batch["mask"]), carry

    def model(self, state: State) -> Tensors:
        return state[self.name].get("layer", {})


def virtual_rows(counts: torch.Tensor, sums: torch.Tensor, products: torch.Tensor, count: int, key: Key) -> Tensors:
    """Draw `count` features from each class's Gaussian, and return them as `x` with their labels `y`.

    `counts`, `sums` and `products` are shaped (class,), (class, width) and (class, width, width). A class with fewer
    than two rows has no covariance, and is left out.
    """
    means, labels = moments.class_means(counts, sums), (counts > 1).nonzero().flatten()
    drawn = [torch.zeros(0, sums.shape[1])]
    for label in labels.tolist():
        rows = int(counts[label])
        covariance = moments.covariance(rows, means[label], products[label]) * rows / (rows - 1)
        noise = key.child(label).normal(count, sums.shape[1]).double()
        drawn.append((means[label] + noise @ moments.sampling_factor(covariance, 0.5, 0)).float())
    return {"x": torch.cat(drawn), "y": labels.repeat_interleave(count)}
