"""Every method that runs on DINOv2 embeddings, under one protocol and with the same tuning budget.

    python benchmarks/baselines.py DATA [--out DIR] [--only PART]... [--seeds N]

DATA holds embeddings/<set>/{train,test}.parquet; docs/results.md says how to build it. Finished runs are kept in
--out, so the command resumes.
"""

import json

from common import NOISES, SKEWED, Bench, Runs, Tables, show
from tuned import choice, choices, command, rates_chosen, run, tuned_once

import fedgeom

METHODS = [method["name"] for method in fedgeom.list_methods() if method["family"] not in ("CLIP", "installed")]
FOR_WRONG_LABELS = ["fedjoint", "fedrg", "fedavg", "sce", "fednoro", "fedelc", "fedcorr", "fedclean", "fedcni"]
PROTOCOL = {
    "data": {"train_rows": 3000, "test_rows": 2000},
    "split": SKEWED,
    "model": {"name": "mlp", "hidden": 64},  # Three methods need a hidden layer, so all get one.
    "train": {"rounds": 40, "fraction": 0.5},
    "method": {"ggeur": {"per_class": 100}},
}
COLUMNS: dict[str, tuple[list[str], Tables]] = {
    "clean": (METHODS, {}),
    "global symmetric": (METHODS, {"noise": NOISES["global symmetric"]}),
    # FedNoRo, FedELC and FedCorr were made for milder skew, with some sites clean.
    "some sites noisy": (FOR_WRONG_LABELS, {"split": {"kind": "fedcorr"}, "noise": {"kind": "fednoro"}}),
}
CAUSES: list[tuple[str, str, Tables]] = [
    *((title, "fednoro", {"distillation": 0.0}) for title in ("clean", "global symmetric")),
    ("clean", "fedcorr", {"relabelled": 0.0, "confidence": 1.0}),
]
"""Where a method falls far below FedAvg: the one change that shows why."""
FEDCNI_WITHOUT = {
    "detector": {"threshold": 0.0},
    "prototype-loss": {"similarity_weight": 0.0},
    "mixup": {"mixup": 0.0},
}


def column(bench: Bench, title: str) -> dict[str, Runs]:
    methods, tables = COLUMNS[title]
    return tuned_once(bench, title, "cifar10", {name: {} for name in methods}, PROTOCOL | tables)


def score(runs: Runs) -> str:
    """Accuracy swings with the cohort, so the last ten rounds are averaged. fedjoint has no cohorts, and few rounds."""
    return runs.text("accuracy" if runs.rows[0]["method"] == "fedjoint" else "last_rounds_accuracy")


def table(bench: Bench) -> None:
    columns = [column(bench, title) for title in COLUMNS]

    def cell(runs: Runs) -> str:
        return score(runs) + (f" ({chosen})" if (chosen := choices(runs)) else "")

    show(
        ["Method", *COLUMNS], [[name, *(cell(own[name]) if name in own else "" for own in columns)] for name in METHODS]
    )
    print(rates_chosen(runs for own in columns for runs in own.values()))


def causes(bench: Bench) -> None:
    """Change one thing, at the learning rate that was chosen. That explains a figure, and replaces none."""
    lines = []
    for title, method, change in CAUSES:
        usual, told = column(bench, title)[method], ", ".join(f"{k} = {json.dumps(v)}" for k, v in change.items())
        methods, tables = {method: choice(usual.rows[0]) | change}, PROTOCOL | COLUMNS[title][1]
        changed = run(bench, f"cause {title} {method} {' '.join(change)}", "cifar10", methods, tables)[method]
        lines.append([method, title, score(usual), f"`{told}`", score(changed)])
    show(["Method", "Column", "As it is", "With", "Then"], lines)


def fedcni(bench: Bench) -> None:
    """Take away each of FedCNI's parts, at the learning rate that was chosen, and score its detector."""
    lines = []
    for title, (_, tables) in COLUMNS.items():
        usual = column(bench, title)
        whole, base = usual["fedcni"], {"variant_of": "fedcni"} | choice(usual["fedcni"].rows[0])
        variants = {f"no-{part}": base | change for part, change in FEDCNI_WITHOUT.items()}
        changed = run(bench, f"fedcni {title}", "cifar10", variants, PROTOCOL | tables)
        shares = [f"{whole.mean(key):.0f}%" for key in ("realised_noise_rate", "flagged_share", "detection_precision")]
        lines.append([title, *map(score, (usual["fedavg"], whole, *changed.values())), *shares])
    parts = [f"Without {part.replace('-', ' ')}" for part in FEDCNI_WITHOUT]
    show(["Column", "FedAvg", "FedCNI", *parts, "Labels wrong", "Flagged", "Flags right"], lines)


if __name__ == "__main__":
    command(__doc__, "baselines", {"table": table, "causes": causes, "fedcni": fedcni}, 1)
