"""Randomness that follows from a name, so that no draw depends on which others were made.

Every random choice of a run comes from a `Key`. All keys follow from the run's seed, which the coordinator knows, so
no secret may be drawn from one.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager

from fedgeom.utils.lazy import np, torch


class Key:
    """Names one random stream by a path: a seed, then for example a stage, a round, a site and a purpose.

    Equal paths give equal numbers, so a key that is asked twice repeats itself. Use `child` for each separate draw.
    """

    def __init__(self, *path: int | str) -> None:
        self._path = path

    def child(self, *path: int | str) -> Key:
        """Return the key of an independent stream, whose path is this key's followed by `path`."""
        return Key(*self._path, *path)

    def rng(self) -> np.random.Generator:
        """Return a new NumPy generator at the start of this key's stream."""
        digest = hashlib.blake2b(json.dumps(self._path).encode(), digest_size=16).digest()
        return np.random.default_rng(int.from_bytes(digest, "little"))

    def normal(self, *shape: int) -> torch.Tensor:
        """Return a float32 tensor of this shape, drawn from the standard normal distribution."""
        return torch.tensor(self.rng().standard_normal(shape, dtype=np.float32))

    def uniform(self, bound: float, *shape: int) -> torch.Tensor:
        """Return a float32 tensor of this shape, drawn uniformly between `-bound` and `bound`."""
        return torch.tensor(self.rng().uniform(-bound, bound, shape), dtype=torch.float32)

    @contextmanager
    def as_global_generator(self, device: str = "cpu") -> Iterator[None]:
        """Seed PyTorch's global generators for the CPU and `device` within a block, and restore them afterwards.

        This is for code that takes no generator, such as dropout or the initialisation of a module.
        """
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
