"""Hands each round's line to experiment trackers: the user's callback, and TensorBoard. `fit` and `run` use it.

Trackers only listen. They get copies, and nothing that they return is used.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from fedgeom.config.run import RunSettings
from fedgeom.core.record import Record, leaves
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.utils.errors import InputError
from fedgeom.utils.extras import require_extra
from fedgeom.utils.files import require_writable

Callback = Callable[[Record], object]
_FLUSH_SECONDS = 10


def tell(callback: Callback, run: RunSettings, folder: RunFolder, line: Record) -> None:
    """Give the callback a copy of one line of the run's rounds.jsonl, with entries that say whose it is."""
    callback({"run": folder.path.resolve().name, "method": run.name, "seed": run.seed, **deepcopy(line)})


@contextmanager
def trackers(callback: Callback | None, tensorboard: str | os.PathLike[str] | None) -> Iterator[Callback | None]:
    """Yield one callback that serves both the user's and the TensorBoard logs in a folder, or None for neither."""
    if not (callback is None or callable(callback)):
        raise InputError(f"callback is {callback!r}: it should be a function that takes a round's line.")
    if tensorboard is None:
        yield callback
        return
    with closing(TensorBoardLogs(Path(tensorboard))) as logs:

        def both(line: Record) -> None:
            logs.add(line)
            if callback:
                callback(line)

        yield both


class TensorBoardLogs:
    """Writes every number of a line as a scalar at its round, in a subfolder for each run. Runs come in turn."""

    def __init__(self, folder: Path) -> None:
        require_extra("tensorboard")
        require_writable(folder)
        self._folder = folder.absolute()
        self._run: str | None = None
        self._writer: Any = None
        self._latest: Record = {}
        self._apart: set[str] = set()
        """The run's stages that count their rounds separately, as fedjoint's fit does after Stage I."""

    def add(self, line: Record) -> None:
        """Log one line, as `tell` passes it."""
        from tensorboardX import SummaryWriter

        if line["run"] != self._run:
            self.close()
            self._latest, self._apart = line, set()
            # With `purge_step`, TensorBoard drops what an interrupted or overwritten run logged from this round on.
            place = str(self._folder / line["run"])
            self._run, self._writer = (
                line["run"],
                SummaryWriter(place, purge_step=line["round"], flush_secs=_FLUSH_SECONDS),
            )
        if line["stage"] != self._latest["stage"] and line["round"] <= self._latest["round"]:
            self._apart.add(line["stage"])
        prefix = (line["stage"],) if line["stage"] in self._apart else ()  # Or one curve would turn back on itself.
        if not prefix:
            self._latest = {"stage": line["stage"], "round": line["round"]}
        for path, value in leaves(line):
            if isinstance(value, int | float) and path not in (("round",), ("seed",)):
                self._writer.add_scalar("/".join(prefix + path), value, line["round"])

    def close(self) -> None:
        """Write out what is pending for the current run."""
        if self._writer is not None:
            self._writer.close()
        self._run = self._writer = None
