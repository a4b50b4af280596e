"""The runner's `ResultCache`: results of stages that ignore the labels, kept for later runs that would repeat them."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from fedgeom.core.record import Record, decode, encode
from fedgeom.core.samples import Samples
from fedgeom.core.stage import Stage
from fedgeom.methods.base import Task
from fedgeom.models.architectures import ImageArchitecture
from fedgeom.pipeline.cache import trim
from fedgeom.utils.files import cache_folder, write_bytes
from fedgeom.utils.progress import Progress

FORMAT = 3
"""Raise it whenever a reusable stage, a network or a view changes what it computes."""

_CHECKSUM_BYTES = 32


class StageCache:
    """Keeps results in the cache folder, by a hash of all that shaped them. If that fails, only time is lost."""

    def __init__(self, task: Task, samples: Mapping[str, Samples], seed: int, progress: Progress) -> None:
        self._task, self._samples, self._seed, self._progress = task, samples, seed, progress

    def find(self, stage: Stage) -> Record | None:
        with suppress(OSError):
            if path := self._path(stage):
                content = path.read_bytes()
                if hashlib.sha256(content[_CHECKSUM_BYTES:]).digest() == content[:_CHECKSUM_BYTES]:
                    self._progress.say(f"Taking stage '{stage.name}' from an earlier run with the same images.")
                    with suppress(OSError):
                        path.touch()  # The cache evicts by this time.
                    return decode(content[_CHECKSUM_BYTES:])
        return None

    def keep(self, stage: Stage, result: Record) -> None:
        if path := self._path(stage):
            content = encode(result)
            try:
                path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                write_bytes(path, hashlib.sha256(content).digest() + content)
                trim()
            except OSError as error:
                self._progress.warn(
                    f"Stage '{stage.name}' cannot be kept in {path.parent} ({error.strerror}), so other runs will "
                    "repeat it. Set FEDGEOM_CACHE to another folder."
                )

    def _path(self, stage: Stage) -> Path | None:
        if (settings := stage.reusable_as()) is None:
            return None
        name = hashlib.sha256(json.dumps([stage.name, settings, self._context]).encode()).hexdigest()[:32]
        return cache_folder() / f"stages-{FORMAT}" / name

    @cached_property
    def _context(self) -> Record:
        task = self._task
        return {
            "seed": self._seed,
            "shape": task.shape,
            "inputs": {site: hashlib.sha256(rows.x.numpy().data).hexdigest() for site, rows in self._samples.items()},
            "network": task.model.fingerprint() if isinstance(task.model, ImageArchitecture) else "",
            "hardware": asdict(task.hardware) | {"device": task.hardware.device.partition(":")[0]},
        }
