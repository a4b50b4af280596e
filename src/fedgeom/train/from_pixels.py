"""Local training from pixels: to the device, through the loop, and back. `Rounds` calls it at each visit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from fedgeom.core.random import Key
from fedgeom.core.record import Tensors, map_leaves
from fedgeom.train.batches import image_steps
from fedgeom.train.learner import Learner, Local
from fedgeom.train.loop import PlainStepper, Stepper, train
from fedgeom.train.settings import PixelSettings, TrainSettings
from fedgeom.train.views import View
from fedgeom.utils.devices import choose_device
from fedgeom.utils.lazy import torch


@dataclass(frozen=True)
class Hardware:
    """The device, path and precision that `[pixels]` comes to on this machine."""

    device: str
    tuned: bool
    mixed_precision: bool

    @classmethod
    def chosen(cls, settings: PixelSettings) -> Hardware:
        """Fill in what the settings leave open. CUDA gets the tuned path, and bfloat16 if the card has it."""
        device = choose_device(settings.device, "pixels.device")
        on_cuda = device.startswith("cuda")
        tuned = on_cuda if settings.tuned is None else settings.tuned
        if settings.mixed_precision is None:
            return cls(device, tuned, tuned and on_cuda and torch.cuda.get_device_capability(device)[0] >= 8)
        return cls(device, tuned, settings.mixed_precision)


def train_on_images(
    learner: Learner,
    settings: TrainSettings,
    site: Local,
    batches: Tensors,
    views: Mapping[str, View],
    pixels: PixelSettings,
    hardware: Hardware,
    key: Key,
) -> Local:
    """Train one site on random views of its images. All but the images is on the CPU before and after."""

    def placed(tensors: Tensors) -> Tensors:
        return map_leaves(lambda tensor: tensor.to(hardware.device), tensors)

    def fetched(tensors: Tensors) -> Tensors:
        return map_leaves(lambda leaf: leaf.to("cpu", memory_format=torch.contiguous_format, copy=True), tensors)

    stepper: Stepper
    if hardware.tuned:
        from fedgeom.train.tuned import tuned_stepper

        stepper = tuned_stepper(learner, settings, site.weights, site.carry, hardware.device)
    else:
        stepper = PlainStepper(learner, settings, placed(site.weights), placed(site.carry))
    rows = placed(site.rows)
    with key.child("dropout").as_global_generator(hardware.device):
        trained = train(learner, stepper, rows, image_steps(batches, rows["x"], views, pixels, key.child("views")))
    rewritten = {name: trained.rows[name] for name in learner.rewritten}
    return Local(fetched(trained.weights), site.rows | fetched(rewritten), fetched(trained.carry))
