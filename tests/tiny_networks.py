"""Networks as a user would write them, small enough to train in a moment."""

from torch import nn


def with_batchnorm():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 12, 1, bias=False),
        nn.BatchNorm2d(12),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
    )


def with_dropout():
    return nn.Sequential(*with_batchnorm(), nn.Dropout(0.1))
