"""What the benchmarks of accuracy share."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fedgeom
from fedgeom.config.study import Study
from fedgeom.pipeline.partition import Partition, Partitions
from fedgeom.utils.files import write_json
from fedgeom.utils.progress import Progress

NOISES = {
    "clean": {"kind": "none"},
    "global symmetric": {"kind": "symmetric", "scope": "global", "rate": 0.4},
    "global pairflip": {"kind": "pairflip", "scope": "global", "rate": 0.4},
    "local symmetric": {"kind": "symmetric", "scope": "local", "rate": 0.4},
    "local pairflip": {"kind": "pairflip", "scope": "local", "rate": 0.4},
}
SKEWED = {"kind": "dirichlet", "sites": 10, "alpha": 0.1}
BY_DOMAIN = {"kind": "column", "column": "domain"}

Tables = dict[str, Any]


@dataclass(frozen=True)
class Runs:
    """One method's rows of results.csv, a row for each seed."""

    rows: Sequence[dict[str, Any]]
    folder: Path

    def values(self, column: str = "accuracy", scale: int = 100) -> list[float]:
        return [scale * row[column] for row in self.rows if row.get(column) is not None]

    def mean(self, column: str = "accuracy", scale: int = 100) -> float:
        return statistics.fmean(self.values(column, scale))

    def text(self, column: str = "accuracy") -> str:
        values = self.values(column)
        if len(values) < len(self.rows):
            return f"{len(self.rows) - len(values)} diverged"
        return f"{self.mean(column):.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")

    @property
    def folders(self) -> list[Path]:
        """Each run's own folder."""
        return [self.folder / "runs" / row["run"] for row in self.rows]

    def stored(self, name: str) -> list[Any]:
        """The last line of a file in each run's folder."""
        texts = ((folder / name).read_text() for folder in self.folders)
        return [json.loads(text.splitlines()[-1]) for text in texts]


@dataclass(frozen=True)
class Bench:
    data: Path
    out: Path
    seeds: int = 3

    def study(self, dataset: str, tables: Tables) -> Tables:
        files = {part: self.data / "embeddings" / dataset / f"{part}.parquet" for part in ("train", "test")}
        usual = {"seeds": [*range(self.seeds)], "report": {"pages": False, "papers": False}}
        return usual | tables | {"data": files | tables.get("data", {})}

    def folder(self, title: str) -> Path:
        return self.out / "-".join(title.replace(",", "").split())

    def run(self, title: str, dataset: str, methods: Sequence[str], tables: Tables) -> dict[str, Runs]:
        folder = self.folder(title)
        rows = fedgeom.run(self.study(dataset, tables) | {"methods": list(methods)}, out=folder)
        wanted = [row for row in rows if row["seed"] < self.seeds]
        return {name: Runs([row for row in wanted if row["method"] == name], folder) for name in methods}

    def score(self, title: str, dataset: str, tables: Tables, scores: Callable[[Partition, int], Tables]) -> Runs:
        """Return what a peer `scores` on each seed's partition. The results are kept, as those of runs are."""
        folder, partitions, rows = self.folder(title), Partitions(Progress(False)), []
        for run in Study(self.study(dataset, tables), Path()).runs():
            kept = folder / f"seed-{run.seed}.json"
            if not kept.exists():
                write_json(kept, scores(partitions.of(run), run.seed))
            rows.append(json.loads(kept.read_text()))
        return Runs(rows, folder)


def table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def show(header: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    print(table(header, lines), end="\n\n", flush=True)
