"""Pretrained networks from transformers and timm, as one function from pixels to embeddings.

Importing this package takes seconds, so it is imported only when a network must really be run.
"""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from fedgeom.core.random import Key
from fedgeom.models.backbones.base import Adapter, explained, is_pooled, read_config, spatial_mean
from fedgeom.models.backbones.from_timm import TimmAdapter, timm_preprocessing
from fedgeom.models.backbones.from_transformers import TransformersAdapter, transformers_preprocessing
from fedgeom.models.backbones.precision import tune_for
from fedgeom.models.encoders import Encoder, Readouts
from fedgeom.models.preprocessing import Preprocessing
from fedgeom.utils.errors import InputError

_MAX_LAYER_WIDTH = 384
_MAX_WIDTH = 2560
"""Of an embedding with its layers. A site sends the products of every two columns, which are 26 MB at this width."""
_MIN_LAYER_WIDTH = 64


class Backbone(torch.nn.Module):
    """An encoder's frozen network, with its normalisation. `folder` saves looking for its files again."""

    def __init__(self, encoder: Encoder, folder: Path | None = None) -> None:
        super().__init__()
        folder, crop = folder or encoder.folder(), encoder.image_steps.crop
        self.preprocessing, self._widths, self._precision = encoder.image_steps, encoder.widths, encoder.precision
        if encoder.arguments and not _is_timm(folder):
            raise InputError(f"encoder.arguments are for timm's models, and {encoder.name} is not one. Remove them.")
        # Building a network draws from the global generator, which belongs to the user's program.
        with explained(folder, "cannot be loaded"), torch.random.fork_rng(devices=[]):
            self.network: Adapter = (
                TimmAdapter(folder, encoder.pooling, crop, encoder.arguments)
                if _is_timm(folder)
                else TransformersAdapter(folder, encoder.pooling)
            )
            self.eval().requires_grad_(False)
            with explained(folder, f"cannot encode an image of {crop[1]} by {crop[0]} pixels"):
                width = self(torch.zeros(1, *crop, 3)).shape[1]
                if self._widths and width != sum(self._widths):
                    raise ValueError("its layers do not have the widths that were recorded")

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Embed resized and cropped images, given as values from 0 to 255 shaped (image, height, width, 3).

        The result is the pooled output, followed by the mean of each inner layer if the encoder has `widths`.
        """
        x = self.preprocessing.normalise(pixels)
        return torch.cat(_parts(self.network, x), 1) if self._widths else self.network(x).flatten(1)

    def ready_on(self, device: str) -> "Backbone":
        """Move the network to `device` and to the encoder's precision, after which it can no longer be exported."""
        tune_for(self.to(device), device, self._precision)
        return self


def examine(encoder: Encoder, folder: Path) -> Readouts:
    """Try the network, and return how it is meant to be pooled and which of its layers can be read.

    `encoder` has neither a pooling nor widths yet. A network with no known pooling raises an `InputError`.
    """
    network = Backbone(encoder, folder).network
    probe = Key("probe").normal(2, 3, *encoder.image_steps.crop)
    remedy = "Choose another encoder, or compute the embeddings yourself and give them in a column 'embedding'."
    with explained(folder, "has no known embedding", remedy), torch.random.fork_rng(devices=[]), torch.no_grad():
        if pooling := network.intended_pooling(probe):
            network = Backbone(replace(encoder, pooling=pooling), folder).network
        pooled = network(probe)
        if not is_pooled(pooled) or len(pooled) != len(probe):
            raise ValueError("it does not give one vector for each image")
        if not torch.allclose(pooled, network(probe), atol=1e-4, equal_nan=True):
            raise ValueError("its output is random")
        # Some families do not show their layers, each with an error of its own. They still have the pooled output.
        with suppress(Exception):
            parts = _parts(network, probe)
            fits = pooled.shape[1] + _MIN_LAYER_WIDTH * len(parts) <= _MAX_WIDTH
            if len(parts) > 1 and fits and torch.allclose(parts[0], pooled.flatten(1), atol=1e-4):
                return Readouts(pooling, tuple(part.shape[1] for part in parts))
    return Readouts(pooling, ())


def _parts(network: Adapter, x: torch.Tensor) -> list[torch.Tensor]:
    """Return the pooled output and each inner layer's mean. A wide layer gives only evenly spaced channels."""
    pooled, layers = network.with_layers(x)
    room = min(_MAX_LAYER_WIDTH, (_MAX_WIDTH - pooled.shape[1]) // len(layers))
    return [pooled.flatten(1), *(mean[:, :: math.ceil(mean.shape[1] / room)] for mean in map(spatial_mean, layers))]


def read_preprocessing(folder: Path, image_size: int | None) -> Preprocessing:
    """Return the preprocessing that the encoder was trained with, or a stretch to `image_size` if that is set."""
    with explained(folder, "has no preprocessing that fedgeom can follow"):
        steps = timm_preprocessing(folder) if _is_timm(folder) else transformers_preprocessing(folder, bool(image_size))
    return steps.stretched(image_size) if image_size else steps


def _is_timm(folder: Path) -> bool:
    return "architecture" in read_config(folder)
