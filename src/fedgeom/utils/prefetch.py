"""Decoding images on other threads, a bounded way ahead of their use."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from fedgeom.utils import resources

T = TypeVar("T")

_MOST_THREADS = 8
AHEAD = 256
"""Images being decoded or waiting, which bounds the memory however many there are."""


def ahead(function: Callable[[Any], T], items: Iterable[Any]) -> Generator[T, None, None]:
    """`map` on threads, in order, and never more than `AHEAD` items before its consumer."""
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
