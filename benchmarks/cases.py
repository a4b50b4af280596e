"""The experiments behind docs/comparison.md.

On a `TunedBench`, every method has one budget: five learning rates, chosen on held-out rows under their
given labels. cleanlab always chooses among five penalties, and fedjoint among its own, on the given labels too.
"""

from collections.abc import Iterator
from typing import NamedTuple

from common import BY_DOMAIN, NOISES, SKEWED, Bench, Runs, Tables
from pooled_cleanlab import cleanlab_runs

METHODS = ["fedavg", "scaffold", "sce", "fedavg+ggeur", "fedrg", "fedjoint"]
CLEANLAB = "cleanlab, pooled"
DOMAIN_SETS = {
    "digits": [],
    "office_caltech10": ["global symmetric", "global pairflip"],
    "pacs": ["global symmetric"],
}
"""Each with its kinds of noise."""
FEDRG_VARIANTS = {
    "a random mask": {"mask": "random"},
    "one T for all sites": {"shared_transition": True},
}
FEDRG_EXTREMES = {"threshold": (0.2, 0.8), "concentration": (1.0, 9.0), "noise_weight": (0.5, 1.5)}
"""The ends of the supplement's three sweeps."""

FIRST_ROWS = {"train_rows": 6000, "test_rows": 4000}
_HALF_THE_SITES = {"rounds": 100, "fraction": 0.5}
_FILLED = {"ggeur": {"per_class": 200}}


class TunedBench(Bench):
    """Gives every method the default tuning grid. `comparison.py --tuned` uses it."""

    def study(self, dataset: str, tables: Tables) -> Tables:
        return {"tuning": {}} | super().study(dataset, tables)


class Case(NamedTuple):
    dataset: str
    split: str
    labels: str
    tables: Tables

    @property
    def title(self) -> str:
        return f"{self.dataset} {self.split} {self.labels}"

    def results(self, bench: Bench) -> dict[str, Runs]:
        ours = bench.run(self.title, self.dataset, METHODS, self.tables)
        return ours | {CLEANLAB: cleanlab_runs(bench, self.title, self.dataset, self.tables)}


def cifar10(split: str, labels: str) -> Case:
    human = {"label_column": labels.replace("human ", "label_"), "truth_column": "label"}
    own = {"data": FIRST_ROWS, "noise": NOISES[labels]} if labels in NOISES else {"data": FIRST_ROWS | human}
    sites = SKEWED if split == "skewed" else {"kind": "iid", "sites": 10}
    return Case("cifar10", split, labels, own | {"split": sites, "train": _HALF_THE_SITES, "method": _FILLED})


def by_domain(dataset: str, labels: str) -> Case:
    tables = {"data": FIRST_ROWS, "split": BY_DOMAIN, "train": {"rounds": 50}, "noise": NOISES[labels]}
    return Case(dataset, "by domain", labels, tables | {"method": _FILLED})


def cases() -> Iterator[Case]:
    for labels in (*NOISES, "human worst"):
        yield cifar10("skewed", labels)
    for labels in ("human aggregate", "human worst"):
        yield cifar10("even", labels)
    for labels in ("clean", "global pairflip"):
        tables = {"data": {"train_rows": 10_000}, "split": SKEWED, "train": _HALF_THE_SITES, "noise": NOISES[labels]}
        yield Case("cifar100", "skewed", labels, tables | {"method": {"ggeur": {"per_class": 30}}})
    for name, noises in DOMAIN_SETS.items():
        yield from (by_domain(name, labels) for labels in ("clean", *noises))


def fedrg_variants(bench: Bench) -> dict[str, Runs]:
    tables = cifar10("skewed", "global pairflip").tables
    return {title: _fedrg(bench, title, tables, own) for title, own in FEDRG_VARIANTS.items()}


def fedrg_extremes(bench: Bench) -> dict[str, Runs]:
    tables = cifar10("skewed", "global symmetric").tables
    pairs = ((key, value) for key, values in FEDRG_EXTREMES.items() for value in values)
    return {f"{key} {value}": _fedrg(bench, f"{key} {value}", tables, {key: value}) for key, value in pairs}


def ggeur_controls(bench: Bench) -> dict[str, Runs]:
    adam = {"optimizer": "adam", "learning_rate": 1e-3, "weight_decay": 0.0, "rounds": 20}
    tables = {
        "data": {"train_rows": 10_000},
        "model": {"scaling": "length"},
        "train": adam,
        "split": {"kind": "dirichlet-floor", "sites": 10, "alpha": 0.01},
    }
    variants = {
        "FedAvg": ("fedavg", {}),
        "FedAvg, ten epochs": ("fedavg", {"epochs": 10}),
        "GGEUR": ("ggeur", {"per_class": 100}),
        "Copies, with no noise": ("ggeur", {"per_class": 100, "offsets": "none"}),
        "Round noise": ("ggeur", {"per_class": 100, "offsets": "isotropic"}),
        "GGEUR around the global class means": ("ggeur", {"per_class": 100, "anchor": "global"}),
        "All data at one site": ("pooled", {}),
    }
    return {
        title: bench.run(f"controls {title}", "cifar100", [method], tables | {"method": {method: own}})[method]
        for title, (method, own) in variants.items()
    }


def shapes(bench: Bench) -> dict[str, Tables]:
    """What a GGEUR run records for the figure of its premise, on all of each set's rows."""
    tables = {"split": BY_DOMAIN, "train": {"rounds": 1}, "seeds": [0], "report": {"pages": False}, "method": _FILLED}
    tables["tuning"] = {"enabled": False}  # The figure does not depend on training.
    runs = {name: bench.run(f"shapes {name}", name, ["ggeur"], tables)["ggeur"] for name in DOMAIN_SETS}
    return {name: own.stored("report.json")[0]["figures"]["shapes"] for name, own in runs.items()}


def _fedrg(bench: Bench, title: str, tables: Tables, own: Tables) -> Runs:
    return bench.run(f"fedrg {title}", "cifar10", ["fedrg"], tables | {"method": {"fedrg": own}})["fedrg"]
