"""Pillow's resize and crop as tensor operations, for the ONNX export. They agree to the last bit at any image size.

ONNX's own Resize rounds differently, by enough to move a probability. Pillow works with weights of 22 binary places,
and rounds to whole grey levels after each axis, which double precision can reproduce.

No product here has a transpose before it or a scaling after it, because onnxruntime would fuse those into a kernel that
most of its releases lack for doubles.
"""

import torch

from fedgeom.models.preprocessing import Preprocessing

_ONE = 2.0**22


def fit_pixels(pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """Apply `Preprocessing.fit` to a batch shaped (image, height, width, channel), and return doubles."""
    # Sizes are kept as tensors, so that an exported graph does not fix them.
    rows, columns = (torch.arange(pixels.shape[axis]).double() for axis in (1, 2))
    height, width = rows[-1] + 1, columns[-1] + 1
    if isinstance(preprocessing.resize, int):
        shorter = torch.minimum(height, width)
        resized = [(preprocessing.resize * side / shorter).floor() for side in (height, width)]
    else:
        resized = [torch.tensor(side, dtype=torch.float64) for side in preprocessing.resize]

    planes = pixels.permute(0, 3, 1, 2).double()
    planes = _levels(planes @ _weights(columns, resized[1], 1, preprocessing))
    planes = _levels(_weights(rows, resized[0], 0, preprocessing) @ planes)
    return planes.permute(0, 2, 3, 1)


def _weights(places: torch.Tensor, resized: torch.Tensor, axis: int, preprocessing: Preprocessing) -> torch.Tensor:
    """How much each input pixel adds to each output pixel that survives the crop. Those lie along `axis`."""
    kept = preprocessing.crop[axis]
    half = (resized - kept) / 2
    margin = half.floor() if preprocessing.crop_rounding == "down" else half.round()
    scale = (places[-1] + 1) / resized
    centres = (margin + torch.arange(kept).double() + 0.5) * scale
    distance = ((places.unsqueeze(axis) - centres.unsqueeze(1 - axis) + 0.5) * (1 / scale.clamp(min=1))).abs()
    if preprocessing.filter == "bilinear":
        weights = (1 - distance).clamp(min=0)
    else:
        near = (1.5 * distance - 2.5) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * -0.5
        weights = near * (distance < 1) + far * ((distance >= 1) & (distance < 2))
    weights = weights / weights.sum(1 - axis, keepdim=True)
    return weights.sign() * (weights.abs() * _ONE + 0.5).floor()


def _levels(sums: torch.Tensor) -> torch.Tensor:
    return ((sums + _ONE / 2) / _ONE).floor().clamp(0, 255)
