"""FedRG's main table on CIFAR-10 at full size: ResNet-18, all 50,000 images and 500 rounds. It needs a GPU.

    python benchmarks/pixel_full_size.py DATA [CELL...] [--out DIR]

DATA holds images/cifar10_full; docs/results.md says how to build it. A cell is METHOD:NOISE, such as fedrg:pairflip.
The method `fedjoint-frozen` is fedjoint without fine-tuning, which takes seconds once Stage I is in the cache.
By default all are run, the most important first. Each has a folder of its own and resumes, so the command may be
stopped at any time, and several may run at once on different cells.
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


def study(data: Path, cell: str) -> dict[str, Any]:
    """Return the paper's protocol for one cell. The optimizer's defaults are the paper's."""
    method, noise = cell.split(":")
    method, _, variant = method.partition("-")
    return {
        "methods": [method],
        "method": {"fedjoint": {"fine_tune": False}} if variant == "frozen" else {},
        "data": {part: data / "images/cifar10_full" / f"{part}.parquet" for part in ("train", "test")},
        "split": {"kind": "dirichlet", "sites": 10, "alpha": 0.1},
        "noise": {"kind": noise} | ({} if noise == "none" else {"scope": "global", "rate": 0.4}),
        "model": {"name": "resnet18"},
        "train": {"rounds": 500, "fraction": 0.5},
        "pixels": {"compile": True},
        "report": {"pages": False, "papers": False},
    }


def main(data: Path, cells: list[str], out: Path) -> None:
    lines = []
    for cell in cells or PUBLISHED:
        (row,) = fedgeom.run(study(data, cell), out=out / "full-size" / cell.replace(":", "-"), checkpoint_seconds=60)
        columns = ("accuracy", "last_rounds_accuracy", "last_rounds_std", "max_accuracy")
        last, mean, spread, best = (f"{100 * row[column]:.1f}" for column in columns)
        lines.append([cell, last, f"{mean} ± {spread}", best, str(PUBLISHED.get(cell) or ""), f"{row['seconds']:.0f}"])
    show(["Cell", "Last round", "Last 10", "Best round", "Published", "Seconds"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cells", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("benchmark-output"))
    main(**vars(parser.parse_args()))
