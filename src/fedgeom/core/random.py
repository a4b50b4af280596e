"""Randomness that follows from a name, so that no draw depends on which others were made."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager

from fedgeom.utils.lazy import np, torch


class Key:
    """Names one stream: a seed, then for example a stage, a round, a site and a purpose."""

    def __init__(self, *path: int | str) -> None:
        self._path = path

    def child(self, *path: int | str) -> Key:
        return Key(*self._path, *path)

    def rng(self) -> np.random.Generator:
        digest = hashlib.blake2b(json.dumps(self._path).encode(), digest_size=16).digest()
        return np.random.default_rng(int.from_bytes(digest, "little"))

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.tensor(self.rng().standard_normal(shape, dtype=np.float32))

    def uniform(self, bound: float, *shape: int) -> torch.Tensor:
        return torch.tensor(self.rng().uniform(-bound, bound, shape), dtype=torch.float32)

    @contextmanager
    def as_global_generator(self, device: str = "cpu") -> Iterator[None]:
        """For code that is not ours, such as dropout or a module's start. The user's own state is put back."""
        seed, place = int(self.rng().integers(2**63)), torch.device(device)
        generators = [torch.default_generator]
        if place.type == "cuda":
            generators.append(torch.cuda.default_generators[torch.empty(0, device=place).device.index])
        elif place.type == "mps":
            generators.append(torch.mps._get_default_mps_generator())
        states = [generator.get_state() for generator in generators]
        try:
            for generator in generators:
                generator.manual_seed(seed)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
