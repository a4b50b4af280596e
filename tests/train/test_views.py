"""Each batched operation against Pillow's own, and each view against torchvision's."""

import numpy as np
import pytest
import torch
from PIL import Image
from pillow_views import OPERATIONS, strong_view
from torchvision.transforms.v2 import functional as vision

from fedgeom.train import views
from fedgeom.train.image_operations import JITTERS, STRONG_OPERATIONS
from fedgeom.train.settings import PixelSettings

NAMES = (
    *("identity", "autocontrast", "equalise", "posterise", "solarise", "rotate"),
    *("brightness", "colour", "contrast", "sharpness", "shear x", "shift x", "shear y", "shift y"),
)


def photos(count=48, height=32, width=32, seed=0):
    """Smooth shapes with grain, each in its own range of levels. The first two are flat."""
    rng = np.random.default_rng(seed)
    coarse = torch.tensor(rng.random((count, 3, 4, 4)))
    smooth = torch.nn.functional.interpolate(coarse, (height, width), mode="bicubic").permute(0, 2, 3, 1).numpy()
    spans, floors = rng.uniform(20, 300, (count, 1, 1, 3)), rng.uniform(-30, 90, (count, 1, 1, 3))
    pixels = (floors + spans * smooth + rng.normal(0, 6, smooth.shape)).clip(0, 255).astype(np.uint8)
    pixels[0], pixels[1] = 255, 77
    return torch.from_numpy(pixels).contiguous()


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("size", [(32, 32), (21, 40)])
@pytest.mark.parametrize("place", range(14), ids=NAMES)
def test_an_operation_matches_pillow(place, size):
    images = photos(48, *size)
    strengths = rng(place).random(len(images), np.float32)
    strengths[2:4] = 0, 0.9999
    ours = STRONG_OPERATIONS[place](views.planar(images), torch.from_numpy(strengths)).permute(0, 2, 3, 1).numpy()
    pairs = zip(images.numpy(), strengths.tolist(), strict=True)
    theirs = np.stack([OPERATIONS[place](Image.fromarray(image), strength) for image, strength in pairs])

    gaps = np.abs(ours.astype(int) - theirs)
    if NAMES[place] in ("rotate", "shear x", "shear y"):
        assert (gaps > 0).mean() < 0.002  # Pillow's fixed-point sums tip a few pixels to the other neighbour.
    else:
        assert gaps.max() <= (1 if NAMES[place] in ("autocontrast", "brightness", "colour", "contrast") else 0)
        assert (gaps > 0).mean() < 0.02
    assert place == 0 or (ours != images.numpy()).mean() > 0.1


@pytest.mark.parametrize(
    ("place", "theirs"),
    list(enumerate((vision.adjust_brightness, vision.adjust_contrast, vision.adjust_saturation, vision.adjust_hue), 1)),
)
def test_a_change_of_colour_matches_torchvision(place, theirs):
    planes, strengths = views.planar(photos()), torch.linspace(0, 1, 48)
    amounts = 0.4 * strengths - 0.2 if theirs is vision.adjust_hue else 0.2 + 1.6 * strengths
    expected = torch.stack([theirs(image, amount) for image, amount in zip(planes, amounts.tolist(), strict=True)])
    assert (JITTERS[place](planes, strengths).int() - expected).abs().max() <= 2


def test_the_jittered_view_changes_four_images_in_five_and_greys_one():
    image = photos()[7]
    made = views.jittered(image.expand(1000, -1, -1, -1), PixelSettings(flip=False), rng())
    assert (made == image).flatten(1).all(1).float().mean() == pytest.approx(0.2 * 0.8, abs=0.04)
    assert (made == made[..., :1]).flatten(1).all(1).float().mean() == pytest.approx(0.2, abs=0.04)


def test_each_image_gets_its_own_operation_and_strength():
    planes, choices, strengths = views.planar(photos()), rng().integers(14, size=48), rng(1).random(48, np.float32)
    together = views.apply_chosen(planes, STRONG_OPERATIONS, choices, strengths)
    for image, choice, strength, result in zip(planes, choices, strengths, together, strict=True):
        assert torch.equal(STRONG_OPERATIONS[choice](image[None], torch.tensor([strength]))[0], result)


@pytest.mark.parametrize("flip", [True, False])
def test_the_weak_view_is_a_flip_and_a_crop_of_the_mirrored_padding(flip):
    image = photos()[5]
    planes = image.permute(2, 0, 1)
    allowed = {
        vision.crop(vision.pad(source, 4, padding_mode="reflect"), top, left, 32, 32).numpy().tobytes()
        for source in ([planes, vision.horizontal_flip(planes)] if flip else [planes])
        for top in range(9)
        for left in range(9)
    }
    made = views.weak(image.expand(2000, -1, -1, -1), PixelSettings(flip=flip), rng())
    assert {view.permute(2, 0, 1).numpy().tobytes() for view in made} == allowed


def test_with_no_flip_and_no_shift_the_weak_view_is_the_image():
    assert torch.equal(views.weak(photos(), PixelSettings(flip=False, shift=0), rng()), photos())


@pytest.mark.parametrize("cutout", [True, False])
def test_the_grey_square_is_a_setting(cutout):
    made = views.strong(torch.zeros(400, 32, 32, 3, dtype=torch.uint8), PixelSettings(cutout=cutout, shift=0), rng())
    areas = (made == torch.tensor([125, 123, 114])).all(-1).sum((1, 2))
    assert areas.max() == (14 * 14 if cutout else 0)


def test_the_strong_view_is_distributed_as_pillows():
    image, generator = photos()[7], rng()
    ours = views.strong(image.expand(1500, -1, -1, -1), PixelSettings(), generator).numpy()
    theirs = np.stack([strong_view(Image.fromarray(image.numpy()), generator) for _ in range(1500)])
    assert len({view.tobytes() for view in ours}) > 1490
    assert np.abs(ours.mean(0) - theirs.mean(0)).mean() < 3
    assert np.abs(ours.std(0) - theirs.std(0)).mean() < 2


def test_one_images_strong_view_follows_its_generator():
    image = photos(8, 21, 40)[7].numpy()
    first, again, other = (views.strong_of_one(image, rng(seed)) for seed in (0, 0, 1))
    assert first.shape == image.shape
    assert first.tobytes() == again.tobytes() != other.tobytes()


def test_the_images_are_left_as_they_were():
    images = photos()
    views.strong(images, PixelSettings(), rng())
    assert torch.equal(images, photos())
