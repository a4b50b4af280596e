"""A PyTorch module as a `Network`. One copy of the module is reused, with whatever weights are passed in."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any

import torch
from torch.nn.modules.batchnorm import _NormBase

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors
from fedgeom.models.network import CLASSIFIER, Network, Placement, Role, Tap, linear_layer, rescale
from fedgeom.utils.errors import FedgeomError, InputError, quote_names

_PREFIX = "backbone."
_CPU_BLOCK_PIXELS = 128 * 32**2
_GPU_BLOCK_PIXELS = 2048 * 32**2


class ImageNetwork(Network):
    """A backbone and a linear classifier on images shaped (image, height, width, channel), with levels from 0 to 255.

    Args:
        make: Returns a new backbone, which maps normalised images to features.
        shape: The shape of one image.
        classes: The number of classes.
        placement: Where and in what precision it trains.
        local: Patterns for the tensors that each site keeps for itself.
        frozen: Patterns for the tensors that never change.
    """

    def __init__(
        self,
        make: Callable[[], torch.nn.Module],
        shape: tuple[int, ...],
        classes: int,
        placement: Placement,
        local: Sequence[str],
        frozen: Sequence[str],
    ) -> None:
        self._make, self.classes, self.placement = make, classes, placement
        self.module = self._fresh(Key(0))
        self.width = _width_of(self.module, shape)
        self.roles = _roles(self.module, local, frozen)
        self.learns_features = any(role.trained for name, role in self.roles.items() if name not in CLASSIFIER)
        self._shape = shape
        self.move_to(placement.device)
        self._training = False
        self._frozen_norms = [
            layer
            for name, layer in self.module.named_modules(prefix=_PREFIX[:-1])
            if f"{name}.running_mean" in self.roles and self.roles[f"{name}.running_mean"].policy == "frozen"
        ]

    def move_to(self, device: str) -> None:
        super().move_to(device)
        self.module.to(device)
        self.block_rows = max(1, (_CPU_BLOCK_PIXELS if device == "cpu" else _GPU_BLOCK_PIXELS) // self._shape[0] ** 2)

    def initial_weights(self, key: Key) -> Tensors:
        backbone = {name: tensor.detach() for name, tensor in _tensors(self._fresh(key.child("backbone"))).items()}
        return backbone | linear_layer("classifier", self.width, self.classes, key)

    def features(self, weights: Tensors, x: torch.Tensor, training: bool = True) -> torch.Tensor:
        self._set_mode(training)
        backbone = {name.removeprefix(_PREFIX): weight for name, weight in weights.items() if name.startswith(_PREFIX)}
        images = rescale(weights, x).permute(0, 3, 1, 2)  # This leaves them channels-last, the faster layout.
        forward = _compiled_forward() if self.placement.compiles(len(x)) else _forward
        return forward(self.module, backbone, images, self.placement.mixed_precision)

    def classify(self, weights: Tensors, features: torch.Tensor) -> torch.Tensor:
        """Classify where the features are. A scan leaves them on the CPU, even while the weights stay on a device."""
        return super().classify({name: weights[name].to(features.device) for name in CLASSIFIER}, features)

    @property
    def stage_widths(self) -> Sequence[int]:
        return list(self._stages.values())

    @cached_property
    def _stages(self) -> dict[torch.nn.Module, int]:
        """For each size of feature map, the last layer that gives one, and its number of channels."""
        calls: list[tuple[torch.nn.Module, Any]] = []
        self._set_mode(False)
        with ExitStack() as hooks, torch.no_grad():
            for layer in self.module.modules():
                hooks.enter_context(layer.register_forward_hook(lambda part, _, output: calls.append((part, output))))
            self.module(torch.zeros(2, *self._shape, device=self.placement.device).permute(0, 3, 1, 2))
        counts = Counter(layer for layer, _ in calls)
        maps = [(layer, out.shape) for layer, out in calls if counts[layer] == 1 and torch.is_tensor(out)]
        last = {shape[2]: (layer, shape[1]) for layer, shape in maps if len(shape) == 4 and shape[2] == shape[3] > 1}
        return dict(last.values())

    def tapped_features(self, weights: Tensors, x: torch.Tensor, tap: Tap) -> torch.Tensor:
        places = {layer: place for place, layer in enumerate(self._stages)}
        with ExitStack() as hooks, self._placed(compiled_batch=None):  # Compiled code would not see the hooks.
            for layer in places:
                hooks.enter_context(layer.register_forward_hook(lambda part, _, output: tap(places[part], output)))
            return self.features(weights, x)

    def scan(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        """Scan in single precision even if training is in bfloat16, so that a model is scored as it will be shipped."""
        for training in (True, False):  # Some timm models keep values made from the last weights until then.
            self._set_mode(training)
        with self._placed(mixed_precision=False, compiled_batch=None):
            return super().scan(weights, x)

    def standalone(self, weights: Tensors) -> torch.nn.Module:
        """Return a backbone on the CPU that holds these weights itself, for export."""
        module = self._fresh(Key(0)).requires_grad_(False)
        for name, tensor in _tensors(module).items():
            tensor.copy_(weights[name])
        return module

    def rescaled(self, weights: Tensors, x: torch.Tensor) -> torch.Tensor:
        """Return the images unchanged, since `features` normalises them on the device."""
        return x

    @contextmanager
    def _placed(self, **changes: Any) -> Iterator[None]:
        usual, self.placement = self.placement, self.placement._replace(**changes)
        try:
            yield
        finally:
            self.placement = usual

    def _set_mode(self, training: bool) -> None:
        if training != self._training:
            self._training = training
            self.module.train(training)
            for layer in self._frozen_norms:
                layer.eval()

    def _fresh(self, key: Key) -> torch.nn.Module:
        try:
            with key.as_global_generator():
                module = self._make()
        except FedgeomError:
            raise
        except Exception as error:  # The code or the files are the user's, and may raise anything.
            raise InputError(f"The model cannot be built: {_brief(error)}") from error
        for layer in module.modules():
            if isinstance(layer, _NormBase) and layer.num_batches_tracked is not None:
                # Only a layer with no momentum reads its count, which is then averaged like its statistics.
                layer.num_batches_tracked = layer.num_batches_tracked.float() if layer.momentum is None else None
        return module.eval()


def _forward(module: torch.nn.Module, weights: Tensors, images: torch.Tensor, mixed_precision: bool) -> torch.Tensor:
    with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False) if mixed_precision else nullcontext():
        return torch.func.functional_call(module, weights, (images,)).flatten(1).float()


@cache
def _compiled_forward() -> Callable[..., torch.Tensor]:
    return torch.compile(_forward, dynamic=False)


def _tensors(module: torch.nn.Module) -> Tensors:
    """Return the module's parameters and stored buffers. Tables that it computes for itself stay with it."""
    stored = module.state_dict().keys()
    every = (*module.named_parameters(), *module.named_buffers())
    return {_PREFIX + name: tensor for name, tensor in every if name in stored}


