"""Who may work in a study's folder: one process alone, or the shards of a job array side by side."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fedgeom.config.run import RunSettings
from fedgeom.simulation.configurations import places_by_configuration
from fedgeom.utils.errors import FedgeomError, InputError
from fedgeom.utils.locks import is_locked, locked


class Shard(NamedTuple):
    """One of several parts into which a study's runs are divided, as `--shard I/N` names it."""

    place: int
    """Its number, counted from 0."""
    of: int
    """The number of shards."""

    @classmethod
    def named(cls, text: str) -> Shard:
        """Parse `I/N`. Schedulers count from 0 or from 1, and both work because N/N is taken as 0/N."""
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text), re.ASCII)
        if not (found and 0 < int(found[2]) >= int(found[1])):
            raise InputError(f"--shard is '{text}', and should be I/N with I at most N, such as 3/8.")
        return cls(int(found[1]) % int(found[2]), int(found[2]))

    def places(self, runs: Sequence[RunSettings]) -> list[int]:
        """Return the positions of this shard's runs. Methods are spread, so that no shard gets all the slow runs.

        Runs of one configuration are made once, so they go to one shard and count as one.
        """
        by_method = sorted(places_by_configuration(runs), key=lambda places: runs[places[0]].name)
        return sorted(place for places in by_method[self.place :: self.of] for place in places)


class StudyLock:
    """A context in which this process may work on its runs. Files of the whole study need `exclusive` as well."""

    def __init__(self, out: Path, shard: Shard | None) -> None:
        self._out, self._shard, self._shards = out, shard, out / ".shards"
        self._shard_lock = None if shard is None else self._shards / f"{shard.place}-of-{shard.of}"
        self._held = ExitStack()

    def __enter__(self) -> StudyLock:
        with ExitStack() as held:
            with self.exclusive():
                held.enter_context(locked(self._shard_lock or self._out))
                if self._shard and is_locked(self._out):
                    raise self._busy("Another fedgeom process")
                if any(not self._shard or not name.endswith(f"-of-{self._shard.of}") for name in self.other_shards()):
                    raise self._busy("A shard of another division" if self._shard else "A shard")
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: Any) -> None:
        self._held.close()

    def other_shards(self) -> list[str]:
        """Return the names of the other shards that are at work."""
        return [path.name for path in self._shards.glob("*-of-*") if path != self._shard_lock and is_locked(path)]

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Wait until no other shard is reading or writing the files of the whole study, and keep them out."""
        if self._shard is None:
            yield
            return
        with locked(self._shards, wait=True):
            yield

    def _busy(self, who: str) -> FedgeomError:
        return FedgeomError(f"{who} is using {self._out}. Wait for it to end.")
