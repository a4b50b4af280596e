"""FedGen (Zhu et al., "Data-Free Knowledge Distillation for Heterogeneous Federated Learning", ICML 2021).

The coordinator trains a small generator to turn a label into features that the sites' last layers assign to that label.
Each site adds generated features to its training, which shows it classes that it lacks.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors, map_leaves
from fedgeom.core.stage import Stage, State, Upload, Visit
from fedgeom.methods.base import Method, Task
from fedgeom.methods.stages.rounds import Rounds
from fedgeom.models.network import CLASSIFIER, linear_layer, through
from fedgeom.train.learner import Local
from fedgeom.train.losses import cross_entropy, divergence, masked_mean, one_hot
from fedgeom.train.optimizers import descend, initial_moments
from fedgeom.train.settings import TrainSettings
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Count, NonNegative

_NOISE = 32
_HIDDEN = 256
_BATCH = 32
_DECAY = 0.98
_LEAST_WEIGHT = 1e-4
_GENERATOR_ADAM = TrainSettings.model_construct(optimizer="adam", learning_rate=3e-4, weight_decay=0.01)


class FedGen(Method):
    """The settings of FedGen, and its stages."""

    name = "fedgen"
    summary = "Distils the sites' classifiers into a generator of features, which regularises each site."
    paper = "Zhu, Hong and Zhou, ICML 2021"
    basis = "official code"

    generated_weight: NonNegative = Field(
        10.0, description="The weight of the loss on generated features. It decays by 2% in each round."
    )
    teacher_weight: NonNegative = Field(
        10.0,
        description="The weight of the distillation from generated features to real rows. It also decays by 2% in "
        "each round.",
    )
    generator_steps: Count = Field(
        50, description="The number of steps for which the coordinator trains the generator in each round."
    )

    def passes(self, task: Task) -> float:
        return (1.1 if task.from_pixels else 4) * super().passes(task)

    def stages(self, task: Task) -> list[Stage]:
        return [GenerativeRounds(task, self)]


class GenerativeRounds(Rounds):
    """Rounds after each of which the coordinator trains the generator, which is then sent with the weights."""

    def __init__(self, task: Task, settings: FedGen) -> None:
        super().__init__(task)
        self.settings = settings
        self.uploads = {**self.uploads, "teachers": Upload("each", "its last layer, and its rows with each label")}

    def start(self, state: State, key: Key) -> Record:
        generator = {
            **linear_layer("first", len(self.task.classes) + _NOISE, _HIDDEN, key),
            "scale": torch.ones(_HIDDEN),
            "shift": torch.zeros(_HIDDEN),
            **linear_layer("second", _HIDDEN, self.task.network.width, key),
        }
        server = {"moments": map_leaves(partial(initial_moments, _GENERATOR_ADAM), generator)}
        running = {"mean": torch.zeros(_HIDDEN), "variance": torch.ones(_HIDDEN)}
        seed = int(key.child("generator").rng().integers(2**62))
        return super().start(state, key) | {
            "generator": generator,
            "running": running,
            "server": server | {"seed": seed},
        }

    def broadcast(self, state: State, number: int) -> Record:
        """Add the weights of the two extra losses. Both are 0 in the first round, when the generator is untrained."""
        weights = (self.settings.generated_weight, self.settings.teacher_weight)
        now = [max(_LEAST_WEIGHT, weight * _DECAY**number) if weight and number else 0.0 for weight in weights]
        return super().broadcast(state, number) | {"loss_weights": torch.tensor(now)}

    def update(self, record: Record, number: int, means: Record) -> Record:
        teachers = map_leaves(lambda *by_site: torch.stack(by_site), *means["teachers"].values())
        generator, moments = dict(record["generator"]), dict(record["server"]["moments"])
        running, steps = map_leaves(torch.clone, record["running"]), self.settings.generator_steps
        adam = _GENERATOR_ADAM.model_copy(update={"learning_rate": _GENERATOR_ADAM.learning_rate * _DECAY**number})
        for step in range(number * steps + 1, (number + 1) * steps + 1):
            tracked = {name: tensor.detach().requires_grad_() for name, tensor in generator.items()}
            with torch.enable_grad():
                loss = self._generator_loss(tracked, running, teachers, Key(record["server"]["seed"], step))
            gradients = torch.autograd.grad(loss, [*tracked.values()])
            for name, gradient in zip(tracked, gradients, strict=True):
                decayed = gradient + adam.weight_decay * generator[name]
                generator[name], moments[name] = descend(adam, generator[name], decayed, moments[name], step)
        server = record["server"] | {"moments": moments}
        return {"weights": means["weights"], "generator": generator, "running": running, "server": server}

    def _generator_loss(self, generator: Tensors, running: Tensors, teachers: Tensors, key: Key) -> torch.Tensor:
        counts = teachers["labels"]
        y = torch.from_numpy(key.child("labels").rng().choice(counts.sum(0).nonzero().flatten().numpy(), _BATCH))
        z, noise = self.generate(generator, running, y, key, training=True)
        logits = z @ teachers["classifier.weight"].mT + teachers["classifier.bias"][:, None]
        agreement = (cross_entropy(logits, y.expand(len(counts), -1)) * counts[:, y] / counts[:, y].sum(0)).sum(0)
        apart = (noise[:, None] - noise).square().mean(-1) * torch.cdist(z, z, p=1) / z.shape[1]
        return agreement.mean() + (-apart.mean()).exp()

    def generate(
        self, generator: Tensors, running: Tensors, y: torch.Tensor, key: Key, training: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return features for the labels `y`, and the noise from which they were generated."""
        noise = key.child("noise").uniform(0.5, *y.shape, _NOISE) + 0.5
        hidden = through("first", generator, torch.cat([one_hot(y, len(self.task.classes)), noise], dim=-1))
        normalised = torch.nn.functional.batch_norm(
            hidden.flatten(0, -2),
            running["mean"],
            running["variance"],
            generator["scale"],
            generator["shift"],
            training,
        )
        return through("second", generator, normalised.view_as(hidden).relu()), noise

    def begin(self, visit: Visit) -> Local:
        return replace(super().begin(visit), carry={"loss_weights": visit.message["loss_weights"]})

    def batches(self, visit: Visit, start: Local) -> Tensors:
        """Generate all of the visit's features in advance, which is possible because a site's generator is frozen."""
        batches, key = super().batches(visit, start), visit.key.child("generator")
        generate = partial(self.generate, visit.message["generator"], visit.message["running"])
        labels = torch.from_numpy(key.rng().integers(len(self.task.classes), size=(len(batches["numbers"]), 1, _BATCH)))
        same_label, _ = generate(start.rows["y"][batches["numbers"]], key.child("echoes"))
        return batches | {"generated": generate(labels, key)[0], "generated_y": labels, "same_label": same_label}

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        network, (generated_weight, teacher_weight) = self.task.network, carry["loss_weights"]
        logits, taught = network.logits(weights, batch["x"]), network.classify(weights, batch["same_label"]).detach()
        distilled = divergence(taught.log_softmax(-1), logits.log_softmax(-1))
        real = masked_mean(cross_entropy(logits, batch["y"]) + teacher_weight * distilled, batch["mask"])
        generated = cross_entropy(network.classify(weights, batch["generated"]), batch["generated_y"]).sum()
        return real + generated_weight * generated / self.task.train.batch_size, carry

    def report(self, visit: Visit, trained: Local) -> Record:
        labels = visit.samples.y.bincount(minlength=len(self.task.classes))
        return {"teachers": {name: trained.weights[name] for name in CLASSIFIER} | {"labels": labels}}
