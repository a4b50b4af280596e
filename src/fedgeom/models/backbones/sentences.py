"""A sentence encoder's network. The library sentence-transformers applies its own pooling, prompt and length limit."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from fedgeom.models.backbones.base import explained
from fedgeom.models.backbones.from_transformers import quiet_transformers
from fedgeom.models.backbones.precision import tune_for
from fedgeom.models.encoder_files import MODULES
from fedgeom.models.preprocessing import Tokenization

_LONGEST = 2**20
"""Some tokenizers state no limit, and report a huge one."""


class SentenceBackbone:
    """The frozen network in a folder that sentence-transformers or transformers saved, as a function of texts."""

    def __init__(self, folder: Path, device: str = "cpu", precision: str | None = None) -> None:
        # Building a network draws from the global generator, which belongs to the user's program.
        with explained(folder, "cannot be loaded"), torch.random.fork_rng(devices=[]), _quiet():
            from sentence_transformers import SentenceTransformer

            for pickle in folder.glob("*/pytorch_model.bin"):
                if not pickle.with_name("model.safetensors").exists():
                    raise ValueError(f"{pickle} is a pickle, which is unsafe to load. Save the model again")
            self._model = SentenceTransformer(
                str(folder),
                device=device,
                local_files_only=True,
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True, "dtype": torch.float32},
            )
            if len(self._model.tokenizer) <= len(self._model.tokenizer.all_special_tokens):
                raise ValueError("its tokenizer has no vocabulary")
            self.tokenization = Tokenization(
                max_tokens=int(min(self._model.max_seq_length, _LONGEST)), states_pooling=(folder / MODULES).is_file()
            )
            tune_for(self._model, device, precision)
            self.embed(["probe"], 1)

    def embed(self, texts: Sequence[str], batch_size: int) -> np.ndarray:
        """Return the embeddings, shaped (texts, width). A text is cut at `tokenization.max_tokens`."""
        return self._model.encode(list(texts), batch_size=batch_size, show_progress_bar=False)

    def token_counts(self, texts: Sequence[str]) -> list[int]:
        """Return each text's length before any cut, with the prompt and the special tokens that the limit includes."""
        prompt = self._model.prompts.get(self._model.default_prompt_name) or ""
        tokens = self._model.tokenizer([prompt + text for text in texts], truncation=False, verbose=False)
        return list(map(len, tokens["input_ids"]))


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("sentence_transformers")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with quiet_transformers():
            yield
    finally:
        logger.setLevel(level)
