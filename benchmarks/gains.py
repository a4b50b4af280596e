"""What each site gains, how good the out-of-fold estimates of it are, and what `--abstain` marks.

    python benchmarks/gains.py DATA [adapted] [estimates] [abstention] [private] [cost] [--seeds N]

DATA holds the sets of docs/results.md. One that it has only as images is embedded first. All parts take some minutes.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from common import show

import fedgeom

Rows = dict[str, np.ndarray]
MODELS = ("alone", "shared", "adapted")
EVEN_SITES = 4
ESTIMATED = [
    ("pacs", 300, "none", 0),
    ("pacs", 300, "symmetric", 0.3),
    ("pacs", 700, "pairflip", 0.2),
    ("digits", 600, "symmetric", 0.2),
    ("cifar10", 100, "symmetric", 0.2),
    ("cifar10", 1000, "pairflip", 0.4),
    ("elpv", 400, "none", 0),
    ("elpv", 400, "symmetric", 0.2),
    ("pneumonia", 300, "symmetric", 0.3),
]
"""The set, the rows at each site, and the kind and rate of noise."""


class Lab:
    """Reads the sets, and fits in folders under `out`."""

    def __init__(self, data: Path, out: Path, seeds: int) -> None:
        self.data, self.out, self.seeds, self._numbers = data, out, range(seeds), count()
        self.read = cache(self._read)

    def _read(self, name: str, part: str) -> Rows:
        path = self.data / "embeddings" / name / f"{part}.parquet"
        if not path.exists():
            path = self.out / f"{name}-{part}.parquet"
            fedgeom.embed(self.data / "images" / name / f"{part}.parquet", out=path, image_size=112)
        table = pq.read_table(path)
        labels = table["label"].to_numpy()
        domains = table["domain"].to_numpy() if "domain" in table.column_names else np.arange(len(labels)) % EVEN_SITES
        return {"embedding": np.stack(table["embedding"].to_numpy()), "label": labels, "domain": domains.astype(str)}

    def fit(
        self, sites: dict[str, Rows], tests: dict[str, Rows] | None = None, gains: bool = True, **privacy: Any
    ) -> fedgeom.Run:
        settings = {"report.pages": False, "report.gains": gains} | {f"privacy.{k}": v for k, v in privacy.items()}
        return fedgeom.fit(
            sites, site_tests=tests, out=self.out / str(next(self._numbers)), settings=settings, progress=False
        )


def take(rows: Rows, which: Any) -> Rows:
    return {name: rows[name][which] for name in ("embedding", "label")}


def draw(whole: Rows, size: int, noise: str, rate: float, seed: int) -> tuple[dict[str, Rows], dict[str, Rows]]:
    """Return `size` rows of each domain with noisy labels, and up to 2,000 others of each with their true labels."""
    rng, sites, others = np.random.default_rng(seed), {}, {}
    classes = np.unique(whole["label"])
    for domain in np.unique(whole["domain"]).tolist():
        rows = rng.permutation(np.flatnonzero(whole["domain"] == domain))
        site, others[domain] = take(whole, rows[:size]), take(whole, rows[size : size + 2000])
        wrong = rng.random(len(site["label"])) < rate
        steps = wrong * (1 if noise == "pairflip" else rng.integers(1, len(classes), len(wrong)))
        sites[domain] = site | {"label": classes[(classes.searchsorted(site["label"]) + steps) % len(classes)]}
    return sites, others


def figures(run: fedgeom.Run) -> list[dict[str, Any]]:
    return [site["accuracy"] for site in run.summary["sites"]]


def adapted(lab: Lab) -> None:
    """Each domain is a site with 300 clean rows, and is tested on its part of the test set."""
    lines = []
    for name in ("pacs", "digits"):
        test = lab.read(name, "test")
        tests = {domain: take(test, test["domain"] == domain) for domain in np.unique(test["domain"]).tolist()}
        runs = [figures(lab.fit(draw(lab.read(name, "train"), 300, "none", 0, seed)[0], tests)) for seed in lab.seeds]
        values = 100 * np.array([[[site[key] for key in (*MODELS, "gain")] for site in run] for run in runs])
        for site, by_seed in (*zip(tests, values.swapaxes(0, 1), strict=True), ("mean", values.mean(1))):
            *accuracies, gain = by_seed.mean(0)
            lines.append(
                [f"{name}, {site}", *(f"{a:.1f}" for a in accuracies), f"{gain:+.1f}", f"{by_seed[:, 3].min():+.1f}"]
            )
    show(["Site", "Alone", "Shared", "Adapted", "Gain", "In the worst seed"], lines)


def estimates(lab: Lab) -> None:
    """The same run is made without test data and with it. Its labels are true, and its rows unused in training."""
    lines = []
    for name, size, noise, rate in ESTIMATED:
        pairs = []
        for seed in lab.seeds:
            sites, others = draw(lab.read(name, "train"), size, noise, rate, seed)
            pairs += zip(figures(lab.fit(sites)), figures(lab.fit(sites, others)), strict=True)
        errors = 100 * np.array([guess[model] - truth[model] for guess, truth in pairs for model in MODELS])
        intervals = [(guess["intervals"][model], truth[model]) for guess, truth in pairs for model in MODELS]
        gains = [(guess["gain_interval"], truth["gain"]) for guess, truth in pairs]
        in_accuracy, in_gain = (
            f"{sum(low <= truth <= high for (low, high), truth in each)} of {len(each)}" for each in (intervals, gains)
        )
        gain_error = 100 * np.mean([guess["gain"] - truth["gain"] for guess, truth in pairs])
        half = 50 * np.mean([high - low for (low, high), _ in intervals])
        title = f"{name}, {size:,} rows a site, " + (f"{rate:.0%} {noise}" if rate else "clean")
        lines.append(
            [
                title,
                f"{errors.mean():+.1f}",
                f"{np.abs(errors).mean():.1f}",
                f"±{half:.1f}",
                in_accuracy,
                f"{gain_error:+.1f}",
                in_gain,
            ]
        )
    show(["Case", "Mean error", "Mean absolute error", "Interval", "Covers", "Mean error of the gain", "Covers"], lines)


def abstention(lab: Lab) -> None:
    """The foreign images are cifar100's test set. The rate is the default, 5%."""

    def marks(name: str, size: int, rate: float) -> Iterator[list[float]]:
        for seed in lab.seeds:
            model = lab.fit(draw(lab.read(name, "train"), size, "symmetric", rate, seed)[0], gains=False).model
            test = lab.read(name, "test")
            labels, doubts = model.predict_with_doubt(test["embedding"])
            foreign = model.predict_with_doubt(lab.read("cifar100", "test")["embedding"])[1]
            right = labels == test["label"]
            yield [np.mean(doubts != ""), np.mean(foreign != ""), right.mean(), right[doubts == ""].mean()]

    cases = [("cifar10", 5000, 0), ("cifar10", 1500, 0), ("cifar10", 1500, 0.3), ("cifar10", 75, 0)]
    lines = [
        [
            f"{name}, {size:,} rows a site, {rate:.0%} wrong",
            *(f"{v:.1%}" for v in np.mean([*marks(name, size, rate)], 0)),
        ]
        for name, size, rate in (*cases, ("pacs", 1000, 0.1), ("elpv", 900, 0.1))
    ]
    show(["Trained on", "Familiar marked", "Foreign marked", "Accuracy", "On unmarked rows"], lines)


