"""Our methods against tuned baselines and pooled cleanlab: accuracy, and how well the wrong labels are found.

    python benchmarks/comparison.py DATA [--out DIR] [--only PART]... [--seeds N]

DATA holds embeddings/<set>/{train,test}.parquet; docs/results.md says how to build it. It needs the extra `[peers]`.
Finished runs are kept in --out, so the command resumes.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from cases import Case, cifar10
from common import Bench, Runs, show
from pooled_cleanlab import cleanlab_runs
from tuned import choices, command, rates_chosen, run, tuned, tuned_once

from fedgeom.reports.comparison import is_ahead

TRAINED = ("fedavg", "scaffold", "sce", "fedrg")
"""The methods that have a learning rate. fedjoint and cleanlab choose their penalties by cross-validation."""
CLEANLAB = "cleanlab, pooled"
AUDITORS = ("fedrg", "fedjoint", CLEANLAB)

HEADLINE = [cifar10("skewed", "global pairflip"), cifar10("even", "human worst"), cifar10("even", "human aggregate")]
"""The cases that are tuned anew for each seed. The others reuse the choice made for seed 0."""
OTHERS = [cifar10("skewed", labels) for labels in ("global symmetric", "local symmetric", "local pairflip")]
MIDDLE_RATE = 0.0025
"""The middle of the grid of learning rates, for all methods."""


def trained(bench: Bench, case: Case) -> dict[str, Runs]:
    tables = case.tables | {"train": case.tables["train"] | {"learning_rate": MIDDLE_RATE}}
    search = tuned if case in HEADLINE else tuned_once
    return search(bench, case.title, case.dataset, {name: {} for name in TRAINED}, tables)


def results(bench: Bench, case: Case) -> dict[str, Runs]:
    no_rounds = {name: table for name, table in case.tables.items() if name != "train"}
    return {
        **trained(bench, case),
        **run(bench, f"{case.title} fedjoint", case.dataset, {"fedjoint": {}}, no_rounds),
        CLEANLAB: cleanlab_runs(bench, case.title, case.dataset, case.tables),
    }


def accuracies(runs: Mapping[str, Runs]) -> list[str]:
    def leads(name: str) -> bool:
        return all(is_ahead(runs[name].values(), other.values()) for key, other in runs.items() if key != name)

    return [f"**{own.text()}**" if leads(name) else own.text() for name, own in runs.items()]


def flags(runs: Runs) -> str:
    if not runs.values("detection_f1"):
        return f"{runs.mean('flagged_share'):.1f}% flagged"
    return f"{runs.mean('detection_f1', 1):.2f} / {runs.mean('detection_auc', 1):.3f}"


def compare(cases: Sequence[Case], bench: Bench) -> None:
    found, keys = [(case[:3], results(bench, case)) for case in cases], ["Data", "Sites", "Labels"]
    show([*keys, *found[0][1]], [[*case, *accuracies(runs)] for case, runs in found])
    show([*keys, *AUDITORS], [[*case, *(flags(runs[name]) for name in AUDITORS)] for case, runs in found])
    show([*keys, *TRAINED], [[*case, *(choices(runs[name]) for name in TRAINED)] for case, runs in found])
    print(rates_chosen(runs[name] for _, runs in found for name in TRAINED))


if __name__ == "__main__":
    command(__doc__, "tuned", {"headline": partial(compare, HEADLINE), "others": partial(compare, OTHERS)}, 3)
