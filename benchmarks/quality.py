"""How good fedjoint's model and audit are, on every set and kind of noise, beside pooled cleanlab.

    python benchmarks/quality.py DATA [--out DIR] [--only PART]... [--seeds N] [--peer-seeds N]

DATA holds embeddings/<set>/{train,test}.parquet, or for elpv and pneumonia images/<set>/ in the same form;
docs/results.md says how to build it. It needs the extra `[peers]`.
Finished runs are kept in --out, so the command resumes. --peer-seeds 0 leaves the peers out.

The parts that end in `confirmation` are set aside. Look at them only to confirm a finished change.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import sites_alone
from cases import FIRST_ROWS, Case, by_domain, cifar10, cifar100
from common import NOISES, Bench, Runs, show
from field_cases import clean_sketches, field_cases, field_cases_set_aside
from pooled_cleanlab import cleanlab_runs

import fedgeom
from fedgeom.config.study import Study
from fedgeom.data.synthetic.noise import NOISES as NOISE_MODELS
from fedgeom.outputs.audit_csv import read_audit
from fedgeom.outputs.run_folder import RunFolder
from fedgeom.pipeline.partition import Partitions
from fedgeom.utils.progress import Progress

QUICK = {"report.pages": False, "report.gains": False}
GLOBAL = ("clean", "global symmetric", "global pairflip")
Columns = dict[str, np.ndarray]


class Row(NamedTuple):
    p_wrong: float
    flagged: bool
    wrong: bool
    verdict: str
    """That on the row's site."""


def on_all_rows(case: Case, **data: int) -> Case:
    return case._replace(split=f"{case.split} whole", tables=case.tables | {"data": data})


def main_cases() -> Iterator[Case]:
    yield from (cifar10("skewed", labels) for labels in (*NOISES, "human worst"))
    yield from (cifar10("even", labels) for labels in (*GLOBAL, "human worst", "human aggregate"))
    yield from (by_domain(name, labels) for name in ("pacs", "digits") for labels in GLOBAL)


def large_cases() -> Iterator[Case]:
    yield from (on_all_rows(cifar100(labels)) for labels in GLOBAL)
    yield on_all_rows(cifar10("skewed", "global pairflip"), test_rows=FIRST_ROWS["test_rows"])


def confirmation_cases() -> Iterator[Case]:
    """A set, a labeller and the kinds of noise that had no part in designing the method."""
    yield from (by_domain("office_caltech10", labels) for labels in GLOBAL)
    yield from (cifar10(split, "human random1") for split in ("skewed", "even"))
    kinds = [kind for kind in NOISE_MODELS if kind not in ("none", "symmetric", "pairflip")]
    for base in (cifar10("even", "clean"), by_domain("office_caltech10", "clean")):
        yield from (base._replace(labels=kind, tables=base.tables | {"noise": {"kind": kind}}) for kind in kinds)


def audited(bench: Bench, case: Case, runs: Runs) -> Iterator[dict[str, list[Row]]]:
    """Yield, for each run, the audited rows of each site."""
    partitions = Partitions(Progress(False))
    for run, path in zip(Study(bench.study(case.dataset, case.tables), Path()).runs(), runs.folders, strict=True):
        partition, folder = partitions.of(run), RunFolder(path)
        wrong = dict(zip(partition.train.text["id"], partition.labels != partition.truth, strict=True))
        yield {
            site["name"]: [
                Row(row["p_wrong"], row["flagged"], wrong[row["id"]], site["trust"]["verdict"])
                for row in read_audit(folder.audit(site["name"]), site["samples"])
            ]
            for site in folder.read_summary()["sites"]
        }


def calibration_error(p_wrong: np.ndarray, wrong: np.ndarray) -> float:
    """Over ten bins of equal width."""
    return np.abs(np.bincount((10 * p_wrong).astype(int).clip(max=9), p_wrong - wrong)).sum() / len(wrong)


def pair(runs: Runs) -> str:
    if not runs.values("detection_f1"):
        return f"{runs.mean():.1f}, {runs.mean('flagged_share'):.1f}% flagged"
    return f"{runs.mean():.1f}, {runs.mean('detection_f1', 1):.3f}"


def alone(peers: Bench, case: Case) -> str:
    return pair(peers.score(f"{case.title} alone", case.dataset, case.tables, sites_alone.scores))


def compare(bench: Bench, peers: Bench, cases: Iterator[Case], with_alone: bool = False) -> None:
    """Show fedjoint on these cases beside cleanlab, and perhaps each site alone, and then how right its flags were."""
    lines, sites = [], []
    for case in cases:
        ours, errors = bench.run(case.title, case.dataset, ["fedjoint"], case.tables)["fedjoint"], []
        for by_site in audited(bench, case, ours):
            p_wrong, _, wrong, _ = map(np.array, zip(*chain(*by_site.values()), strict=True))
            errors.append(calibration_error(p_wrong, wrong))
            sites += by_site.values()
        lines.append([*case[:3], pair(ours), f"{fmean(errors):.3f}"])
        if peers.seeds:
            lines[-1] += [pair(cleanlab_runs(peers, case.title, case.dataset, case.tables))]
            lines[-1] += [alone(peers, case)] if with_alone else []
    header = ["Data", "Sites", "Labels", "fedjoint", "Calibration error", "cleanlab, pooled", "Each site alone"]
    show(header[: len(lines[0])], lines)
    show_verdicts(sites)


