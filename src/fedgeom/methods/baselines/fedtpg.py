"""FedTPG (Qiu et al., "Federated Text-driven Prompt Generation for Vision-Language Models", ICLR 2024).

A small attention network reads the embeddings of the classes' names, and generates a prompt to put before each name.
The sites train and average that network, through CLIP's frozen text encoder.
"""

from __future__ import annotations

import math
from typing import Annotated, ClassVar

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.core.record import Record, Tensors
from fedgeom.core.stage import Stage, State, Visit
from fedgeom.methods.base import Task
from fedgeom.methods.stages.class_texts import ClassTexts, ClipMethod
from fedgeom.methods.stages.rounds import Rounds, last_trained, whole_model
from fedgeom.models.network import linear_layer, through
from fedgeom.stats.vmf import unit
from fedgeom.train.learner import Local
from fedgeom.train.losses import cross_entropy, masked_mean
from fedgeom.train.settings import TrainSettings
from fedgeom.train.vectors import plus, zeros_like
from fedgeom.utils.lazy import torch

_HEADS = 4


class FedTPG(ClipMethod):
    """The settings of FedTPG, and its stages."""

    name = "fedtpg"
    summary = "Trains a generator of prompts for CLIP's frozen text encoder."
    paper = "Qiu et al., ICLR 2024"
    basis = "official code"
    train_defaults: ClassVar[Record] = {
        "learning_rate": 0.003,
        "weight_decay": 1e-5,
        "batch_size": 200,
        "weighting": "uniform",
    }

    prompt_length: Annotated[int, Field(ge=1, le=32)] = Field(
        4, description="The number of generated prompt tokens before each class name."
    )

    def passes(self, task: Task) -> float:
        return 100 * len(task.classes) * super().passes(task)

    def stages(self, task: Task) -> list[Stage]:
        texts = ClassTexts(task, ["{}"])
        return [texts, PromptRounds(task, self, texts)]


class PromptRounds(Rounds):
    """Rounds that train the generator of prompts.

    As in the official code, a site's momentum and its place on the cosine schedule last from one visit to the next.
    """

    fixed_shapes = False

    def __init__(self, task: Task, settings: FedTPG, texts: ClassTexts) -> None:
        super().__init__(task)
        self.settings, self._texts = settings, texts

    def start(self, state: State, key: Key) -> Record:
        return {"weights": self._new_generator(key)}

    def model(self, state: State) -> Tensors:
        every = torch.arange(len(self.task.classes))
        return self._texts.layer(self.directions(state[self.name]["weights"] | state[ClassTexts.name], every))

    def received(self, visit: Visit) -> Tensors:
        shared = visit.message.get("weights") or last_trained(visit)
        return whole_model(visit, shared or self._new_generator(visit.key))

    def begin(self, visit: Visit) -> Local:
        weights, (held, y) = self.received(visit), visit.samples.y.unique(return_inverse=True)
        velocity = self.memory(visit).get("velocity") or zeros_like(self.trained(weights))
        return Local(weights, {"x": visit.samples.x, "y": y}, {"held": held, "velocity": velocity})

    def optimizer(self, visit: Visit) -> TrainSettings:
        settings, along = self.task.train, self.memory(visit).get("visits", 0) / self.length
        rate = {"learning_rate": settings.learning_rate * (1 + math.cos(math.pi * along)) / 2}
        return settings.model_copy(update=rate | {"momentum": 0, "weight_decay": 0})

    def loss(self, weights: Tensors, carry: Record, batch: Tensors) -> tuple[torch.Tensor, Record]:
        logits = self.task.network.logits(self._texts.layer(self.directions(weights, carry["held"])), batch["x"])
        return masked_mean(cross_entropy(logits, batch["y"]), batch["mask"]), carry

    def correct(self, gradients: Tensors, weights: Tensors, carry: Record) -> tuple[Tensors, Record]:
        settings = self.task.train
        decayed = plus(gradients, self.trained(weights), times=settings.weight_decay)
        velocity = plus(decayed, carry["velocity"], times=settings.momentum * (settings.optimizer == "sgd"))
        return velocity, carry | {"velocity": velocity}

    def keep(self, visit: Visit, trained: Local) -> Record:
        return {"velocity": trained.carry["velocity"], "visits": self.memory(visit).get("visits", 0) + 1}

    def directions(self, weights: Tensors, classes: torch.Tensor) -> torch.Tensor:
        """Return the text embeddings of these classes, with a prompt that is generated for just these classes."""
        context = prompt(weights, unit(weights["classifier.weight"][classes]))
        return self._texts.tower.encode([f"{self._texts.names[label]}." for label in classes.tolist()], context)

    def _new_generator(self, key: Key) -> Tensors:
        width, names = self._texts.tower.token_width, self._texts.tower.width
        layers = {"query": (width, width), "key": (names, width), "value": (names, width), "mixed": (width, width)}
        generator = {"queries": 0.02 * key.child("queries").normal(self.settings.prompt_length, width)}
        for name, shape in (layers | {"wide": (width, 8 * width), "narrow": (4 * width, width)}).items():
            generator |= linear_layer(name, *shape, key)
        for name, size in {"queries": width, "names": names, "attended": width}.items():
            generator |= {f"{name}.scale": torch.ones(size), f"{name}.shift": torch.zeros(size)}
        return generator


def prompt(generator: Tensors, names: torch.Tensor) -> torch.Tensor:
    """Return the prompt's tokens, shaped (length, token width), given the embeddings of the classes' names."""

    def normalised(name: str, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.layer_norm(x, x.shape[-1:], generator[f"{name}.scale"], generator[f"{name}.shift"])

    queries, names = normalised("queries", generator["queries"]), normalised("names", names)
    heads = (
        through(name, generator, x).unflatten(1, (_HEADS, -1)).transpose(0, 1)
        for name, x in (("query", queries), ("key", names), ("value", names))
    )
    attention = torch.nn.functional.scaled_dot_product_attention(*heads).transpose(0, 1).flatten(1)
    attended = through("mixed", generator, attention)
    values, gates = through("wide", generator, normalised("attended", attended)).chunk(2, dim=-1)
    return attended + through("narrow", generator, values * torch.nn.functional.gelu(gates))
