"""How an RGB image or a text becomes an encoder's input. It is stored with the model, so it cannot drift."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import Count, Settings

if TYPE_CHECKING:
    from PIL.Image import Image


class Tokenization(Settings):
    """What a sentence encoder does with a text. Its files decide all of it, and the encoder's digest covers them."""

    max_tokens: Count
    """A longer text is cut here."""
    states_pooling: bool
    """Whether the encoder's files say how tokens are pooled. If they do not, the mean token is taken."""


class Preprocessing(Settings):
    """A resize, a central crop and a normalisation of each channel, in that order."""

    resize: Count | list[Count]
    """The shorter side, with the shape kept; or the height and width to stretch to."""
    crop: list[Count]
    """The height and width of the centre that is kept."""
    crop_rounding: Literal["down", "even"]
    """For an odd margin. transformers rounds half of it down, and timm to the even number."""
    filter: Literal["bilinear", "bicubic"]
    mean: list[float]
    std: list[float]

    def stretched(self, size: int) -> Preprocessing:
        """Return a copy that stretches the whole image to a square of this size, and crops nothing."""
        return self.model_copy(update={"resize": [size, size], "crop": [size, size]})

    @property
    def stretched_size(self) -> int | None:
        """The `--image-size` that gives this preprocessing, if one does."""
        return self.crop[0] if self == self.stretched(self.crop[0]) else None

    def fit(self, image: Image) -> Image:
        """Return the image resized and cropped."""
        from PIL.Image import Resampling

        if isinstance(self.resize, int):
            height, width = (self.resize * side // min(image.size) for side in (image.height, image.width))
        else:
            height, width = self.resize
        top, left = self._margin(height - self.crop[0]), self._margin(width - self.crop[1])
        # Across, then down. In one call, Pillow's choice of order, and so its rounding, depends on its version.
        kind = Resampling[self.filter.upper()]
        resized = image.resize((width, image.height), kind).resize((width, height), kind)
        return resized.crop((left, top, left + self.crop[1], top + self.crop[0]))

    def normalise(self, pixels: torch.Tensor) -> torch.Tensor:
        """Turn values from 0 to 255 shaped (image, height, width, channel) into floats with channels first."""
        mean, std = (torch.tensor(values, device=pixels.device) for values in (self.mean, self.std))
        return ((pixels.float() / 255 - mean) / std).permute(0, 3, 1, 2)

    def _margin(self, spare: int) -> int:
        return spare // 2 if self.crop_rounding == "down" else round(spare / 2)
