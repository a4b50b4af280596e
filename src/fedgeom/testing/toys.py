"""Data and a network that are small enough to train on in a moment."""

from __future__ import annotations

import numpy as np

from fedgeom.utils.lazy import torch

ANIMALS = np.array(["ant", "bee", "cat", "dog", "eel", "fox"])
Columns = dict[str, np.ndarray]


def blobs(rows: int = 300, classes: int = 4, width: int = 8, seed: int = 0, distance: float = 4.0) -> Columns:
    """Return embeddings and labels of Gaussian classes, whose centres are the same for every seed."""
    centres = distance * np.linalg.qr(np.random.default_rng(99).normal(size=(width, width)))[0]
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % classes)
    return {"embedding": (centres[y] + rng.normal(size=(rows, width))).astype("f4"), "label": ANIMALS[y]}


def swatches(rows: int = 300, classes: int = 4, seed: int = 0, size: int = 8) -> Columns:
    """Return labels and grainy images, with a colour for each class."""
    colours = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200), (200, 200, 40), (40, 200, 200), (90, 90, 90)])
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % classes)
    images = colours[y][:, None, None] + rng.normal(0, 15, (rows, 1, 1, 3)) + rng.normal(0, 20, (rows, size, size, 3))
    return {"image": images.clip(0, 255).astype(np.uint8), "label": ANIMALS[y]}


def with_batchnorm() -> torch.nn.Module:
    """Return a tiny convolutional network, whose running statistics a method must handle too."""
    nn = torch.nn
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 12, 1, bias=False),
        nn.BatchNorm2d(12),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
    )
