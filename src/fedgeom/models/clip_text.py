"""The text side of a CLIP encoder, for the methods that embed class names. Importing this module takes seconds."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import torch

from fedgeom.models.backbones.base import explained
from fedgeom.models.backbones.from_transformers import quiet_transformers


class TextTower:
    """CLIP's frozen text encoder. It gives unit vectors in the space of the same checkpoint's image embeddings."""

    def __init__(self, folder: Path) -> None:
        with explained(folder, "has no text side that can be loaded"), quiet_transformers() as transformers:
            with torch.random.fork_rng(devices=[]):
                whole = transformers.CLIPModel.from_pretrained(folder, use_safetensors=True, dtype=torch.float32)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):
                raise ValueError("it has no tokenizer files")
        whole.eval().requires_grad_(False)
        self.model, self._projection = whole.text_model, whole.text_projection
        self.scale = float(whole.logit_scale.exp())
        self.token_width, self.width = self._projection.in_features, self._projection.out_features

    def encode(self, texts: Sequence[str], context: torch.Tensor | None = None) -> torch.Tensor:
        """Return a unit vector for each text, shaped (texts, width).

        `context` holds embeddings to put before each text, shaped (tokens, token_width). Gradients flow back to it.
        """
        context = torch.zeros(0, self.token_width) if context is None else context
        room = self.model.config.max_position_embeddings - len(context)
        tokens = self._tokenizer(list(texts), padding=True, truncation=True, max_length=room, return_tensors="pt")
        start, words = tokens["input_ids"].tensor_split([1], dim=1)
        places = torch.cat([start.expand(-1, 1 + len(context)), words], dim=1)

        def with_context(layer: torch.nn.Module, inputs: object, found: torch.Tensor) -> torch.Tensor:
            return torch.cat([found[:, :1], context.expand(len(found), -1, -1), found[:, 1 + len(context) :]], dim=1)

        with self.model.embeddings.token_embedding.register_forward_hook(with_context):
            pooled = self.model(input_ids=places).pooler_output
        return torch.nn.functional.normalize(self._projection(pooled), dim=-1)


@lru_cache(maxsize=1)
def text_tower(folder: Path, digest: str) -> TextTower:
    """Load the text encoder in `folder` once. `digest` tells apart the encoders that one folder has held."""
    return TextTower(folder)
