"""Every method that runs on DINOv2 embeddings, under one protocol: the table of baselines.

    python benchmarks/baselines.py DATA [--out DIR] [--only TABLE]... [--seeds N]

DATA holds embeddings/<set>/{train,test}.parquet; docs/results.md says how to build it. Finished runs are
kept in --out, so the command resumes, and different tables can run side by side. It takes about two and a
half hours on one core.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from common import BY_DOMAIN, NOISES, SKEWED, Bench, Runs, Tables, show

import fedgeom

METHODS = [method["name"] for method in fedgeom.list_methods() if method["family"] not in ("CLIP", "installed")]
PLAIN = [name for name in METHODS if name != "ggeur"]
HOSTS = ["fedavg", "scaffold", "moon", "feddyn", "fedopt", "fedproto", "fedntd"]
MODEL = {"name": "mlp", "hidden": 64}
"""Three methods need a hidden layer, so all get one."""
ROUNDS = 50
SCORE = "last_rounds_accuracy"
CAUSES: list[tuple[str, str, Tables]] = [
    *(("cifar100", method, {"learning_rate": 0.1}) for method in ("sce", "fedrg", "fedlsr")),
    ("global symmetric", "fedlsr", {"learning_rate": 0.1}),
    *((title, "fed3r", {"normalise": False}) for title in ("cifar100", "pacs")),
    *((title, "fednoro", {"distillation": 0.0}) for title in ("clean", "pacs")),
    ("clean", "fedcorr", {"relabelled": 0.0, "confidence": 1.0}),
]
"""Where a method falls far below FedAvg: the one change that shows why."""


def noise_columns(bench: Bench) -> Iterator[tuple[str, dict[str, Runs]]]:
    for title in NOISES:
        yield _column(bench, title, PLAIN)
    methods = ["fedjoint", "fedrg", "fedavg", "sce", "fedlsr", "fednoro", "fedelc", "fedcorr", "fedclean", "fedcni"]
    yield _column(bench, "some sites noisy", methods)


def skew_columns(bench: Bench) -> Iterator[tuple[str, dict[str, Runs]]]:
    yield _column(bench, "cifar100", METHODS)


def domain_columns(bench: Bench, plain: list[str] = PLAIN) -> Iterator[tuple[str, dict[str, Runs]]]:
    for name in ("digits", "pacs"):
        yield _column(bench, name, [*plain, *(f"{host}+ggeur" for host in HOSTS)])


def causes(bench: Bench) -> Iterator[list[str]]:
    """For the first seed. These explain a figure, and replace none."""
    first = replace(bench, seeds=1)
    for title, method, change in CAUSES:
        (dataset, tables), (_, usual) = _setting(title), _column(first, title, [method])
        changed = first.run(f"cause {title} {method}", dataset, [method], tables | {"method": {method: change}})
        told = ", ".join(f"`{key} = {json.dumps(value)}`" for key, value in change.items())
        yield [method, title, usual[method].text(SCORE), told, changed[method].text(SCORE)]


def _column(bench: Bench, title: str, methods: list[str]) -> tuple[str, dict[str, Runs]]:
    dataset, tables = _setting(title)
    return title, bench.run(title, dataset, methods, tables)


def _setting(title: str) -> tuple[str, Tables]:
    if title == "cifar100":
        return title, _protocol(SKEWED, {"train_rows": 10_000}, fraction=0.5) | {"method": {"ggeur": {"per_class": 30}}}
    if title in ("digits", "pacs"):
        return title, _protocol(BY_DOMAIN, {"train_rows": 4000}) | {"method": {"ggeur": {"per_class": 250}}}
    # FedNoRo, FedELC and FedCorr were made for milder skew, with some sites clean.
    own = {"noise": NOISES[title]} if title in NOISES else {"split": {"kind": "fedcorr"}, "noise": {"kind": "fednoro"}}
    return "cifar10", _protocol(SKEWED, {"train_rows": 6000, "test_rows": 4000}, fraction=0.5) | own


def _protocol(split: Tables, data: Tables, **train: float) -> Tables:
    return {"data": data, "split": split, "model": MODEL, "train": {"rounds": ROUNDS, **train}}


TABLES = {"noise": noise_columns, "skew": skew_columns, "domains": domain_columns}


def main(data: Path, out: Path, only: list[str] | None, seeds: int) -> None:
    bench = Bench(data, out / "baselines", seeds)
    columns = {title: runs for name in only or TABLES for title, runs in TABLES[name](bench)}
    cells = {
        title: {"fedavg+ggeur" if name == "ggeur" else name: own for name, own in runs.items()}
        for title, runs in columns.items()
    }
    methods = dict.fromkeys(name for runs in cells.values() for name in runs)
    lines = [[name, *(own[name].text(SCORE) if name in own else "" for own in cells.values())] for name in methods]
    show(["Method", *columns], lines)
    if not only:
        show(["Method", "Column", "As it is", "With", "Then"], list(causes(bench)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("benchmark-output"))
    parser.add_argument("--only", action="append", choices=TABLES)
    parser.add_argument("--seeds", type=int, default=3)
    main(**vars(parser.parse_args()))
