"""The other pieces of work that are timed. Each runs in a process of its own, in an empty folder."""

import io
import os
import resource
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import NOISES, SKEWED, Bench, Tables
from measuring import Figures, timed

import fedgeom
from fedgeom.config.study import Study
from fedgeom.pipeline.partition import Partitions
from fedgeom.utils.progress import Progress

ENCODER = "facebook/dinov2-small"
IMAGES = 96
COMPARED_IMAGES = 800
QUIET = {"report": {"pages": False, "papers": False}}


def _noisy(data: str, dataset: str) -> Tables:
    return Bench(Path(data), Path(), 1).study(dataset, {"split": SKEWED, "noise": NOISES["global pairflip"]})


def fedjoint(data: str, dataset: str) -> Figures:
    """The whole of `run`. cleanlab's time leaves out reading the files, splitting them and writing results."""
    import torch  # noqa: F401 (neither side's time includes importing its libraries)

    seconds, (row,) = timed(lambda: fedgeom.run(_noisy(data, dataset), out="out", progress=False))
    return {"seconds": seconds, "accuracy": row["accuracy"]}


def cleanlab(data: str, dataset: str) -> Figures:
    from pooled_cleanlab import scores

    partition = Partitions(Progress(False)).of(Study(_noisy(data, dataset), Path()).runs()[0])
    seconds, found = timed(lambda: scores(partition, 0))
    return {"seconds": seconds, "accuracy": found["accuracy"]}


def _images(data: str, start: int, count: int) -> pa.Table:
    return pq.read_table(Path(data, "images", "office_caltech10", "train.parquet")).slice(start, count)


def embed(data: str, precision: str) -> Figures:
    """A first call makes the imports. The second still loads the encoder, checks it and fills the cache."""
    for name, table in {"first": _images(data, IMAGES, 2), "images": _images(data, 0, IMAGES)}.items():
        pq.write_table(table, f"{name}.parquet")
    options = {
        "out": "out.parquet",
        "encoder": ENCODER,
        "settings": {"encoder.precision": precision},
        "progress": False,
    }
    fedgeom.embed("first.parquet", **options)
    seconds, _ = timed(lambda: fedgeom.embed("images.parquet", **options))
    return {"seconds": seconds, "length": _mean_length(np.array(pq.read_table("out.parquet")["embedding"].to_pylist()))}


def transformers_loop(data: str, batch_size: int) -> Figures:
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel

    def encode(table: pa.Table) -> np.ndarray:
        processor, model = AutoImageProcessor.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()
        found = []
        for batch in table.to_batches(batch_size):
            images = [Image.open(io.BytesIO(own["bytes"])).convert("RGB") for own in batch["image"].to_pylist()]
            with torch.inference_mode():
                found.append(model(**processor(images, return_tensors="pt")).pooler_output.clone())
        return torch.cat(found).numpy()

    encode(_images(data, IMAGES, 2))
    seconds, vectors = timed(lambda: encode(_images(data, 0, IMAGES)))
    return {"seconds": seconds, "length": _mean_length(vectors)}


def _mean_length(vectors: np.ndarray) -> float:
    return float(np.linalg.norm(vectors, axis=1).mean())


