"""What `[pixels]` comes to on this machine. Each `Task` works it out once."""

from __future__ import annotations

from dataclasses import dataclass

from fedgeom.train.settings import PixelSettings
from fedgeom.utils.devices import choose_device, has_bfloat16

_MOST_STREAMS = 8
_PIXELS_AT_ONCE = _MOST_STREAMS * 64 * 32**2
"""Batches with this many pixels in all keep a large GPU busy. More would only take memory."""


@dataclass(frozen=True)
class Hardware:
    """The device that trains, whether it takes the tuned path, and whether the network runs in bfloat16."""

    device: str
    tuned: bool
    mixed_precision: bool

    @classmethod
    def chosen(cls, settings: PixelSettings) -> Hardware:
        """Fill in what the settings leave open. Only CUDA gets the tuned path and bfloat16 without being asked."""
        device = choose_device(settings.device, "pixels.device")
        on_cuda, mixed = device.startswith("cuda"), settings.mixed_precision
        tuned = on_cuda if settings.tuned is None else settings.tuned
        if mixed == "auto" or (mixed is None and tuned and on_cuda):
            mixed = has_bfloat16(device)
        return cls(device, tuned, bool(mixed))

    @property
    def is_cuda(self) -> bool:
        """Whether the device has CUDA's streams and graphs."""
        return self.device.startswith("cuda")

    def sites_at_once(self, batch_pixels: int) -> int:
        """Return how many sites should train side by side, if one batch has this many pixels."""
        return min(max(1, _PIXELS_AT_ONCE // batch_pixels), _MOST_STREAMS) if self.tuned and self.is_cuda else 1
