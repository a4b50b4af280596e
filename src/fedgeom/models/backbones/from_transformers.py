"""Networks from transformers: how they are loaded and pooled, and how their images are prepared."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from fedgeom.core.random import Key
from fedgeom.models.backbones.base import Adapter, inner_layers, is_pooled, read_config, spatial_mean
from fedgeom.models.preprocessing import Preprocessing

_BY_AUTHORS = {"vit_mae": "unmasked", "aimv2_vision_model": "mean"}
"""The poolings of families for which the library has no classifier to follow."""


class TransformersAdapter(Adapter):
    """A transformers model, with one of these poolings.

    - None: the projected or pooled output, or else the first token.
    - `projection`: the projected output of a checkpoint that holds only the image side of a model such as CLIP.
    - `classifier`: what the library's image classifier for this family gives to its last layer.
    - `unmasked`: the class token of a masked autoencoder that sees every patch.
    - `mean`: the mean token.
    """

    def __init__(self, folder: Path, pooling: str | None) -> None:
        super().__init__()
        self._folder, self._pooling = folder, pooling
        self.model, missing = _load(folder, pooling)
        # A classifier's checkpoint has no pooler, and transformers would make up a random one.
        self._pooled = not missing and self.model.config.model_type != "vit"
        self._entry = "get_image_features" if hasattr(self.model, "get_image_features") else "forward"
        resizes = "interpolate_pos_encoding" in inspect.signature(getattr(self.model, self._entry)).parameters
        self._options: dict[str, Any] = {"interpolate_pos_encoding": True} if resizes else {}
        if self.model.config.model_type in ("dinov2", "dinov2_with_registers"):
            # Only the class token is read, so the last layer's largest part can skip all others.
            self.model.encoder.layer[-1].mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._run(pixels)[0]

    def with_layers(self, pixels: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        pooled, output = self._run(pixels, output_hidden_states=True)
        return pooled, inner_layers(output.hidden_states)

    def intended_pooling(self, probe: torch.Tensor) -> str | None:
        from transformers import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING

        config = self.model.config
        if (config.architectures or [""])[0].endswith("WithProjection"):
            return "projection"
        plain, output = self._run(probe)
        if is_pooled(self._pooled_output(output)):
            return None
        if config.model_type in _BY_AUTHORS:
            return _BY_AUTHORS[config.model_type]
        if type(config) not in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
            raise ValueError(f"transformers has no pooled output or image classifier for this {config.model_type}")
        intended = TransformersAdapter(self._folder, "classifier")(probe)
        return None if intended.shape == plain.shape and torch.allclose(intended, plain, atol=1e-4) else "classifier"

    def _run(self, pixels: torch.Tensor, **options: Any) -> tuple[torch.Tensor, Any]:
        """Return the pooled vectors, and the model's whole output."""
        call, options = getattr(self.model, self._entry), options | self._options
        if self._pooling == "classifier":
            seen: list[torch.Tensor] = []
            with _last_layer(self.model).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
                output = call(pixel_values=pixels, **options)
            return seen[0], output
        if self._pooling == "unmasked":  # Patches are shuffled by sorting the noise, even if none is masked.
            patches = (pixels.shape[2] // self.model.config.patch_size) * (
                pixels.shape[3] // self.model.config.patch_size
            )
            options["noise"] = torch.arange(patches, device=pixels.device).float().expand(pixels.shape[0], -1)
        output = call(pixel_values=pixels, **options)
        if self._pooling == "mean":
            return spatial_mean(output.last_hidden_state), output
        pooled = self._pooled_output(output)
        return output.last_hidden_state[:, 0] if pooled is None else pooled, output

    def _pooled_output(self, output: Any) -> Any:
        found = (getattr(output, name, None) for name in ("image_embeds", "pooler_output") if self._pooled)
        return next((vectors for vectors in found if vectors is not None), None)


def _load(folder: Path, pooling: str | None) -> tuple[Any, list[str]]:
    """Return the model that has this pooling, and the names of the weights that the checkpoint lacks."""
    with quiet_transformers() as transformers:
        kind = transformers.AutoModelForImageClassification if pooling == "classifier" else transformers.AutoModel
        if pooling == "projection":
            kind = getattr(transformers, read_config(folder)["architectures"][0])
        model, loading = kind.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            dtype=torch.float32,
            **({"mask_ratio": 0.0} if pooling == "unmasked" else {}),
        )
    missing, weights = sorted(loading["missing_keys"]), model.state_dict()
    if pooling == "classifier":  # The last layer is not used, and a new normalisation starts as the plain one.
        lacking = [name for name in missing if weights[name].ndim > 1 and len(weights[name]) != model.config.num_labels]
    else:
        lacking = [name for name in missing if not name.startswith("pooler.")]
    if lacking:
        raise ValueError(f"its weights lack {lacking[0]}")
    return model, missing


def _last_layer(classifier: Any) -> torch.nn.Module:
    """Return the layer that gives the logits. A distilled model has two, and the first reads the class token."""
    head = (layer for part in classifier.children() if part is not classifier.base_model for layer in part.modules())
    return next(layer for layer in head if getattr(layer, "out_features", None) == classifier.config.num_labels)


def transformers_preprocessing(folder: Path, stretched: bool) -> Preprocessing:
    """Return the steps of the model's image processor, after checking them against the processor itself.

    If images are to be `stretched`, only the normalisation is checked.
    """
    with quiet_transformers() as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)
    if hasattr(processor, "max_num_patches"):
        raise ValueError(
            "it is a NaFlex model, which cuts each image into a different grid of patches. Use a checkpoint of a "
            "fixed resolution, such as google/siglip2-base-patch16-224"
        )
    steps = _steps_of(processor)
    # A flat colour checks the normalisation alone, and noise the geometry too.
    shape = (1, 1, 3) if stretched else (75, 100, 3)
    probe = Image.fromarray(Key("probe").rng().integers(64, 192, size=shape, dtype=np.uint8)).resize((410, 301))
    ours = steps.normalise(torch.tensor(np.array(steps.fit(probe)))[None])
    theirs = processor(probe, return_tensors="pt")["pixel_values"]
    if stretched:
        ours, theirs = ours[..., 0, 0], theirs[..., 0, 0]
    rounding = 2.5 / 255 / min(steps.std)  # Pillow may resize the two axes in the other order.
    if ours.shape != theirs.shape or not torch.allclose(ours, theirs, atol=rounding):
        raise ValueError("its processor does more than resize, crop and normalise")
    return steps


def _steps_of(processor: Any) -> Preprocessing:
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
