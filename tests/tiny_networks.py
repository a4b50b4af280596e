"""Networks as a user would write them, small enough to train in a moment."""

from torch import nn

from fedgeom.testing.toys import with_batchnorm


def with_dropout():
    return nn.Sequential(*with_batchnorm(), nn.Dropout(0.1))
