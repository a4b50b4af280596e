"""Heads that compare an embedding's direction with that of each class's text. The methods on CLIP choose them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.models.heads import Head, Linear
from fedgeom.models.network import CLASSIFIER, Architecture, Network, Placement, Role, linear_layer, through
from fedgeom.utils.lazy import torch


class Cosine(Head):
    """A head whose logits are the scaled cosines between an embedding and fixed class vectors."""

    name: str = "cosine"
    scaling: Literal["none"] = "none"

    def build(self, shape: tuple[int, ...], classes: int, placement: Placement) -> Network:
        return _Cosine(shape[0], classes)


class Gated(Cosine):
    """FedCLIP's head, in which a small trained network weighs each coordinate before the cosines are taken."""

    name: str = "gated"

    def build(self, shape: tuple[int, ...], classes: int, placement: Placement) -> Network:
        return _Gated(shape[0], classes)


CLIP_HEADS: dict[str, type[Architecture]] = {"cosine": Cosine, "gated": Gated}


class _Cosine(Linear):
    @cached_property
    def roles(self) -> Mapping[str, Role]:
        return {**super().roles, **dict.fromkeys(CLASSIFIER, Role("frozen", trained=False))}

    def features(self, weights: Tensors, x: torch.Tensor, training: bool = True) -> torch.Tensor:
        return torch.nn.functional.normalize(x, dim=-1)


class _Gated(_Cosine):
    def initial_weights(self, key: Key) -> Tensors:
        first, second = (linear_layer(f"gate.{name}", self.width, self.width, key) for name in ("first", "second"))
        return first | second | super().initial_weights(key)

    def features(self, weights: Tensors, x: torch.Tensor, training: bool = True) -> torch.Tensor:
        gate = through("gate.second", weights, through("gate.first", weights, x).tanh()).softmax(-1)
        return super().features(weights, gate * x)
