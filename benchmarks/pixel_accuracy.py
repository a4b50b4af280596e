"""FedRG's protocol from pixels: accuracy, what Stage I learns, and whether the detector does anything.

    python benchmarks/pixel_accuracy.py DATA [--out DIR]

DATA holds images/cifar10; docs/results.md says how to build it. This takes about three hours on one core,
and resumes. pixel_full_size.py runs the paper's scale.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from common import show

import fedgeom

NOISES = ("symmetric", "pairflip")
VARIANTS = {
    "fedavg": ("main", "fedavg", {}),
    "sce": ("main", "sce", {}),
    "fedrg": ("main", "fedrg", {}),
    "fedrg, random mask": ("random-mask", "fedrg", {"method.fedrg.mask": "random"}),
    "fedjoint": ("main", "fedjoint", {}),
    "fedjoint, not fine-tuned": ("frozen", "fedjoint", {"method.fedjoint.fine_tune": False}),
}


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def main(data: Path, out: Path) -> None:
    preset, images = "fedrg-cifar10-cpu", "cifar10"
    common = {"data.folder": data / "images" / images, "noise.scope": "global"}
    runs: dict[tuple[str, str], dict[str, Any]] = {}
    for title, (name, method, settings) in VARIANTS.items():
        folder = out / images / name
        for row in fedgeom.run(preset, out=folder, settings=common | settings | {"methods": [method]}):
            if row["method"] == method:
                lines = (folder / "runs" / row["run"] / "rounds.jsonl").read_text().splitlines()
                runs[title, row["noise.kind"]] = row | {"rounds": [*map(json.loads, lines)]}

    def accuracies(run: dict[str, Any]) -> list[str]:
        recent = f"{percent(run['last_rounds_accuracy'])} ± {percent(run['last_rounds_std'])}"
        return [percent(run["accuracy"]), recent, percent(run["max_accuracy"])]

    header = [f"{noise}: {column}" for noise in NOISES for column in ("last", "last 10", "best")]
    lines = [[title, *(cell for noise in NOISES for cell in accuracies(runs[title, noise]))] for title in VARIANTS]
    show(["Method", *header], lines)

    first = runs["fedrg", NOISES[0]]
    neighbours = [percent(first[f"{name}_neighbour_accuracy"]) for name in ("untrained", "pretrained")]
    show(["20 nearest neighbours, untrained", "After Stage I"], [neighbours])

    lines = []
    for noise in NOISES:
        history = [each["detection"] for each in runs["fedrg", noise]["rounds"] if "detection" in each]
        middle = len(history) // 2 - 5
        for detector in ("geometry", "small_loss"):
            spans = (history[:10], history[middle : middle + 10], history[-10:])
            areas = [statistics.mean(each[detector]["auc"] for each in span) for span in spans]
            f1 = statistics.mean(each[detector]["f1"] for each in spans[-1])
            lines.append([noise, detector.replace("_", " "), *(f"{score:.3f}" for score in (*areas, f1))])
        for method in ("fedrg", "fedjoint"):
            audit = [f"{runs[method, noise][name]:.3f}" for name in ("detection_auc", "detection_f1")]
            lines.append([noise, f"{method}'s audit", "", "", *audit])
    show(["Noise", "Detector", "AUC, first 10 rounds", "Middle 10", "Last 10", "F1, last 10"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("benchmark-output"))
    main(**vars(parser.parse_args()))
