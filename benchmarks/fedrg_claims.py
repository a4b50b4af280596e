"""FedRG's claims: its lead over SCE, its detector, its transition matrix, and the sensitivity to its settings.

    python benchmarks/fedrg_claims.py DATA [--out DIR] [--only PART]... [--seeds N]

DATA holds embeddings/<set> and images/cifar10; docs/results.md says how to build it. The first run downloads
ResNet-18. It takes FedRG's learning rates from comparison.py, whose runs it shares, and it resumes.
"""

from dataclasses import replace
from itertools import product
from statistics import fmean

from cases import Case, cifar10, cifar100
from common import NOISES, SKEWED, Bench, Runs, Tables, show
from comparison import trained
from detector_alone import DETECTORS
from second_encoder import MOST_ROWS, with_resnet
from tuned import choice, choices, command, gain, run

CASES = [cifar10("skewed", "global pairflip"), cifar10("skewed", "local pairflip"), cifar10("even", "human worst")]
VARIANTS = {
    "published": {},
    "random-mask": {"mask": "random"},
    "shared-transition": {"shared_transition": True},
    "pooled-detector": {"detector": "pooled"},
}
EXTREMES = {"threshold": (0.2, 0.8), "concentration": (1, 9), "noise_weight": (0.5, 1.5)}
"""The ends of the supplement's three sweeps."""


def varied(bench: Bench, title: str, case: Case, variants: dict[str, Tables]) -> dict[str, Runs]:
    """Run variants of FedRG, all at the learning rate that the published form chose for seed 0."""
    rate = choice(trained(replace(bench, seeds=1), case)["fedrg"].rows[0])
    methods = {name: {"variant_of": "fedrg"} | rate | own for name, own in variants.items()}
    return run(bench, f"{case.title} {title}", case.dataset, methods, case.tables)


def last_auc(runs: Runs, detector: str) -> str:
    return f"{fmean(line['detection'][detector]['auc'] for line in runs.stored('rounds.jsonl')):.2f}"


def ablations(bench: Bench) -> None:
    accuracies, detections = [], []
    for case in CASES:
        published, *others = varied(bench, "ablations", case, VARIANTS).values()
        accuracies.append([*case[1:3], published.text(), *(f"{own.text()} ({gain(own, published)})" for own in others)])
        pairs = ((published, "geometry"), (published, "small_loss"), (others[-1], "geometry"))
        detections.append([*case[1:3], *(last_auc(*pair) for pair in pairs)])
    show(["Sites", "Labels", "FedRG", "Random mask", "Shared T", "Pooled detector"], accuracies)
    show(["Sites", "Labels", "FedRG's detector", "Small loss", "Pooled detector"], detections)


def against_sce(bench: Bench) -> None:
    """FedRG against the best baseline. CIFAR-100 has the paper's 50 clusters, and the noise of its largest lead."""
    cases = [*(cifar10("skewed", labels) for labels in NOISES if labels != "clean"), cifar100("local pairflip")]
    found = {(case.dataset, case.labels): trained(bench, case) for case in cases}
    pairs = {case: (runs["sce"], runs["fedrg"]) for case, runs in found.items()}
    lines = [
        [*case, sce.text(), fedrg.text(), gain(fedrg, sce), choices(fedrg)] for case, (sce, fedrg) in pairs.items()
    ]
    show(["Data", "Labels", "SCE", "FedRG", "Gain", "FedRG's learning rate"], lines)


def detector(bench: Bench) -> None:
    """Score the detector alone, as AUC and share of rows flagged, under 40% symmetric noise at five sites."""
    splits = {"even": {"kind": "iid", "sites": 5}, "skewed": SKEWED | {"sites": 5}}
    benches = {"DINOv2": bench, "ResNet-18": with_resnet(bench, "cifar10")}
    tables = {"data": {"train_rows": MOST_ROWS, "test_rows": 10}, "noise": NOISES["global symmetric"]}

    def cell(name: str, encoder: str, split: str) -> str:
        own = tables | {"split": splits[split]}
        runs = benches[encoder].score(f"detector {name} {encoder} {split}", "cifar10", own, DETECTORS[name].scores)
        return f"{runs.mean('auc', 1):.2f} ({runs.mean('flagged_share'):.0f}%)"

    columns = list(product(benches, splits))
    show(
        ["Detector", *map(", ".join, columns)], [[name, *(cell(name, *each) for each in columns)] for name in DETECTORS]
    )


def sensitivity(bench: Bench) -> None:
    """Seed 0 only. It also compares the bytes that FedRG and FedAvg send."""
    case, first = cifar10("skewed", "global symmetric"), replace(bench, seeds=1)
    ends = {f"{key}-{value}".replace(".", "_"): {key: value} for key, values in EXTREMES.items() for value in values}
    found, usual = varied(first, "extremes", case, ends), trained(first, case)
    show(["Defaults", *found], [[own.text() for own in (usual["fedrg"], *found.values())]])
    fedrg, fedavg = (usual[name].mean("bytes_up") + usual[name].mean("bytes_down") for name in ("fedrg", "fedavg"))
    print(f"FedRG sends {fedrg / fedavg:.2f} times as many bytes as FedAvg.\n")


if __name__ == "__main__":
    parts = {"sce": against_sce, "ablations": ablations, "detector": detector, "sensitivity": sensitivity}
    command(__doc__, "tuned", parts, 3)
