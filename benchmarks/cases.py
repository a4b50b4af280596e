"""The data, sites and labels on which the benchmarks compare methods."""

from typing import NamedTuple

from common import BY_DOMAIN, NOISES, SKEWED, Tables

FIRST_ROWS = {"train_rows": 6000, "test_rows": 4000}
_HALF_THE_SITES = {"rounds": 100, "fraction": 0.5}


class Case(NamedTuple):
    dataset: str
    split: str
    labels: str
    tables: Tables

    @property
    def title(self) -> str:
        return f"{self.dataset} {self.split} {self.labels}"


def cifar10(split: str, labels: str) -> Case:
    human = {"label_column": labels.replace("human ", "label_"), "truth_column": "label"}
    own = {"data": FIRST_ROWS, "noise": NOISES[labels]} if labels in NOISES else {"data": FIRST_ROWS | human}
    sites = SKEWED if split == "skewed" else {"kind": "iid", "sites": 10}
    return Case("cifar10", split, labels, own | {"split": sites, "train": _HALF_THE_SITES})


def cifar100(labels: str) -> Case:
    return cifar10("skewed", labels)._replace(dataset="cifar100")


def by_domain(dataset: str, labels: str) -> Case:
    tables = {"data": FIRST_ROWS, "split": BY_DOMAIN, "train": {"rounds": 50}, "noise": NOISES[labels]}
    return Case(dataset, "by domain", labels, tables)
