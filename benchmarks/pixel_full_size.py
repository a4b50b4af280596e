"""FedRG's main table on all 50,000 CIFAR-10 images, and how well wrong labels are found on Stage I's features.

    python benchmarks/pixel_full_size.py DATA [CELL...] [--out DIR] [--model NAME] [--rounds N]

DATA holds images/cifar10_full; docs/results.md says how to build it. The defaults are the paper's ResNet-18 and 500
rounds, which need a GPU. On a CPU, pass `--model resnet-small --rounds 100`; the published figures then do not apply.

A cell is METHOD:NOISE, such as fedrg:pairflip. METHOD may also be one of these variants:

    fedjoint-frozen    fedjoint without fine-tuning, which takes a minute once Stage I is in the cache
    sce-pretrained     SCE that starts from Stage I, as FedRG does

By default all cells are run, the most important first. Each has a folder of its own and resumes, so the command may be
stopped at any time, and several may run at once on different cells.
"""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from common import NOISES, SKEWED, Runs, Tables, show
from detector_alone import DETECTORS

import fedgeom
from fedgeom.config.study import Study
from fedgeom.outputs.report_files import rounds_of
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.partition import Partitions
from fedgeom.utils.progress import Progress

PUBLISHED = {
    "fedrg:symmetric": 63.29,
    "sce:symmetric": 59.23,
    "fedjoint-frozen:symmetric": None,
    "fedjoint:symmetric": None,
    "fedrg:pairflip": 64.88,
    "sce:pairflip": None,
    "fedjoint-frozen:pairflip": None,
    "fedjoint:pairflip": None,
    "fedavg:none": 73.78,
    "sce-pretrained:symmetric": 61.28,
}
VARIANTS = {
    "fedjoint-frozen": {"methods": ["fedjoint"], "method": {"fedjoint": {"fine_tune": False}}},
    "sce-pretrained": {"methods": ["sce"], "pixels": {"pretrain": 0.3}},
}
WITH_STAGE_ONE = "fedjoint-frozen:symmetric"
"""The cell whose saved network is exactly the result of Stage I."""


def study(data: Path, cell: str, model: str, rounds: int) -> Tables:
    """Return the paper's protocol for one cell. The optimizer's defaults are the paper's."""
    method, noise = cell.split(":")
    own = VARIANTS.get(method, {"methods": [method]})
    return own | {
        "data": {part: data / "images/cifar10_full" / f"{part}.parquet" for part in ("train", "test")},
        "split": SKEWED,
        "noise": NOISES["clean" if noise == "none" else f"global {noise}"],
        "model": {"name": model},
        "train": {"rounds": rounds, "fraction": 0.5},
        "pixels": {"tuned": True, "compile": True, "mixed_precision": "auto"} | own.get("pixels", {}),
        "report": {"pages": False, "papers": False},
    }


def show_accuracies(found: Mapping[str, Runs]) -> None:
    def line(cell: str, runs: Runs) -> list[str]:
        recent = runs.text("last_rounds_accuracy") + f" ± {runs.mean('last_rounds_std'):.1f}"
        return [cell, runs.text(), recent, runs.text("max_accuracy"), str(PUBLISHED.get(cell) or "")]

    lines = [[*line(cell, runs), f"{runs.mean('seconds', 1) / 60:.0f}"] for cell, runs in found.items()]
    show(["Cell", "Last round", "Last 10", "Best round", "Published", "Minutes, with any Stage I"], lines)


def show_detection(found: Mapping[str, Runs]) -> None:
    """Show the AUC and F1 of each audit, and of the detectors that were scored during training."""
    lines = []
    for cell, runs in found.items():
        history = [line["detection"] for line in rounds_of(RunFolder(runs.folders[0])) if "detection" in line]
        for detector in history[0] if history else ():
            first, last = ([scores[detector] for scores in span] for span in (history[:10], history[-10:]))
            figures = [(first, "auc"), (last, "auc"), (last, "f1")]
            lines.append([cell, detector, *(f"{fmean(each[name] for each in span):.2f}" for span, name in figures)])
        if runs.values("detection_auc"):
            lines.append([cell, "audit", "", *(f"{runs.mean(f'detection_{name}', 1):.2f}" for name in ("auc", "f1"))])
    show(["Cell", "Detector", "AUC, first 10 rounds", "AUC at the end", "F1 at the end"], lines)


def show_stage_one(runs: Runs, tables: Tables) -> None:
    """Show what Stage I has learnt, and FedRG's detector alone on its features, as AUC and share of rows flagged."""
    neighbours = [runs.text(f"{name}_neighbour_accuracy") for name in ("untrained", "pretrained")]
    show(["Nearest neighbours' accuracy before Stage I", "After it"], [neighbours])

    partitions, model = Partitions(Progress(False)), fedgeom.load(runs.folders[0])._classifier
    splits = {"Even sites": {"kind": "iid", "sites": SKEWED["sites"]}, "Skewed sites": SKEWED}
    images = [partitions.of(*Study(tables | {"split": split}, Path()).runs()) for split in splits.values()]
    features = replace(images[0].train, x=model.represent(images[0].train.x).numpy())
    lines = []
    for name, detector in DETECTORS.items():
        scores = [detector.scores(replace(partition, train=features), seed=0) for partition in images]
        lines.append([name, *(f"{own['auc']:.2f} ({own['flagged_share']:.0%})" for own in scores)])
    show(["Detector", *splits], lines)


def main(data: Path, cells: list[str], out: Path, model: str, rounds: int) -> None:
    found = {}
    for cell in cells or PUBLISHED:
        folder = out / f"{model}-{rounds}" / cell.replace(":", "-")
        found[cell] = Runs(fedgeom.run(study(data, cell, model, rounds), out=folder, checkpoint_seconds=60), folder)
    show_accuracies(found)
    show_detection(found)
    if WITH_STAGE_ONE in found:
        show_stage_one(found[WITH_STAGE_ONE], study(data, WITH_STAGE_ONE, model, rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cells", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("benchmark-output"))
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--rounds", type=int, default=500)
    main(**vars(parser.parse_args()))
