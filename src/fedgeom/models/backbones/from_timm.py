"""Networks from timm: how they are loaded and pooled, and how their images are prepared."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from fedgeom.models.backbones.base import Adapter, explained, inner_layers, is_pooled, read_config
from fedgeom.models.preprocessing import Preprocessing
from fedgeom.utils.errors import InputError, nearest

_REMEDY = "If its model card passes arguments to timm.create_model, give each as --set encoder.arguments.NAME=VALUE."


class TimmAdapter(Adapter):
    """A timm model without its classifier. A pooling is a value of timm's `global_pool`."""

    def __init__(self, folder: Path, pooling: str | None, crop: list[int], arguments: Mapping[str, Any]) -> None:
        super().__init__()
        size = {"img_size": tuple(crop)} if _pretrained_config(folder).get("fixed_input_size") else {}
        self._folder, self._arguments = folder, {name: _argument(name, value) for name, value in arguments.items()}
        self._arguments |= size
        self.model = self._create(num_classes=0)
        if pooling:
            self.model.reset_classifier(0, pooling)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixels)

    def with_layers(self, pixels: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        last, maps = self.model.forward_intermediates(pixels)
        return self.model.forward_head(last), inner_layers(maps)

    def intended_pooling(self, probe: torch.Tensor) -> str | None:
        # timm stops checking that the weights fit once it has to drop a classifier, so load them without that too.
        try:
            self._create()
        except InputError:
            self._create(num_classes=0, pretrained_cfg_overlay={"num_classes": 0})
        if is_pooled(self(probe)):
            return None
        return "avg" if getattr(self.model, "cls_token", None) is None else "token"

    def _create(self, **options: Any) -> Any:
        import timm

        with explained(self._folder, "cannot be loaded", _REMEDY):
            return timm.create_model(f"local-dir:{self._folder}", pretrained=True, **self._arguments | options)


def timm_preprocessing(folder: Path) -> Preprocessing:
    """Return the preprocessing in the model's configuration, with timm's defaults for what that leaves out."""
    from timm.data import resolve_data_config

    config = resolve_data_config(pretrained_cfg=_pretrained_config(folder))
    crop, mode = list(config["input_size"][1:]), config["crop_mode"]
    scaled = [int(side / config["crop_pct"]) for side in crop]
    if mode not in ("center", "squash") or (mode == "center" and crop[0] != crop[1]):
        raise ValueError(f"its crop mode is '{mode}' at {crop}")
    return Preprocessing(
        resize=scaled if mode == "squash" else scaled[0],
        crop=crop,
        crop_rounding="even",
        filter=config["interpolation"],
        mean=list(config["mean"]),
        std=list(config["std"]),
    )


def _pretrained_config(folder: Path) -> dict[str, Any]:
    config = read_config(folder)
    return config.get("pretrained_cfg", config)  # Early checkpoints have it at the top level.


def _argument(name: str, value: Any) -> Any:
    """Return the value for the network's constructor. A layer's name stands for its class in timm or PyTorch."""
    import timm

    # Arguments come with models and invitations too, and those of the loader could name a pickle to be opened.
    if name in inspect.signature(timm.create_model).parameters or name.startswith("pretrained"):
        raise InputError(f"encoder.arguments.{name} is for timm's loader, and not for the network. Remove it.")
    if not (name.endswith("_layer") and isinstance(value, str) and (kind := value.rpartition(".")[2])[:1].isupper()):
        return value
    layers = vars(torch.nn) | vars(timm.layers)
    if not callable(layers.get(kind)):
        raise InputError(
            f"encoder.arguments.{name} is '{value}', which is no layer of timm.layers or torch.nn. The nearest is "
            f"'{nearest(kind, [each for each in layers if each[0].isupper()])}'."
        )
    return layers[kind]
