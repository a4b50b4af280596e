"""The `[model]` table: a head on embeddings, or a network that learns from pixels."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from fedgeom.core.random import Key
from fedgeom.models.clip_heads import CLIP_HEADS
from fedgeom.models.heads import MLP, Head
from fedgeom.models.network import Architecture, Network, Placement
from fedgeom.models.preprocessing import Preprocessing
from fedgeom.models.sphere_head import SphereHead
from fedgeom.utils.errors import InputError, unknown
from fedgeom.utils.lazy import torch
from fedgeom.utils.settings import parse_choice

_TIMM = "timm:"
_FROM_PYTHON = "python:"
_RESNETS = {
    "resnet-small": ((32, 64, 128), (1, 1, 1), 2),
    "resnet18": ((64, 128, 256, 512), (2, 2, 2, 2), 1),
    "resnet34": ((64, 128, 256, 512), (3, 4, 6, 3), 1),
}
"""Each stage's width and number of blocks, and the stem's stride."""


class ImageArchitecture(Architecture):
    """The settings that all networks which learn from pixels share."""

    from_pixels: ClassVar[bool] = True

    image_size: Annotated[int, Field(ge=8, le=2048)] | None = Field(
        None,
        description="Resize each whole image to a square of this many pixels a side. The default is 32, or a timm "
        "model's own size.",
    )
    local: list[str] = Field(
        [],
        description="Patterns of tensor names, such as `classifier.*` or `batchnorm`. Matching tensors stay at "
        "each site and are not averaged.",
    )
    frozen: list[str] = Field(
        [], description="Patterns of tensor names, as for `local`. Matching tensors are never trained."
    )

    @abstractmethod
    def backbone(self, size: int) -> torch.nn.Module:
        """Return a new module from normalised images to features. It may draw from PyTorch's global generator."""

    @property
    def is_pretrained(self) -> bool:
        """Whether the backbone starts from published weights."""
        return False

    def size(self) -> int:
        """Return the side of the square images that the network takes."""
        return self.image_size or 32

    def normalisation(self) -> tuple[list[float], list[float]] | None:
        """Return the mean and deviation that pretrained weights expect of levels from 0 to 1, if there are any."""
        return None

    def fingerprint(self) -> str:
        """Return a hash of whatever shapes the network but is not in its settings."""
        return ""

    def preprocessing(self) -> Preprocessing:
        """Return how an image is resized. It is not normalised, since the network's own tensors do that."""
        square = [self.size()] * 2
        return Preprocessing(
            resize=square, crop=square, crop_rounding="down", filter="bicubic", mean=[0.0] * 3, std=[1 / 255] * 3
        )

    def build(self, shape: tuple[int, ...], classes: int, placement: Placement) -> Network:
        from fedgeom.models.image_network import ImageNetwork

        return ImageNetwork(lambda: self.backbone(shape[0]), shape, classes, placement, self.local, self.frozen)


class SmallImageResNet(ImageArchitecture):
    """One of the built-in ResNets."""

    def backbone(self, size: int) -> torch.nn.Module:
        from fedgeom.models.resnets import ResNet

        return ResNet(*_RESNETS[self.name])


class Timm(ImageArchitecture):
    """A model from timm, named `timm:NAME`."""

    pretrained: bool | None = Field(
        None,
        description="Start from timm's pretrained weights. By default this is on if the name has a tag, as in "
        "`resnet18.a1_in1k`.",
    )

    def backbone(self, size: int) -> torch.nn.Module:
        import timm

        options: dict[str, Any] = {"img_size": size} if self._config().get("fixed_input_size") else {}
        return timm.create_model(self._timm_name, pretrained=self.is_pretrained, num_classes=0, **options)

    def size(self) -> int:
        return self.image_size or self._config()["input_size"][-1]

    def normalisation(self) -> tuple[list[float], list[float]] | None:
        return (list(self._config()["mean"]), list(self._config()["std"])) if self.is_pretrained else None

    def without_weights(self) -> Self:
        return self.model_copy(update={"pretrained": False})

    @property
    def _timm_name(self) -> str:
        return self.name.removeprefix(_TIMM)

    @property
    def is_pretrained(self) -> bool:
        return "." in self.name if self.pretrained is None else self.pretrained

    def _config(self) -> dict[str, Any]:
        import timm

        if not timm.is_model(self._timm_name):  # Nor is a hub address one: a model's description must fetch nothing.
            raise unknown("timm model", self._timm_name, timm.list_models(), listed=False)
        try:
            config = timm.get_pretrained_cfg(self._timm_name)
        except RuntimeError:
            tags = timm.list_pretrained(f"{self._timm_name.partition('.')[0]}.*") or [self._timm_name.partition(".")[0]]
            raise unknown("timm model", self._timm_name, tags) from None
        return (config or timm.models.PretrainedCfg()).to_dict()


class UserModule(ImageArchitecture):
    """A user's own PyTorch module."""

    source: Any = Field(None, exclude=True)
    """A module, a function that makes one, or where to find either. A saved model has none: it runs no code."""

    def backbone(self, size: int) -> torch.nn.Module:
        from fedgeom.models.user_modules import instantiate

        if self.source is None:
            raise InputError(
                f"This model was trained with your own module, {self.name.removeprefix(_FROM_PYTHON)}, and holds only "
                "its weights. Pass the module as --module FILE.py:NAME, or from Python as `module`."
            )
        return instantiate(self.source, size)

    def fingerprint(self) -> str:
        from fedgeom.models.user_modules import fingerprint

        with Key("fingerprint").as_global_generator():
            return fingerprint(self.backbone(self.size()), self.source)


ARCHITECTURES: dict[str, type[Architecture]] = {
    "linear": Head,
    "mlp": MLP,
    **dict.fromkeys(_RESNETS, SmallImageResNet),
    f"{_TIMM}NAME": Timm,
}


def parse_architecture(table: Any, folder: Path | None) -> Architecture:
    """Parse `[model]`. A file of code is looked for in `folder`. A saved model passes None, and so runs no code."""
    given = table.get("name") if isinstance(table, Mapping) else None
    given = os.fspath(given) if isinstance(given, os.PathLike) else given
    if isinstance(given, str) and given.startswith(_TIMM):
        return parse_choice(ARCHITECTURES | {given: Timm}, table, "model", selector="name")
    if not (callable(given) or (isinstance(given, str) and ":" in given)):
        chosen_by_methods = {} if folder else CLIP_HEADS | {"sphere": SphereHead}
        return parse_choice(ARCHITECTURES | chosen_by_methods, table, "model", selector="name")
    name = (
        Path(given).name if isinstance(given, str) else _FROM_PYTHON + getattr(given, "__name__", type(given).__name__)
    )
    parsed = parse_choice(ARCHITECTURES | {name: UserModule}, {**table, "name": name}, "model", selector="name")
    return parsed.model_copy(update={"source": folder and located(given, folder)})


def located(source: Any, folder: Path) -> Any:
    """Return `FILE.py:NAME` with the file's absolute path, and any other source as it is."""
    place, _, name = source.rpartition(":") if isinstance(source, str) else ("", "", "")
    return f"{(folder / Path(place).expanduser()).absolute()}:{name}" if place.endswith(".py") else source
