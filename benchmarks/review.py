"""What reviewing by the audit is worth, how well a new batch is audited, and whether the page stays quick.

    python benchmarks/review.py DATA [--rows N] [--only worth|batch|page]

DATA holds embeddings/cifar10; docs/results.md says how to build it. It needs Chromium, and some minutes.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from common import show
from playwright.sync_api import Page, sync_playwright

import fedgeom
from fedgeom.testing.toys import swatches

SITES = 10
REVIEWED = 0.1
KEYS = 100
QUIET: dict[str, Any] = {"progress": False, "settings": {"report.gains": False}}
BATCH_ROWS, BATCH_NOISE = 5000, 0.2


def worth(data: Path, rows: int, out: Path) -> None:
    """Ten even sites have CIFAR-10N's worst labels. The reviewer is simulated, and gives the true ones."""
    table = pq.read_table(data / "embeddings/cifar10/train.parquet").slice(0, rows)
    x, truth, given = (table[name].to_numpy() for name in ("embedding", "label", "label_worst"))
    parts = {f"site-{number}": np.arange(number, len(x), SITES) for number in range(SITES)}
    sites = {name: {"id": held, "embedding": np.stack(x[held]), "label": given[held]} for name, held in parts.items()}
    common: dict[str, Any] = {"test": data / "embeddings/cifar10/test.parquet", **QUIET}
    first, rng = fedgeom.fit(sites, out=out / "first", **common), np.random.default_rng(0)
    orders = {
        "The most suspect": {name: [int(row["id"]) for row in first.audit(name)] for name in sites},
        "At random": {name: rng.permutation(held) for name, held in parts.items()},
        "The most useful": {
            name: [int(row["id"]) for row in sorted(first.audit(name), key=lambda row: -row["benefit"])]
            for name in sites
        },
    }
    lines = [["None", "0", "0", f"{100 * first.summary['test']['accuracy']:.1f}"]]
    for title, order in orders.items():
        names, ids = zip(
            *((n, row) for n, held in order.items() for row in held[: int(REVIEWED * len(held))]), strict=True
        )
        corrections = {"site": list(names), "id": list(ids), "label": truth[list(ids)]}
        summary = fedgeom.fit(sites, corrections=corrections, out=out / title, **common).summary
        fixed, accuracy = summary["review"]["relabelled"], summary["test"]["accuracy"]
        lines.append([title, f"{len(ids):,}", f"{fixed:,}", f"{100 * accuracy:.1f}"])
    show(["Reviewed", "Rows", "Labels fixed", "Test accuracy"], lines)


def batch(data: Path, rows: int, out: Path) -> None:
    """All labels have symmetric noise. The last rows are a new batch, and the others are dealt evenly to nine sites."""
    table, rng = pq.read_table(data / "embeddings/cifar10/train.parquet").slice(0, rows), np.random.default_rng(0)
    x, truth = np.stack(table["embedding"].to_numpy()), np.unique(table["label"].to_numpy(), return_inverse=True)[1]
    wrong = rng.random(len(x)) < BATCH_NOISE
    labels = (truth + wrong * rng.integers(1, 10, len(x))) % 10
    old, new = np.split(np.arange(len(x)), [len(x) - BATCH_ROWS])
    parts = {f"site-{number}": old[number :: SITES - 1] for number in range(SITES - 1)} | {"new": new}
    for name, held in parts.items():
        np.savez(out / f"{name}.npz", id=held, embedding=x[held], label=labels[held])
    *sites, path = (out / f"{name}.npz" for name in parts)
    model, lines = fedgeom.fit(sites, out=out / "old", **QUIET).folder, []
    for title, audited in {
        "A new fit of all sites": lambda: fedgeom.fit([*sites, path], out=out / "all", **QUIET).audit("new"),
        "`audit`": lambda: fedgeom.audit(model, path, out=out / "audit", progress=False)["rows"],
    }.items():
        began = time.process_time()
        flags = [int(row["id"]) for row in audited() if row["flagged"]]
        f1 = 2 * wrong[flags].sum() / (len(flags) + wrong[new].sum())
        lines.append([title, f"{len(flags):,}", f"{f1:.3f}", f"{time.process_time() - began:.1f}"])
    show(["Audited by", "Flags", "F1", "Seconds of CPU"], lines)


def timings(page: Page, path: Path) -> tuple[float, float]:
    """Seconds to open the page, and the median for one decision."""
    began = time.perf_counter()
    page.goto(path.absolute().as_uri())
    opening, presses = time.perf_counter() - began, []
    for _ in range(KEYS):
        began = time.perf_counter()
        page.keyboard.press("a")
        page.evaluate("document.body.offsetHeight")
        presses.append(time.perf_counter() - began)
    return opening, statistics.median(presses)


def quickness(out: Path) -> None:
    lines, times = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for rows in (1000, 100_000):
            settings = {"model.name": "fedgeom.testing.toys:with_batchnorm", "model.image_size": 8, "train.rounds": 1}
            noise = {"noise.kind": "symmetric", "noise.rate": 0.1, "method.fedjoint.fine_tune": False}
            fedgeom.fit({"a": swatches(rows, size=32)}, out=out / str(rows), settings=settings | noise, progress=False)
            path = out / str(rows) / "sites/a/audit.html"
            times.append(timings(browser.new_page(), path))
            lines.append([f"{rows:,}", f"{path.stat().st_size / 1e6:.0f} MB", *(f"{each:.3f}" for each in times[-1])])
    ratios = (f"{large / small:.1f} ×" for small, large in zip(*times, strict=True))
    show(["Rows", "Page", "Seconds to open", "Seconds for a decision"], [*lines, ["Ratio", "", *ratios]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--only", choices=("worth", "batch", "page"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, part in (("worth", worth), ("batch", batch)):
            if arguments.only in (None, name):
                part(arguments.data, arguments.rows, Path(scratch))
        if arguments.only in (None, "page"):
            quickness(Path(scratch))