def _width_of(module: torch.nn.Module, shape: tuple[int, ...]) -> int:
    try:
        with torch.no_grad():
            output = module(torch.zeros(2, *shape).permute(0, 3, 1, 2))
    except Exception as error:
        raise InputError(
            f"The model cannot take RGB images of {shape[1]} by {shape[0]} pixels: {_brief(error)} "
            "Set model.image_size to a size that it takes."
        ) from error
    if not (torch.is_tensor(output) and output.ndim >= 2 and len(output) == 2):
        raise InputError("The model should return one tensor of features, shaped (images, width).")
    return output[0].numel()


def _roles(module: torch.nn.Module, local: Sequence[str], frozen: Sequence[str]) -> dict[str, Role]:
    tensors = _tensors(module)
    names = [*tensors, *CLASSIFIER]
    norms = {name for name, layer in module.named_modules(prefix=_PREFIX[:-1]) if isinstance(layer, _NormBase)}

    def matching(patterns: Iterable[str], key: str) -> set[str]:
        found: set[str] = set()
        for pattern in patterns:
            if pattern == "batchnorm":
                matches = {name for name in names if name.rpartition(".")[0] in norms}
            else:
                matches = {name for name in names if fnmatchcase(name, pattern)}
            if not matches:
                raise InputError(f"'{pattern}' in model.{key} matches no tensor. They are {quote_names(names, 8)}.")
            found |= matches
        return found

    kept, fixed = matching(local, "local"), matching(frozen, "frozen")
    if both := sorted(kept & fixed):
        raise InputError(f"{quote_names(both)} cannot be both local and frozen.")
    parameters = {*CLASSIFIER, *(name for name, leaf in tensors.items() if isinstance(leaf, torch.nn.Parameter))}
    fixed |= {name for name, leaf in tensors.items() if not leaf.is_floating_point()}
    fixed |= {name for name, leaf in tensors.items() if name in parameters and not leaf.requires_grad}
    if parameters <= fixed:
        raise InputError("model.frozen leaves nothing to train.")
    roles = {name: Role("local" if name in kept else "averaged", name in parameters) for name in names}
    return roles | dict.fromkeys([*sorted(fixed), "input.shift", "input.scale"], Role("frozen", trained=False))


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}."
