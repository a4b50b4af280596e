"""Prefetching on threads, with which the featurizers decode images while earlier ones are being used."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from fedgeom.utils import resources

T = TypeVar("T")

_MOST_THREADS = 8
AHEAD = 256
"""The most items that are in progress or waiting. It bounds the memory, however many items there are."""


def ahead(function: Callable[[Any], T], items: Iterable[Any]) -> Generator[T, None, None]:
    """Yield `function` of each item in order, computed on threads at most `AHEAD` items before the consumer."""
    pool = ThreadPoolExecutor(min(_MOST_THREADS, resources.cores()))
    started: deque[Future[T]] = deque()
    try:
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) >= AHEAD:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
