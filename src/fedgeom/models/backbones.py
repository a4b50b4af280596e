"""Pretrained networks from transformers and timm, as one function from pixels to embeddings.

Importing this module takes seconds, so it is imported only when an image must really be encoded.
"""

import inspect
import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from fedgeom.core.random import Key
from fedgeom.models.preprocessing import Preprocessing
from fedgeom.utils.errors import InputError


class Backbone(torch.nn.Module):
    """The frozen network in `folder`, with its normalisation. `width` is that of its embeddings."""

    def __init__(self, folder: Path, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.preprocessing = preprocessing
        height, width = preprocessing.crop
        # Building a network draws from the global generator, which belongs to the user's program.
        with explained(folder, "cannot be loaded"), torch.random.fork_rng(devices=[]):
            self.network = _timm(folder, height, width) if _is_timm(folder) else _Transformers(folder)
        self.eval().requires_grad_(False)
        with explained(folder, f"cannot encode an image of {width} by {height} pixels"):
            self.width = self(torch.zeros(1, height, width, 3)).shape[1]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Embed resized and cropped images, given as values from 0 to 255 shaped (image, height, width, 3)."""
        return self.network(self.preprocessing.normalise(pixels)).flatten(1)

    def ready_on(self, device: str) -> "Backbone":
        """Move the network to `device` and tune it for encoding, after which it can no longer be exported.

        On AMD's processors, linear layers go to oneDNN, because MKL has half its speed there.
        """
        if device == "cpu" and _is_amd() and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
            for layer in (module for module in self.modules() if type(module) is torch.nn.Linear):
                layer.forward = partial(_linear_by_onednn, layer)  # type: ignore[method-assign]
        return self.to(device)


def _is_amd() -> bool:
    on_linux = Path("/proc/cpuinfo")
    return "AuthenticAMD" in (on_linux.read_text() if on_linux.exists() else platform.processor())


def _linear_by_onednn(layer: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, layer.weight, layer.bias, "none", [], "")


class _Transformers(torch.nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        with quiet_transformers() as transformers:
            self.model, loading = transformers.AutoModel.from_pretrained(
                folder,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
                dtype=torch.float32,
            )
        # A classifier's checkpoint has no pooler, and transformers would make up a random one.
        missing = sorted(loading["missing_keys"])
        if lacking := [name for name in missing if not name.startswith("pooler.")]:
            raise ValueError(f"its weights lack {lacking[0]}")
        self._pooled = not missing and self.model.config.model_type != "vit"
        self._entry = "get_image_features" if hasattr(self.model, "get_image_features") else "forward"
        resizes = "interpolate_pos_encoding" in inspect.signature(getattr(self.model, self._entry)).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}
        if self.model.config.model_type in ("dinov2", "dinov2_with_registers"):
            # Only the class token is read, so the last layer's largest part can skip all others.
            self.model.encoder.layer[-1].mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = getattr(self.model, self._entry)(pixel_values=pixels, **self._options)
        for name in ("image_embeds", "pooler_output") if self._pooled else ():
            if getattr(output, name, None) is not None:
                return getattr(output, name)
        return output.last_hidden_state[:, 0]


def _timm(folder: Path, height: int, width: int) -> torch.nn.Module:
    import timm

    fixed = _config(folder).get("pretrained_cfg", {}).get("fixed_input_size")
    size: dict[str, Any] = {"img_size": (height, width)} if fixed else {}
    return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **size)


def read_preprocessing(folder: Path, image_size: int | None) -> Preprocessing:
    """Return the preprocessing that the encoder was trained with, or a stretch to `image_size` if that is set."""
    with explained(folder, "has no preprocessing that fedgeom can follow"):
        if _is_timm(folder):
            steps = _timm_preprocessing(_config(folder)["pretrained_cfg"])
            return steps.stretched(image_size) if image_size else steps
        with quiet_transformers() as transformers:
            processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)
        steps = _processor_preprocessing(processor)
        # A flat colour checks the normalisation alone, and noise the geometry too.
        shape = (1, 1, 3) if image_size else (75, 100, 3)
        probe = Image.fromarray(Key("probe").rng().integers(64, 192, size=shape, dtype=np.uint8)).resize((410, 301))
        ours = steps.normalise(torch.tensor(np.array(steps.fit(probe)))[None])
        theirs = processor(probe, return_tensors="pt")["pixel_values"]
        if image_size:
            steps, ours, theirs = steps.stretched(image_size), ours[..., 0, 0], theirs[..., 0, 0]
        rounding = 2.5 / 255 / min(steps.std)  # Pillow may resize the two axes in the other order.
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, atol=rounding):
            raise ValueError("its processor does more than resize, crop and normalise")
        return steps


def _processor_preprocessing(processor: Any) -> Preprocessing:
    size, crop = dict(processor.size), dict(getattr(processor, "crop_size", None) or {})
    resize = size.get("shortest_edge") or [size["height"], size["width"]]
    kept = resize if isinstance(resize, list) else [resize, resize]
    if getattr(processor, "do_center_crop", False):
        kept = [crop["height"], crop["width"]]
    elif isinstance(resize, int) and (share := getattr(processor, "crop_pct", None)):  # ResNets and ConvNeXt.
        resize = int(resize / share) if resize < 384 else kept
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    return Preprocessing.model_validate(
        {
            "resize": resize,
            "crop": kept,
            "crop_rounding": "down",
            "filter": Image.Resampling(processor.resample).name.lower(),
            "mean": np.broadcast_to(mean, 3).tolist(),
            "std": np.broadcast_to(std, 3).tolist(),
        }
    )


def _timm_preprocessing(config: dict[str, Any]) -> Preprocessing:
    crop = list(config["input_size"][1:])
    scaled = [int(side / config.get("crop_pct", 0.875)) for side in crop]
    mode = config.get("crop_mode", "center")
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


def _config(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "config.json").read_bytes())


def _is_timm(folder: Path) -> bool:
    return "architecture" in _config(folder)


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Import transformers and silence it for a while. It reports every weight left out, which we check ourselves."""
    import transformers
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def explained(folder: Path, fault: str) -> Iterator[None]:
    """Turn any exception into an `InputError` that reads 'The encoder in `folder` `fault`', followed by the cause."""
    try:
        yield
    except Exception as error:  # The files are the user's, and these libraries raise every kind for them.
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"The encoder in {folder} {fault}: {cause}") from error
