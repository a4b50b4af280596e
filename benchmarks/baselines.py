"""Every method that runs on DINOv2 embeddings, under one protocol: the table of baselines.

    python benchmarks/baselines.py DATA [--out DIR] [--only TABLE]... [--seeds N]

DATA holds embeddings/<set>/{train,test}.parquet; docs/results.md says how to build it. Finished runs are
kept in --out, so the command resumes, and different tables can run side by side. It takes over two
hours on one core.
"""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accuracy import BY_DOMAIN, NOISES, SKEWED, show

import fedgeom

METHODS = [method["name"] for method in fedgeom.list_methods() if method["family"] not in ("CLIP", "installed")]
HOSTS = ["fedavg", "scaffold", "moon", "feddyn", "fedopt", "fedproto", "fedntd"]
MODEL = {"name": "mlp", "hidden": 64}
"""Three methods need a hidden layer, so all get one."""
ROUNDS = 50


def cases(table: str) -> Iterator[tuple[str, str, list[str], dict[str, Any]]]:
    """Each column's title, data set, methods and tables."""
    if table == "noise":
        common = {"data": {"train_rows": 6000, "test_rows": 4000}, "split": SKEWED, "train": {"fraction": 0.5}}
        for title, noise in NOISES.items():
            yield title, "cifar10", [name for name in METHODS if name != "ggeur"], common | {"noise": noise}
        # FedNoRo, FedELC and FedCorr were made for milder skew, with some sites clean.
        home = {"split": {"kind": "fedcorr"}, "noise": {"kind": "fednoro"}}
        yield "some sites noisy", "cifar10", [name for name in METHODS if name != "ggeur"], common | home
    elif table == "skew":
        tables = {"data": {"train_rows": 10_000}, "split": SKEWED, "train": {"fraction": 0.5}}
        yield "cifar100", "cifar100", METHODS, tables | {"method": {"ggeur": {"per_class": 30}}}
    else:
        methods = [*(name for name in METHODS if name != "ggeur"), *(f"{host}+ggeur" for host in HOSTS)]
        for name in ("digits", "pacs"):
            tables = {"data": {"train_rows": 4000}, "split": BY_DOMAIN, "train": {}}
            yield name, name, methods, tables | {"method": {"ggeur": {"per_class": 250}}}


def cell(rows: list[dict[str, Any]]) -> str:
    scores = [100 * row["last_rounds_accuracy"] for row in rows if row["status"] == "done"]
    if len(scores) < len(rows):
        return f"{len(rows) - len(scores)} diverged"
    return (
        f"{statistics.mean(scores):.1f}" + (f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else "")
        if scores
        else ""
    )


def main(data: Path, out: Path, only: list[str] | None, seeds: int) -> None:
    columns: dict[str, list[dict[str, Any]]] = {}
    for table in only or ("noise", "skew", "domains"):
        for title, dataset, methods, tables in cases(table):
            study = tables | {"methods": methods, "seeds": [*range(seeds)], "model": MODEL}
            settings = {f"data.{part}": data / "embeddings" / dataset / f"{part}.parquet" for part in ("train", "test")}
            rows = fedgeom.run(
                study, out=out / "baselines" / title.replace(" ", "-"), settings=settings | {"train.rounds": ROUNDS}
            )
            columns[title] = [row for row in rows if row["seed"] < seeds]
    methods = dict.fromkeys(row["method"] for rows in columns.values() for row in rows)
    lines = [[name, *(cell([r for r in rows if r["method"] == name]) for rows in columns.values())] for name in methods]
    show(["Method", *columns], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("benchmark-output"))
    parser.add_argument("--only", action="append", choices=("noise", "skew", "domains"))
    parser.add_argument("--seeds", type=int, default=3)
    main(**vars(parser.parse_args()))
