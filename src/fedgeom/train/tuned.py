"""The tuned path: one set of tensors stays on the device for every site and round, and is updated in place.

A step therefore touches the same memory each time, and on CUDA is recorded once and replayed as a graph.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial

import torch

from fedgeom.core.record import Record, Tensors, leaves, map_leaves
from fedgeom.train.learner import Learner
from fedgeom.train.loop import batch_gradients
from fedgeom.train.settings import TrainSettings

_WARM_UP_STEPS = 3
"""Before a recording, cuDNN must choose its kernels and the optimizer must make its state."""

# Short batches run outside the graph, by design.
warnings.filterwarnings("ignore", message=".*capturable=True.*without (CUDA )?graph capture")


def tuned_stepper(
    learner: Learner, settings: TrainSettings, weights: Tensors, carry: Record, device: str
) -> "TunedStepper":
    """Return a stepper that holds these weights and this carry. It is the last visit's if the shapes are the same."""
    held = {"weights": weights, "carry": carry}
    stepper = _resident(learner, settings.model_dump_json(), device, _structure(held))
    stepper.load(held)
    return stepper


@lru_cache(maxsize=1)  # Only the latest is kept, so memory does not grow with sites, stages or runs.
def _resident(learner: Learner, settings: str, device: str, structure: object) -> "TunedStepper":
    return TunedStepper(learner, TrainSettings.model_validate_json(settings), device)


class TunedStepper:
    """A stepper that updates its tensors in place, with channels-last weights and a fused optimizer."""

    def __init__(self, learner: Learner, settings: TrainSettings, device: str) -> None:
        self._learner, self._settings, self._device = learner, settings, device
        self.weights: Tensors = {}
        self.carry: Record = {}
        self._recorder = recorder_for(device) if learner.fixed_shapes else None
        self._full_steps = 0
        self._replay: Callable[[], Tensors] | None = None
        self._batch: Tensors = {}

    def load(self, held: Record) -> None:
        """Begin a visit: copy in its `weights` and `carry`, and reset the optimizer."""
        if not self.weights:
            self.weights, self.carry = (map_leaves(self._place_for, held[name]) for name in ("weights", "carry"))
            self._optimizer = self._new_optimizer()
        map_leaves(torch.Tensor.copy_, {"weights": self.weights, "carry": self.carry}, held)
        for state in self._optimizer.state.values():
            for tensor in filter(torch.is_tensor, state.values()):
                tensor.zero_()

    def step(self, batch: Tensors) -> Tensors:
        """A short batch comes once an epoch, and is not worth a recording of its own."""
        if self._recorder is None or len(batch["mask"]) != self._settings.batch_size:
            return self._step(batch)
        if _structure(batch) != _structure(self._batch):
            self._batch, self._full_steps, self._replay = map_leaves(torch.empty_like, batch), 0, None
        map_leaves(torch.Tensor.copy_, self._batch, batch)
        step = partial(self._step, self._batch)
        self._full_steps += 1
        if self._full_steps <= _WARM_UP_STEPS:
            return self._recorder.warm_up(step)
        if self._replay is None:
            try:
                self._replay = self._recorder.record(step)
            except RuntimeError as error:
                warnings.warn(f"This step cannot be recorded as a CUDA graph, so it runs slower: {error}", stacklevel=1)
                self._replay = step
        return self._replay()

    def _step(self, batch: Tensors) -> Tensors:
        learner, weights = self._learner, self.weights
        gradients, carry, rewritten = batch_gradients(learner, weights, self.carry, batch)
        for name, gradient in gradients.items():
            weight = weights[name]  # The fused kernel pairs numbers by their place in memory.
            weight.grad = gradient if _laid_out_alike(gradient, weight) else torch.empty_like(weight).copy_(gradient)
        self._optimizer.step()
        self._optimizer.zero_grad()
        map_leaves(_assign, self.carry, carry)
        if learner.overrides("project"):
            map_leaves(_assign, weights, learner.project(weights))
        return rewritten

    def _place_for(self, tensor: torch.Tensor) -> torch.Tensor:
        layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
        return torch.empty_like(tensor, device=self._device, memory_format=layout)

    def _new_optimizer(self) -> torch.optim.Optimizer:
        settings, trained = self._settings, self._learner.trained(self.weights)
        decays = {name: 0 if name in self._learner.undecayed else settings.weight_decay for name in trained}
        groups = [
            {"params": [trained[name] for name in trained if decays[name] == decay], "weight_decay": decay}
            for decay in sorted(set(decays.values()))
        ]
        if settings.optimizer == "sgd":
            return torch.optim.SGD(groups, settings.learning_rate, settings.momentum, fused=True)
        (first, second), on_cuda = settings.betas, self._device.startswith("cuda")
        return torch.optim.Adam(
            groups, settings.learning_rate, (first, second), settings.epsilon, fused=True, capturable=on_cuda
        )


class CudaGraphs:
    """Records steps as CUDA graphs, which saves launching their kernels one by one."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._waits = False

    def warm_up(self, step: Callable[[], Tensors]) -> Tensors:
        """Make a real step on the stream that will be recorded, and note whether it waits for the device."""
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        usual = torch.cuda.get_sync_debug_mode()
        with torch.cuda.stream(self._stream), _fastest_kernels(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = step()
            finally:
                torch.cuda.set_sync_debug_mode(usual)
        self._waits = any("called a synchronizing" in str(each.message) for each in caught)
        torch.cuda.synchronize(self._device)  # The other stream is about to use what this one allocated.
        return result

    def record(self, step: Callable[[], Tensors]) -> Callable[[], Tensors]:
        """Record the step without making it, and return its replay, which always returns the same tensors."""
        if self._waits:  # A recording that fails halfway leaves CUDA's generator and allocator unusable.
            raise RuntimeError("the network reads a value back from the device")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream), torch.cuda.graph(graph, stream=self._stream), _fastest_kernels():
            result = step()

        def replay() -> Tensors:
            graph.replay()
            return result

        return replay


def recorder_for(device: str) -> CudaGraphs | None:
    """Return a recorder of steps for this device, or None if it has no graphs."""
    return CudaGraphs(device) if device.startswith("cuda") else None


@contextmanager
def _fastest_kernels() -> Iterator[None]:
    """Only for the recorded shape: timing kernels for every short batch would cost more than it saves."""
    usual, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = usual


def _structure(record: Record) -> object:
    return tuple((path, tensor.shape, tensor.dtype) for path, tensor in leaves(record))


def _laid_out_alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.stride() == second.stride()


def _assign(place: torch.Tensor, value: torch.Tensor) -> None:
    if not place.is_set_to(value):
        place.copy_(value)
