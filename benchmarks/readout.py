"""fedjoint from images, with the pooled output alone and with its own choice of readout.

    python benchmarks/readout.py DATA OUT [--seeds N] [--sets NAME...]

It embeds about 20,000 images with DINOv2-small at 112 pixels, once, and resumes where it stopped.
"""

import argparse
from pathlib import Path

from common import BY_DOMAIN, Bench, Runs, show

import fedgeom

EVEN = {"kind": "iid", "sites": 4}
SETS = {
    "digits": {"split": BY_DOMAIN},
    "cifar10": {"split": EVEN, "data": {"train_rows": 3000}},
    "elpv": {"split": BY_DOMAIN},
    "pneumonia": {"split": EVEN},
}
NOISES = {"clean": {"kind": "none"}, "20% wrong": {"kind": "symmetric", "scope": "global", "rate": 0.2}}
HEADER = ("Data", "Labels", "Pooled output", "Chosen readout", "Layers chosen", "Flag F1", "MB a site", "Exchanges")


def fit(bench: Bench, name: str, labels: str, layers: bool) -> Runs:
    images = {part: bench.data / "images" / name / f"{part}.parquet" for part in ("train", "test")}
    tables = SETS[name] | {"noise": NOISES[labels], "encoder": {"image_size": 112, "layers": layers}}
    tables["report"] = {"pages": False, "papers": False, "gains": False}
    tables["data"] = images | tables.get("data", {})
    return bench.run(f"{name} {labels} {'chosen' if layers else 'pooled'}", name, ["fedjoint"], tables)["fedjoint"]


def line(bench: Bench, name: str, labels: str) -> list[str]:
    chosen, pooled = (fit(bench, name, labels, layers) for layers in (True, False))
    summaries = [fedgeom.Run(folder).summary for folder in chosen.folders]
    with_layers = sum(summary["details"]["readout"] == "layers" for summary in summaries)
    f1 = "" if labels == "clean" else " to ".join(f"{runs.mean('detection_f1', 1):.2f}" for runs in (pooled, chosen))
    upload = max(summary["bytes_up"] / len(summary["sites"]) for summary in summaries) / 1e6
    costs = f"{upload:.1f}", str(max(summary["exchanges"] for summary in summaries))
    return [name, labels, pooled.text(), chosen.text(), f"{with_layers} of {len(summaries)}", f1, *costs]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    arguments = parser.parse_args()
    bench = Bench(arguments.data, arguments.out, arguments.seeds)
    show(HEADER, [line(bench, name, labels) for name in arguments.sets for labels in NOISES])
