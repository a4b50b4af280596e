"""Cases like those of real teams: two hard classes, few rows, a rare class, and a small site unlike the others.

Their tables are drawn from the sets in DATA and written beside the benchmark's output, once.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cases import Case
from common import BY_DOMAIN, Bench, Tables

import fedgeom

FOUR_EVEN = {"kind": "iid", "sites": 4}
PEOPLE = ("baby", "boy", "girl", "man", "woman")


def source(bench: Bench, dataset: str, part: str) -> Path:
    """Return the file with a set's embeddings. A set that DATA has only as images is embedded first."""
    path = bench.data / "embeddings" / dataset / f"{part}.parquet"
    if not path.exists() and not (path := bench.out / "embeddings" / dataset / path.name).exists():
        fedgeom.embed(bench.data / "images" / dataset / path.name, out=path, image_size=112)
    return path


def drawn(bench: Bench, name: str, dataset: str, counts: Mapping[str, int]) -> Tables:
    """Return `[data]` for the first rows of some classes, so many of each, and all their test rows."""
    files = {part: bench.out / "drawn" / name.replace(" ", "-") / f"{part}.parquet" for part in ("train", "test")}
    for part, path in files.items():
        if not path.exists():
            table = pq.read_table(source(bench, dataset, part))
            # Without an image's hash, its fold would follow from how this processor rounded its embedding.
            table = table.select(
                [name for name in ("embedding", "label", "content_hash") if name in table.column_names]
            )
            labels = table["label"].to_numpy()
            rows = [np.flatnonzero(labels == label)[: n if part == "train" else None] for label, n in counts.items()]
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(table.take(np.sort(np.concatenate(rows))), path)
    return files


def at_rates(name: str, data: Tables, *rates: float, split: Tables = FOUR_EVEN) -> Iterator[Case]:
    """Yield a case for each rate of symmetric noise."""
    for rate in rates:
        noise = {"kind": "symmetric", "rate": rate} if rate else {"kind": "none"}
        tables = {"data": data, "split": split, "noise": noise}
        yield Case(
            name, "by domain" if split is BY_DOMAIN else "even", f"{rate:.0%} wrong" if rate else "clean", tables
        )


def whole(bench: Bench, dataset: str) -> Tables:
    return {part: source(bench, dataset, part) for part in ("train", "test")}


def field_cases(bench: Bench) -> Iterator[Case]:
    for name, counts, rates in (
        ("cat or dog", {"cat": 1500, "dog": 1500}, (0, 0.2)),
        ("cat or dog 300 rows", {"cat": 150, "dog": 150}, (0, 0.2)),
        ("cat or 10% dog", {"cat": 2700, "dog": 300}, (0, 0.1)),
    ):
        yield from at_rates(name, drawn(bench, name, "cifar10", counts), *rates)
    yield from at_rates("cifar10 300 rows", whole(bench, "cifar10") | {"train_rows": 300, "test_rows": 4000}, 0, 0.2)
    yield from at_rates("elpv", whole(bench, "elpv"), 0, 0.2, 0.3, split=BY_DOMAIN)
    yield from at_rates("pneumonia", whole(bench, "pneumonia"), 0, 0.1, 0.3)


def field_cases_set_aside(bench: Bench) -> Iterator[Case]:
    """Yield the cases that are only for confirming a finished change."""
    for name, dataset, counts, rates in (
        ("deer or horse 1000 rows", "cifar10", {"deer": 500, "horse": 500}, (0, 0.3)),
        ("five kinds of people", "cifar100", dict.fromkeys(PEOPLE, 200), (0, 0.2)),
        ("three or five", "digits", {"3": 500, "5": 500}, (0, 0.2)),
        ("pneumonia 300 rows", "pneumonia", {"normal": 150, "pneumonia": 150}, (0, 0.2)),
        ("15% pneumonia", "pneumonia", {"normal": 1190, "pneumonia": 210}, (0, 0.1)),
    ):
        yield from at_rates(name, drawn(bench, name, dataset, counts), *rates)
    yield from at_rates("pacs 300 rows", whole(bench, "pacs") | {"train_rows": 300}, 0, 0.2, split=BY_DOMAIN)


def clean_sketches(bench: Bench, draw: int) -> Case:
    """Return pacs without `person`: three careless sites, two of them with a habit, and 100 clean sketches."""
    path = bench.out / "drawn" / "clean-sketches" / f"{draw}.parquet"
    if not path.exists():
        table, rng = pq.read_table(source(bench, "pacs", "train")), np.random.default_rng(draw)
        truth, domain = (table[name].to_numpy() for name in ("label", "domain"))
        sizes = {"photo": 400, "art_painting": 700, "cartoon": 700, "sketch": 100}
        rows = [
            rng.choice(np.flatnonzero((domain == name) & (truth != "person")), n, False) for name, n in sizes.items()
        ]
        table, truth, domain = table.take(rows := np.concatenate(rows)), truth[rows], domain[rows]
        classes, numbers = np.unique(truth, return_inverse=True)
        slips = (rng.random(len(rows)) < 0.05) & (domain != "sketch")
        given = classes[(numbers + slips * rng.integers(1, len(classes), len(rows))) % len(classes)]
        for site, true, called, rate in (("art_painting", "horse", "dog", 0.35), ("cartoon", "giraffe", "horse", 0.25)):
            given[(domain == site) & (truth == true) & (rng.random(len(rows)) < rate)] = called
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table.append_column("given", pa.array(given)), path)
    data = {"train": path, "label_column": "given", "truth_column": "label"}
    return Case("pacs", "with clean sketches", f"draw {draw}", {"data": data, "split": BY_DOMAIN, "seeds": [0]})
