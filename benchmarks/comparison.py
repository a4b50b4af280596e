"""Our methods against tuned baselines and pooled cleanlab: accuracy, and how well the wrong labels are found.

    python benchmarks/comparison.py DATA [--out DIR] [--only PART]... [--seeds N]

DATA holds embeddings/<set>/{train,test}.parquet; docs/results.md says how to build it. It needs the extra `[peers]`.
Finished runs are kept in --out, so the command resumes.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from cases import Case, by_domain, cifar10, cifar100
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
OTHERS = [
    *(cifar10("skewed", labels) for labels in ("global symmetric", "local symmetric", "local pairflip", "human worst")),
    cifar100("local pairflip"),
    by_domain("office_caltech10", "global symmetric"),
    by_domain("office_caltech10", "global pairflip"),
    by_domain("pacs", "global symmetric"),
]
CLEAN = [
    cifar10("skewed", "clean"),
    cifar100("clean"),
    *(by_domain(dataset, "clean") for dataset in ("digits", "office_caltech10", "pacs")),
]


def middle_rate(case: Case) -> float:
    """Return the middle of every method's grid. Wrong labels call for lower rates, and many classes for higher ones."""
    return 0.04 if case.dataset == "cifar100" else 0.01 if case.labels == "clean" else 0.0025


def trained(bench: Bench, case: Case) -> dict[str, Runs]:
    tables = case.tables | {"train": case.tables["train"] | {"learning_rate": middle_rate(case)}}
    as_published = {"fedrg": {"clusters": 50}} if case.dataset == "cifar100" else {}
    search = tuned if case in HEADLINE else tuned_once
    return search(bench, case.title, case.dataset, {name: as_published.get(name, {}) for name in TRAINED}, tables)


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
    parts = {"headline": HEADLINE, "others": OTHERS, "clean": CLEAN}
    command(__doc__, "tuned", {name: partial(compare, cases) for name, cases in parts.items()}, 3)
