"""FedRG's main table on CIFAR-10 at full size: ResNet-18, all 50,000 images and 500 rounds. It needs a GPU.

    python benchmarks/pixel_full_size.py DATA [CELL...] [--out DIR] [--model NAME] [--rounds N]

DATA holds images/cifar10_full; docs/results.md says how to build it. A cell is METHOD:NOISE, such as fedrg:pairflip.
The method `fedjoint-frozen` is fedjoint without fine-tuning, which takes seconds once Stage I is in the cache.
By default all are run, the most important first. Each has a folder of its own and resumes, so the command may be
stopped at any time, and several may run at once on different cells. Without a GPU, scale it down with
`--model resnet-small` and fewer rounds; the published figures then do not apply.
"""

import argparse
from pathlib import Path
from typing import Any

from common import show

import fedgeom

PUBLISHED = {
    "fedrg:symmetric": 63.29,
    "sce:symmetric": 59.23,
    "fedjoint-frozen:symmetric": None,
    "fedrg:pairflip": 64.88,
    "sce:pairflip": None,
    "fedjoint-frozen:pairflip": None,
    "fedavg:none": 73.78,
    "fedjoint:symmetric": None,
    "fedjoint:pairflip": None,
}


def study(data: Path, cell: str, model: str = "resnet18", rounds: int = 500) -> dict[str, Any]:
    """Return the paper's protocol for one cell. The optimizer's defaults are the paper's."""
    method, noise = cell.split(":")
    method, _, variant = method.partition("-")
    return {
        "methods": [method],
        "method": {"fedjoint": {"fine_tune": False}} if variant == "frozen" else {},
        "data": {part: data / "images/cifar10_full" / f"{part}.parquet" for part in ("train", "test")},
        "split": {"kind": "dirichlet", "sites": 10, "alpha": 0.1},
        "noise": {"kind": noise} | ({} if noise == "none" else {"scope": "global", "rate": 0.4}),
        "model": {"name": model},
        "train": {"rounds": rounds, "fraction": 0.5},
        "pixels": {"compile": True},
        "report": {"pages": False, "papers": False},
    }


def main(data: Path, cells: list[str], out: Path, model: str, rounds: int) -> None:
    lines = []
    for cell in cells or PUBLISHED:
        folder = out / f"{model}-{rounds}" / cell.replace(":", "-")
        (row,) = fedgeom.run(study(data, cell, model, rounds), out=folder, checkpoint_seconds=60)
        columns = ("accuracy", "last_rounds_accuracy", "last_rounds_std", "max_accuracy")
        last, mean, spread, best = (f"{100 * row[column]:.1f}" for column in columns)
        lines.append([cell, last, f"{mean} ± {spread}", best, str(PUBLISHED.get(cell) or ""), f"{row['seconds']:.0f}"])
    show(["Cell", "Last round", "Last 10", "Best round", "Published", "Seconds"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cells", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("benchmark-output"))
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--rounds", type=int, default=500)
    main(**vars(parser.parse_args()))
