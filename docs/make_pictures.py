"""Take the README's two screenshots: python docs/make_pictures.py [FOLDER]

The images in them are drawn here, so they are nobody's data. It needs Chromium. FOLDER keeps the run.
"""

import math
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from playwright.sync_api import sync_playwright

import fedgeom

PARTS = ("gear", "nut", "screw", "washer")
SITES = {"north": ((4, 3, 2, 1), 0.1), "south": ((1, 2, 3, 4), 0.25), "west": ((3, 1, 3, 3), 0.05)}
"""Each site's mix of the parts, and its share of wrong labels."""
SIDE = 448


def outline(part: str) -> list[tuple[float, float]]:
    if part == "screw":
        thread = [(-0.6 + 0.1 * step, 0.14 + 0.07 * (step % 2)) for step in range(15)]
        half = [(-1, 0.3), (-0.9, 0.42), (-0.7, 0.42), (-0.7, 0.14), *thread, (1, 0)]
        return half + [(x, -y) for x, y in reversed(half)]
    radii = {"gear": [1, 1, 0.78, 0.78] * 11, "nut": [0.9] * 6, "washer": [0.85] * 60}[part]
    turns = np.linspace(0, 2 * math.pi, len(radii), endpoint=False)
    return [(radius * math.cos(turn), radius * math.sin(turn)) for radius, turn in zip(radii, turns, strict=True)]


def photograph(part: str, rng: np.random.Generator) -> Image.Image:
    bench = tuple(rng.integers(25, 75) + rng.integers(0, 45, 3))
    metal = tuple(
        np.array([(190, 195, 200), (200, 170, 100), (190, 135, 105)][rng.integers(3)]) + rng.integers(-25, 25)
    )
    image, size, centre = Image.new("RGB", (SIDE, SIDE), bench), SIDE * rng.uniform(0.24, 0.38), SIDE / 2
    pen, hole = ImageDraw.Draw(image), size * rng.uniform(0.25, 0.45)
    pen.polygon([(centre + size * x, centre + size * y) for x, y in outline(part)], metal, "#222", 4)
    if part != "screw":
        pen.circle((centre, centre), hole, bench, "#222", 4)
    moved = image.rotate(rng.uniform(0, 360), translate=tuple(rng.integers(-40, 40, 2)), fillcolor=bench)
    return moved.filter(ImageFilter.GaussianBlur(rng.uniform(1, 5))).reduce(2)


def site(name: str, rows: int, mix: tuple[int, ...], wrong: float, rng: np.random.Generator) -> dict[str, list]:
    truth = rng.choice(len(PARTS), rows, p=np.array(mix) / sum(mix))
    labels = (truth + (rng.random(rows) < wrong) * rng.integers(1, len(PARTS), rows)) % len(PARTS)
    return {
        "id": [f"{name}-{row:04}.jpg" for row in range(rows)],
        "image": [photograph(PARTS[own], rng) for own in truth],
        "label": [PARTS[own] for own in labels],
    }


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    sites = {name: site(name, 200, *own, rng) for name, own in SITES.items()}
    fedgeom.fit(sites, test=site("test", 200, (1, 1, 1, 1), 0, rng), image_size=56, out=folder, overwrite=True)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name, path, keys in (("review", "sites/south/audit.html", "aa"), ("report", "report.html", "")):
            page.set_viewport_size({"width": 1120, "height": 760})
            page.goto((folder / path).absolute().as_uri())
            page.keyboard.type(keys)
            page.screenshot(path=Path(__file__).with_name(f"{name}.png"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
