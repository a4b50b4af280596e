"""The tuned path: a few sets of tensors stay on the device for every site and round, and are updated in place.

A step therefore touches the same memory each time, so on CUDA it is recorded once and replayed as a graph.
`from_pixels` uses it if `pixels.tuned` is on.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import torch

from fedgeom.core.record import Record, Tensors, leaves, map_leaves
from fedgeom.train.graphs import CudaGraphs, kernel_choices
from fedgeom.train.hardware import Hardware
from fedgeom.train.learner import Learner, Local
from fedgeom.train.loop import StepResult, batch_gradients
from fedgeom.train.settings import TrainSettings

_WARM_UP_STEPS = 2
"""Before a recording, cuDNN must choose its kernels and the optimizer must make its state."""

# Warm-up steps run outside the graph, by design.
warnings.filterwarnings("ignore", message=".*capturable=True.*without (CUDA )?graph capture")


def tuned_stepper(
    learner: Learner, settings: TrainSettings, start: Local, hardware: Hardware, rank: int
) -> "TunedStepper":
    """Return a stepper that holds `start`, reusing an earlier visit's. Sites side by side must differ in `rank`."""
    held = {"weights": start.weights, "carry": start.carry}
    steppers = _resident(learner, settings.model_dump_json(exclude={"learning_rate"}), hardware, _structure(held))
    if rank not in steppers:
        steppers[rank] = TunedStepper(learner, settings, hardware, held)
    steppers[rank].load(held, settings.learning_rate)
    return steppers[rank]


@lru_cache(maxsize=1)  # Only the latest are kept, so memory does not grow with sites, stages or runs.
def _resident(learner: Learner, settings: str, hardware: Hardware, structure: object) -> "dict[int, TunedStepper]":
    return {}


@dataclass
class _Recording:
    """The step for batches of one shape, which it reads from `batch`."""

    batch: Tensors
    warm_ups: int = 0
    replay: Callable[[], StepResult] | None = None


class TunedStepper:
    """A stepper that updates its tensors in place, with channels-last weights and a fused optimizer.

    `held` gives the shapes of the `weights` and the `carry`. On CUDA, every step must be made on the same side stream.
    """

    def __init__(self, learner: Learner, settings: TrainSettings, hardware: Hardware, held: Record) -> None:
        self._learner, self._settings, self._hardware = learner, settings, hardware
        self.weights: Tensors = map_leaves(self._place_for, held["weights"])
        self.carry: Record = map_leaves(self._place_for, held["carry"])
        # A graph would freeze a plain number, but it reads a tensor anew at each replay.
        self._rate = torch.tensor(settings.learning_rate, device=hardware.device)
        self._optimizer = self._new_optimizer()
        self._recorder = recorder_for(hardware) if learner.fixed_shapes else None
        self._recordings: dict[object, _Recording] = {}

    def load(self, held: Record, learning_rate: float) -> None:
        """Begin a visit: copy in its `weights` and `carry`, and reset the optimizer."""
        map_leaves(torch.Tensor.copy_, {"weights": self.weights, "carry": self.carry}, held)
        self._rate.fill_(learning_rate)
        for state in self._optimizer.state.values():
            for tensor in filter(torch.is_tensor, state.values()):
                tensor.zero_()

    def step(self, batch: Tensors) -> StepResult:
        """Train on one batch. Each shape has a recording, since a site's last batch is as short at every visit."""
        if self._recorder is None:
            return self._step(batch)
        if (shape := _structure(batch)) not in self._recordings:
            self._recordings[shape] = _Recording(map_leaves(torch.empty_like, batch))
        recording = self._recordings[shape]
        map_leaves(torch.Tensor.copy_, recording.batch, batch)
        if recording.replay is None:
            step = partial(self._step, recording.batch)
            # Timing cuDNN's kernels for every short batch would cost more than it saves.
            with kernel_choices(len(batch["mask"]) == self._settings.batch_size, self._hardware.mixed_precision):
                if recording.warm_ups < _WARM_UP_STEPS:
                    recording.warm_ups += 1
                    return self._recorder.warm_up(step)
                recording.replay = _recorded(self._recorder, step)
        return recording.replay()

    def _step(self, batch: Tensors) -> StepResult:
        learner, weights = self._learner, self.weights
        gradients, carry, result = batch_gradients(learner, weights, self.carry, batch)
        for name, gradient in gradients.items():
            weight = weights[name]  # The fused kernel pairs numbers by their place in memory.
            weight.grad = gradient if _laid_out_alike(gradient, weight) else torch.empty_like(weight).copy_(gradient)
        self._optimizer.step()
        self._optimizer.zero_grad()
        map_leaves(_assign, self.carry, carry)
        if learner.overrides("project"):
            map_leaves(_assign, weights, learner.project(weights))
        return result

    def _place_for(self, tensor: torch.Tensor) -> torch.Tensor:
        layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
        return torch.empty_like(tensor, device=self._hardware.device, memory_format=layout)

    def _new_optimizer(self) -> torch.optim.Optimizer:
        settings, trained = self._settings, self._learner.trained(self.weights)
        decays = {name: 0 if name in self._learner.undecayed else settings.weight_decay for name in trained}
        groups = [
            {"params": [trained[name] for name in trained if decays[name] == decay], "weight_decay": decay}
            for decay in sorted(set(decays.values()))
        ]
        if settings.optimizer == "sgd":
            return torch.optim.SGD(groups, self._rate, settings.momentum, fused=True)
        first, second = settings.betas
        return torch.optim.Adam(
            groups, self._rate, (first, second), settings.epsilon, fused=True, capturable=self._hardware.is_cuda
        )


def recorder_for(hardware: Hardware) -> CudaGraphs | None:
    """Return a recorder of steps for this device, or None if it has no graphs."""
    return CudaGraphs() if hardware.is_cuda else None


def _recorded(recorder: CudaGraphs, step: Callable[[], StepResult]) -> Callable[[], StepResult]:
    try:
        return recorder.record(step)
    except RuntimeError as error:
        warnings.warn(f"This step cannot be recorded as a CUDA graph, so it runs slower: {error}", stacklevel=1)
        return step


def _structure(record: Record) -> object:
    return tuple((path, tensor.shape, tensor.dtype) for path, tensor in leaves(record))


def _laid_out_alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.stride() == second.stride()


def _assign(place: torch.Tensor, value: torch.Tensor) -> None:
    if not place.is_set_to(value):
        place.copy_(value)
