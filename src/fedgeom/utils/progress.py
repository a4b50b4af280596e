"""Progress on standard error: bars in a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fedgeom.utils.text import printable

_LOG_EVERY = 15


class Progress:
    """Writes messages, warnings and progress bars to standard error, or nothing unless `shown`."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._bars: Any = None
        self._warned: set[str] = set()

    def say(self, text: str) -> None:
        """Write a message."""
        if self._shown:
            print(text, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        """Write a warning, unless the same one has been written before."""
        if text not in self._warned:
            self._warned.add(text)
            self.say(f"Warning: {printable(text)}")

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Show a bar, and yield a function to call with the number done so far. Bars may nest."""
        if self._bars is None and not (self._shown and sys.stderr.isatty()):
            yield self._logger(title, total)
            return
        with ExitStack() as outermost:
            if self._bars is None:
                self._bars = outermost.enter_context(_rich_bars())
                outermost.callback(setattr, self, "_bars", None)
            task = self._bars.add_task(title, total=total)
            outermost.callback(self._bars.remove_task, task)
            yield lambda done: self._bars.update(task, completed=done)

    def _logger(self, title: str, total: int) -> Callable[[int], None]:
        last = time.monotonic()

        def log(done: int) -> None:
            nonlocal last
            if time.monotonic() - last >= _LOG_EVERY:
                last = time.monotonic()
                self.say(f"{title}: {done:,} of {total:,}")

        return log


def _rich_bars() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
