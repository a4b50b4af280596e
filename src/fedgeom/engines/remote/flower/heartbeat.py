"""Heartbeats, which tell the SuperLink that a client is alive while its main thread trains."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import httpx

_EVERY = 4


@contextmanager
def heartbeats(beat: Callable[[], object]) -> Iterator[None]:
    """Call `beat` every few seconds from another thread, for the length of the block."""
    stopped = threading.Event()

    def run() -> None:
        while not stopped.wait(_EVERY):
            with suppress(httpx.HTTPError, RuntimeError):  # The main thread meets the same fault, and deals with it.
                beat()

    threading.Thread(target=run, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