def precision_of(data: str, precision: str) -> Figures:
    """How near a fast precision's embeddings are to float32's, and the accuracy of fedjoint on each.

    The images are CIFAR-10's, at 112 pixels. Half are dealt to two sites, and the others are the test.
    """
    images = pq.read_table(Path(data, "images", "cifar10", "test.parquet")).slice(0, COMPARED_IMAGES)
    pq.write_table(images, "images.parquet")
    vectors, predicted = [], []
    for kind in ("float32", precision):
        settings = {"encoder.precision": kind}
        fedgeom.embed("images.parquet", out="out.parquet", image_size=112, settings=settings, progress=False)
        table = pq.read_table("out.parquet")
        x, y = np.array(table["embedding"].to_pylist()), np.array(table["label"].to_pylist())
        sites = {"north": (x[::4], y[::4]), "south": (x[2::4], y[2::4])}
        model = fedgeom.fit(sites, out=kind, settings={"report.pages": False}, progress=False).model
        vectors.append(x / np.linalg.norm(x, axis=1, keepdims=True))
        predicted.append(model.predict(x[1::2]))
    cosines = (vectors[0] * vectors[1]).sum(1)
    exact, fast = (float(np.mean(labels == y[1::2])) for labels in predicted)
    agreement = float(np.mean(predicted[0] == predicted[1]))
    return {"mean": cosines.mean(), "least": cosines.min(), "exact": exact, "fast": fast, "agreement": agreement}


def study_on_ray(data: str, workers: int) -> Figures:
    """All of it: reading the data, starting Ray, and each worker's imports."""
    tables = {"methods": ["fedavg", "sce", "fedrg", "fedjoint"], "data": {"train_rows": 6000}, "train": {"rounds": 100}}
    study = Bench(Path(data), Path(), 4).study(
        "cifar10", tables | {"split": SKEWED, "noise": NOISES["global pairflip"]}
    )
    seconds, rows = timed(
        lambda: fedgeom.run(study, out="out", engine="ray", workers=workers, progress=False), perf_counter
    )
    return {"seconds": seconds, "accuracy": float(np.mean([row["accuracy"] for row in rows]))}


def command(_: str, status: int, *arguments: str) -> Figures:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run([sys.executable, *arguments], capture_output=True, check=False)  # Caches files and bytecode.
    Path("study.toml").write_text('[data]\ntrain = "train.parquet"\n[train]\nrouns = 5\n')
    seconds, done = timed(
        lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=False), _childrens_cpu_time
    )
    assert done.returncode == status, done.stderr
    return {"seconds": seconds}


def _childrens_cpu_time() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def generated(_: str, method: str, rows: int, sites: int, classes: int, width: int) -> Figures:
    """The whole of `run`, from a Parquet file to the audits, on Gaussian classes with a fifth of the labels wrong."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((classes, width), np.float32) * 5 / width**0.5

    def part(count: int) -> pa.Table:
        y = rng.integers(classes, size=count)
        x = (centres[y] + rng.standard_normal((count, width), np.float32)).astype(np.float16)
        return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), width), "label": y})

    pq.write_table(test := part(5000), "test.parquet")
    with pq.ParquetWriter("train.parquet", test.schema, use_dictionary=False) as writer:
        for _block in range(rows // 10_000):
            writer.write_table(part(10_000))
    study = QUIET | {
        "methods": [method],
        "data": {"train": "train.parquet", "test": "test.parquet"},
        "split": {"kind": "iid", "sites": sites},
        "noise": {"kind": "symmetric", "rate": 0.2},
        "train": {"rounds": 10},
    }
    seconds, (row,) = timed(lambda: fedgeom.run(study, out="out", progress=False))
    return {"seconds": seconds, "accuracy": row["accuracy"]}


def many_rounds(data: str, method: str) -> Figures:
    """Resident memory in MB, after a tenth of the rounds and after all. It reads Linux's /proc."""
    from fedgeom.pipeline.local_trainer import LocalTrainer

    sizes, score = [], LocalTrainer.score

    def noting_the_size(*given: Any) -> Any:
        sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) / 256)
        return score(*given)

    LocalTrainer.score = noting_the_size
    tables = {"methods": [method], "data": {"train_rows": 1000, "test_rows": 500}, "train": {"rounds": 1000}}
    tables |= {"split": {"kind": "iid", "sites": 10}, "noise": NOISES["global pairflip"]}
    fedgeom.run(Bench(Path(data), Path(), 1).study("cifar10", tables), out="out", progress=False)
    return {"early": sizes[99], "late": sizes[-1]}
