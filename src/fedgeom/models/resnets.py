"""The built-in ResNets for small images, which have a 3×3 stem and no pooling after it."""

from collections.abc import Sequence

import torch
from torch import nn


def _normalised(inputs: int, outputs: int, size: int, stride: int) -> nn.Sequential:
    layers = nn.Sequential()
    layers.add_module("conv", nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False))
    layers.add_module("norm", nn.BatchNorm2d(outputs))
    return layers


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _normalised(inputs, outputs, 3, stride)
        self.second = _normalised(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if (inputs, stride) == (outputs, 1) else _normalised(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


class ResNet(nn.Module):
    """A ResNet from normalised images to features. Each stage after the first halves the image."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], stem_stride: int) -> None:
        super().__init__()
        self.stem = _normalised(3, widths[0], 3, stem_stride)
        self.stages = nn.Sequential()
        for place, (width, depth) in enumerate(zip(widths, depths, strict=True)):
            entry = _Block(widths[place - 1], width, 2) if place else _Block(width, width, 1)
            self.stages.append(nn.Sequential(entry, *(_Block(width, width, 1) for _ in range(depth - 1))))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the features of images shaped (image, 3, height, width)."""
        return self.stages(self.stem(x).relu_()).mean((2, 3))