def show_verdicts(sites: list[list[Row]]) -> None:
    """Show how many flags were right under each verdict, in all and at the worst site that has 20 or more."""
    lines = []
    for verdict in sorted({rows[0].verdict for rows in sites}):
        flags = [[row.wrong for row in rows if row.flagged] for rows in sites if rows[0].verdict == verdict]
        every, shares = [*chain(*flags)], [fmean(at_site) for at_site in flags if len(at_site) >= 20]
        right = [f"{fmean(every):.0%}" if every else "", f"{min(shares):.0%}" if shares else ""]
        lines.append([verdict, str(len(flags)), f"{len(every):,}", *right])
    show(["Verdict", "Sites", "Flags", "Right", "At the worst site"], lines)


def sketches(bench: Bench, _: Bench) -> None:
    """Show how many of 100 clean sketches are flagged beside three careless sites, in each of ten draws."""
    draws = []
    for case in (clean_sketches(bench, draw) for draw in range(10)):
        draws += audited(bench, case, bench.run(case.title, case.dataset, ["fedjoint"], case.tables)["fedjoint"])
    show(["Sketches flagged"], [[", ".join(str(sum(row.flagged for row in sites["sketch"])) for sites in draws)]])
    show_verdicts([rows for sites in draws for rows in sites.values()])


def columns_of(bench: Bench, dataset: str) -> Columns:
    table = pq.read_table(bench.data / "embeddings" / dataset / "train.parquet")
    embedding = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1).astype(np.float32)
    labels = (name for name in ("label", "coarse_label") if name in table.column_names)
    return {"embedding": embedding} | {name: np.array(table[name].to_pylist()) for name in labels}


def audit_of(x: np.ndarray, labels: np.ndarray, sites: int) -> Columns:
    """By `fit`, with the rows dealt out in turn. The columns are in the order of the rows."""
    data = {"embedding": x, "label": labels, "site": np.arange(len(x)) % sites}
    with tempfile.TemporaryDirectory() as out:
        run = fedgeom.fit([data], out=out, site_column="site", settings=QUICK, progress=False)
        rows = sorted((row for site in range(sites) for row in run.audit(str(site))), key=lambda row: int(row["id"]))
    return {name: np.array([row[name] for row in rows]) for name in ("flagged", "fault")}


def hard_cases(bench: Bench, _: Bench) -> None:
    cifar, others = columns_of(bench, "cifar10"), columns_of(bench, "cifar100")
    x, labels = cifar["embedding"], cifar["label"]
    alike = ("vehicles", "carnivores", "mammals", "herbivores", "reptiles")
    foreign = others["embedding"][[not any(word in group for word in alike) for group in others["coarse_label"]]]
    found: dict[str, list[float]] = {}
    for seed in range(bench.seeds):
        rng = np.random.default_rng(100 + seed)
        counts = {"cat": 2880, "dog": 120}
        rows = rng.permutation(
            np.concatenate([rng.choice(np.flatnonzero(labels == each), n, False) for each, n in counts.items()])
        )
        is_dog, wrong = labels[rows] == "dog", rng.random(len(rows)) < 0.05
        flagged = audit_of(x[rows], np.where(is_dog ^ wrong, "dog", "cat"), 3)["flagged"]
        small, mixed, strays = rng.choice(len(x), 180, False), x[:6000].copy(), rng.random(6000) < 0.03
        mixed[strays] = rng.choice(foreign, strays.sum(), False)
        marked = audit_of(mixed, labels[:6000], 10)["fault"] == "no-class"
        figures = {
            "Cat or dog, 4% positives, 5% noise: correct positives flagged": flagged[is_dog & ~wrong].mean(),
            "The same: wrong labels flagged": flagged[wrong].mean(),
            "Three sites of 60 clean rows: flagged": audit_of(x[small], labels[small], 3)["flagged"].mean(),
            "3% of cifar10 replaced by other objects from cifar100: those marked": marked[strays].mean(),
            "The same: other rows marked": marked[~strays].mean(),
        }
        for name, value in figures.items():
            found.setdefault(name, []).append(value)
    show(["Case", "Share"], [[name, f"{fmean(values):.2%}"] for name, values in found.items()])


PARTS: dict[str, Callable[[Bench, Bench], None]] = {
    "main": lambda *both: compare(*both, main_cases()),
    "field": lambda ours, peers: compare(ours, peers, field_cases(ours), with_alone=True),
    "sketches": sketches,
    "hard": hard_cases,
    "large": lambda *both: compare(*both, large_cases()),
    "confirmation": lambda *both: compare(*both, confirmation_cases()),
    "field-confirmation": lambda ours, peers: compare(ours, peers, field_cases_set_aside(ours), with_alone=True),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("benchmark-output"))
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-seeds", type=int, default=3)
    arguments = parser.parse_args()
    ours = Bench(arguments.data, arguments.out / "quality", arguments.seeds)
    for part in arguments.only or PARTS:
        PARTS[part](ours, replace(ours, seeds=arguments.peer_seeds))
