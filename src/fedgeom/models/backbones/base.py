"""What the adapters for transformers, timm and sentence-transformers have in common."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch

from fedgeom.utils.errors import InputError

T = TypeVar("T")


class Adapter(torch.nn.Module):
    """A library's network, pooled in one way.

    Its constructor takes the pooling's name, or None for the library's plain output. Only that existed at first, so
    stored models and embeddings that name no pooling mean it.
    """

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return the pooled output for normalised pixels shaped (image, 3, height, width)."""
        raise NotImplementedError

    def with_layers(self, pixels: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Return the pooled output, and from the same pass the tokens or maps of the `inner_layers`."""
        raise NotImplementedError

    def intended_pooling(self, probe: torch.Tensor) -> str | None:
        """Return the pooling that the network's library documents, or raise a `ValueError` if there is none.

        This is asked of an adapter with the plain output. `probe` is a batch of pixels to try the network on.
        """
        raise NotImplementedError


def inner_layers(outputs: Sequence[T]) -> list[T]:
    """Select those at a quarter, a half and three quarters of the depth, from the outputs of all blocks or stages.

    Rounding up gives the same layers whether or not the list begins with a stem or the patch embeddings.
    """
    depths = {math.ceil(len(outputs) * quarter / 4) for quarter in (1, 2, 3)} - {len(outputs)}
    return [outputs[depth - 1] for depth in sorted(depths)]


def spatial_mean(output: torch.Tensor) -> torch.Tensor:
    """Average tokens shaped (image, token, channel), or a map shaped (image, channel, height, width), over space."""
    return output.mean(1) if output.ndim == 3 else output.mean((2, 3))


def is_pooled(output: Any) -> bool:
    """Return whether `output` is one vector for each image. A map of one cell counts."""
    return isinstance(output, torch.Tensor) and output.ndim > 1 and output.shape[2:].numel() == 1


def read_config(folder: Path) -> dict[str, Any]:
    """Return the content of the encoder's config.json."""
    return json.loads((folder / "config.json").read_bytes())


@contextmanager
def explained(folder: Path, fault: str, remedy: str = "") -> Iterator[None]:
    """Turn any exception into an `InputError` that reads 'The encoder in `folder` `fault`', followed by the cause."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The files are the user's, and these libraries raise every kind for them.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(f"The encoder in {folder} {fault}: {cause}. {remedy}".strip()) from error
