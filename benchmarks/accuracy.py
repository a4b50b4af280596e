"""Accuracy and label detection on real embeddings: the tables of docs/results.md.

    python benchmarks/accuracy.py DATA [--out DIR] [--only TABLE]...

DATA holds embeddings/<set>/{train,test}.parquet; docs/results.md says how to build it. Finished runs are
kept in --out, so the command resumes.
"""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fedgeom

SEEDS = [0, 1, 2]
NOISES = {
    "clean": {"kind": "none"},
    "global symmetric": {"kind": "symmetric", "scope": "global", "rate": 0.4},
    "global pairflip": {"kind": "pairflip", "scope": "global", "rate": 0.4},
    "local symmetric": {"kind": "symmetric", "scope": "local", "rate": 0.4},
    "local pairflip": {"kind": "pairflip", "scope": "local", "rate": 0.4},
}
SKEWED = {"kind": "dirichlet", "sites": 10, "alpha": 0.1}
BY_DOMAIN = {"kind": "column", "column": "domain"}
FIRST_ROWS = {"train_rows": 6000, "test_rows": 4000}

Rows = list[dict[str, Any]]


class Bench:
    def __init__(self, data: Path, out: Path) -> None:
        self.data, self.out = data, out

    def run(self, title: str, dataset: str, method: str, **tables: dict[str, Any]) -> Rows:
        files = {part: self.data / "embeddings" / dataset / f"{part}.parquet" for part in ("train", "test")}
        own = tables.pop("own", {})
        study = {"methods": [method], "seeds": SEEDS, **tables, "method": {method: own}}
        study["data"] = files | tables.get("data", {})
        folder = self.out / dataset / "-".join(title.replace(",", "").split())
        return fedgeom.run(study, out=folder)


def mean(rows: Rows, column: str) -> float:
    return statistics.mean(row[column] for row in rows)


def accuracy(rows: Rows) -> str:
    return f"{100 * mean(rows, 'accuracy'):.1f} ± {100 * statistics.stdev(r['accuracy'] for r in rows):.1f}"


def flags(rows: Rows) -> str:
    if rows[0]["detection_f1"] is None:
        return f"{mean(rows, 'flagged_share'):.1%} flagged"
    return f"{mean(rows, 'detection_f1'):.3f} / {mean(rows, 'detection_auc'):.3f}"


def show(header: list[str], lines: list[list[str]]) -> None:
    for line in (header, ["---"] * len(header), *lines):
        print(f"| {' | '.join(line)} |")
    print(flush=True)


def compare(bench: Bench, cases: dict[str, tuple[str, dict[str, Any]]]) -> None:
    methods, lines, exchanges = ["fedavg", "sce", "fedrg", "fedjoint"], [], 0
    for case, (dataset, tables) in cases.items():
        runs = {name: bench.run(f"{case} {name}", dataset, name, **tables) for name in methods}
        lines.append([case, *map(accuracy, runs.values()), flags(runs["fedrg"]), flags(runs["fedjoint"])])
        exchanges = max(exchanges, *(row["exchanges"] for row in runs["fedjoint"]))
    show(["Labels", *methods, "fedrg F1 / AUC", "fedjoint F1 / AUC"], lines)
    print(f"fedjoint took at most {exchanges} exchanges.\n")


def noise_table(bench: Bench) -> None:
    common = {"data": FIRST_ROWS, "split": SKEWED, "train": {"fraction": 0.5}}
    cases = {name: ("cifar10", common | {"noise": noise}) for name, noise in NOISES.items()}
    human = FIRST_ROWS | {"label_column": "label_worst", "truth_column": "label"}
    compare(bench, cases | {"CIFAR-10N worst": ("cifar10", common | {"data": human})})


def domain_table(bench: Bench) -> None:
    common = {"data": FIRST_ROWS, "split": BY_DOMAIN, "noise": NOISES["global pairflip"]}
    compare(bench, {f"{name}, global pairflip": (name, common) for name in ("digits", "pacs")})


def fedrg_table(bench: Bench) -> None:
    common = {
        "data": FIRST_ROWS,
        "split": SKEWED,
        "train": {"fraction": 0.5},
        "noise": NOISES["global pairflip"],
    }
    variants = {
        "fedrg": {},
        "fedrg, once a visit": {"schedule": "visit"},
        "fedrg, shared T": {"shared_transition": True},
    }
    runs = {
        name: bench.run(f"global pairflip {name}", "cifar10", "fedrg", own=own, **common)
        for name, own in variants.items()
    }
    show(["Variant", "Accuracy", "F1 / AUC"], [[name, accuracy(r), flags(r)] for name, r in runs.items()])


def ggeur_table(bench: Bench) -> None:
    adam = {"optimizer": "adam", "learning_rate": 1e-3, "weight_decay": 0.0, "rounds": 20}
    common = {"model": {"scaling": "length"}, "train": adam}
    skewed = {"kind": "dirichlet-floor", "sites": 10, "alpha": 0.01}
    variants: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
        "FedAvg": ("fedavg", {}, skewed),
        "FedAvg, 10 epochs": ("fedavg", {"epochs": 10}, skewed),
        "GGEUR": ("fedavg+ggeur", {"per_class": 200}, skewed),
        "Control, no noise": ("fedavg+ggeur", {"per_class": 200, "offsets": "none"}, skewed),
        "Control, isotropic noise": ("fedavg+ggeur", {"per_class": 200, "offsets": "isotropic"}, skewed),
        "GGEUR, global anchors": ("fedavg+ggeur", {"per_class": 200, "anchor": "global"}, skewed),
        "Pooled data": ("fedavg", {}, {"kind": "iid", "sites": 1}),
    }
    lines = [
        [title, accuracy(bench.run(title, "cifar100", method, own=own, split=split, **common))]
        for title, (method, own, split) in variants.items()
    ]
    show(["cifar100", "Accuracy"], lines)


TABLES: dict[str, Callable[[Bench], None]] = {
    "noise": noise_table,
    "domains": domain_table,
    "fedrg": fedrg_table,
    "ggeur": ggeur_table,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("benchmark-output"))
    parser.add_argument("--only", action="append", choices=TABLES)
    arguments = parser.parse_args()
    for name in arguments.only or TABLES:
        TABLES[name](Bench(arguments.data, arguments.out))
