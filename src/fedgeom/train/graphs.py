"""CUDA streams and graphs, for the tuned path.

A step on one small batch is hundreds of short kernels. A graph launches them with one call, and streams let the steps
of several sites fill the GPU together.
"""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch

from fedgeom.train.loop import StepResult

_HIGHEST_PRIORITY = -3


class CudaGraphs:
    """Records steps as graphs on the current stream. They share their memory, so only one may run at a time."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._synchronizes = False

    def warm_up(self, step: Callable[[], StepResult]) -> StepResult:
        """Make a real step, and note whether it waits for the device."""
        usual = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = step()
            finally:
                torch.cuda.set_sync_debug_mode(usual)
        self._synchronizes = any("called a synchronizing" in str(each.message) for each in caught)
        return result

    def record(self, step: Callable[[], StepResult]) -> Callable[[], StepResult]:
        """Record the step without making it, and return its replay, whose result lasts until the next one of any."""
        if self._synchronizes:  # A recording that fails halfway leaves CUDA's generator and allocator unusable.
            raise RuntimeError("the network reads a value back from the device")
        graph = torch.cuda.CUDAGraph()
        with _without_garbage_collection():  # `torch.cuda.graph` would stop every stream and empty the allocator.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = step()
            finally:
                graph.capture_end()

        def replay() -> StepResult:
            graph.replay()
            return result

        return replay


@contextmanager
def parallel_streams(device: str, count: int) -> Iterator[list[AbstractContextManager[object]]]:
    """Give a reusable context for each of `count` streams, in falling priority. Off CUDA they do nothing.

    The streams wait for all work that came before the block, and all work after it waits for them.
    """
    if not device.startswith("cuda"):
        yield [nullcontext()] * count
        return
    main, streams = torch.cuda.current_stream(device), [_stream(device, rank) for rank in range(count)]
    for stream in streams:
        stream.wait_stream(main)
    try:
        yield [torch.cuda.stream(stream) for stream in streams]
    finally:
        for stream in streams:
            main.wait_stream(stream)


@contextmanager
def kernel_choices(benchmark: bool, tensor_cores: bool) -> Iterator[None]:
    """Say whether cuDNN times its kernels, and whether single-precision products may be rounded to TF32."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    usual = cudnn.benchmark, matmul.allow_tf32
    cudnn.benchmark, matmul.allow_tf32 = benchmark, tensor_cores or matmul.allow_tf32
    try:
        yield
    finally:
        cudnn.benchmark, matmul.allow_tf32 = usual


@cache  # cuBLAS keeps a workspace for every stream that it has ever met.
def _stream(device: str, rank: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=min(0, _HIGHEST_PRIORITY + rank))


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Destroying an old graph would spoil the recording of a new one."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