def private(lab: Lab) -> None:
    """At ε = 3 under secure sums, with 20% symmetric noise. The figures are means over the sites and the seeds."""
    lines = []
    for name, size in (("pacs", 700), ("cifar10", 1500), ("cifar10", 200)):
        values = []
        for seed in lab.seeds:
            sites, others = draw(lab.read(name, "train"), size, "symmetric", 0.2, seed)
            run = lab.fit(sites, others, epsilon=3, secure_sums=True)
            for site in run.summary["sites"]:
                doubts = run.site_model(site["name"]).predict_with_doubt(others[site["name"]]["embedding"])[1]
                values.append([*(site["accuracy"][model] for model in MODELS), np.mean(doubts != "")])
        lines.append([f"{name}, {len(sites)} sites of {size:,} rows", *(f"{100 * v:.1f}" for v in np.mean(values, 0))])
    show(["Data", "Alone", "Shared", "Adapted", "Familiar marked"], lines)


def cost(lab: Lab) -> None:
    """The CPU time of `fit` from Python, without imports or pages, with and without `report.gains`."""
    lines = []
    for size in (300, 300, 5000):  # The first pays for the imports, and is not shown.
        sites, seconds = draw(lab.read("cifar10", "train"), size, "symmetric", 0.2, 0)[0], []
        for gains in (False, True):
            began = time.process_time()
            lab.fit(sites, gains=gains)
            seconds.append(f"{time.process_time() - began:.1f} s")
        lines.append([f"cifar10, {len(sites)} sites of {size:,} rows", *seconds])
    show(["Data", "Without", "With"], lines[1:])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (adapted, estimates, abstention, private, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shared_lab = Lab(arguments.data, Path(folder), arguments.seeds)
        for chosen in arguments.parts or parts:
            parts[chosen](shared_lab)
