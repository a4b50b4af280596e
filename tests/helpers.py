"""Small data sets, the real command line, and a federation whose messages can be inspected."""

import csv
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedgeom.core.checkpoint import Checkpoint
from fedgeom.core.closing import audit_in
from fedgeom.core.progress import Progress
from fedgeom.core.record import encode
from fedgeom.core.runner import Runner
from fedgeom.core.samples import Samples
from fedgeom.core.stage import model_of
from fedgeom.engines.local import LocalEngine
from fedgeom.lazy import torch
from fedgeom.methods.base import Task
from fedgeom.models.heads import Head
from fedgeom.study.federation import Federations
from fedgeom.study.study import Study
from fedgeom.train.settings import TrainSettings

ANIMALS = np.array(["ant", "bee", "cat", "dog", "eel", "fox"])
TINY_NETWORK = f"{Path(__file__).with_name('tiny_networks.py')}:with_batchnorm"
FROM_PIXELS = {"model.name": TINY_NETWORK, "model.image_size": 8}


def blobs(rows=300, classes=4, width=8, seed=0, distance=4.0):
    """Gaussian classes, whose centres are the same for every seed."""
    centres = distance * np.linalg.qr(np.random.default_rng(99).normal(size=(width, width)))[0]
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % classes)
    return {"embedding": (centres[y] + rng.normal(size=(rows, width))).astype("f4"), "label": ANIMALS[y]}


def swatches(rows=300, classes=4, seed=0, size=8):
    """Grainy images, in a colour for each class."""
    colours = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200), (200, 200, 40), (40, 200, 200), (90, 90, 90)])
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % classes)
    images = colours[y][:, None, None] + rng.normal(0, 15, (rows, 1, 1, 3)) + rng.normal(0, 20, (rows, size, size, 3))
    return {"image": images.clip(0, 255).astype(np.uint8), "label": ANIMALS[y]}


def take(columns, rows):
    return {name: column[rows] for name, column in columns.items()}


def write_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **columns)
    else:
        pq.write_table(pa.table({name: list(column) for name, column in columns.items()}), path)
    return path


def cli(*arguments, status=0, cwd=None):
    command = [str(Path(sys.executable).with_name("fedgeom")), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def contents(folder):
    """Every file's bytes, but for the time that a run took."""
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("[!.]*") if p.is_file()}
    for name in files:
        if name.endswith("summary.json"):
            files[name] = json.loads(files[name]) | {"seconds": None}
    files.pop("results.csv", None)
    return files


def same(first, second):
    return encode(first) == encode(second)


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(torch.as_tensor(actual).detach()), expected, rtol=0, atol=tolerance)


def samples_of(x, y):
    x = torch.as_tensor(np.asarray(x), dtype=torch.float32)
    return Samples(x, torch.as_tensor(np.asarray(y)), groups=torch.arange(len(x)))


def task_for(samples, classes, head=None, domains=None, **train):
    width = next(iter(samples.values())).x.shape[1]
    names = tuple(map(str, range(classes)))
    return Task(tuple(samples), names, (width,), head or Head(), TrainSettings(**train), domains)


class Recorder(LocalEngine):
    """Keeps every message, and every saved version of the sites' memories."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.log = []

    def exchange(self, requests):
        responses = list(super().exchange(requests))
        self.log += zip(requests, responses, strict=True)
        return iter(responses)

    def prune(self, versions):
        pass


class Onlooker:
    def __init__(self):
        self.models = []

    def score(self, model):
        self.models.append(model)
        return {}

    def advanced(self, ledger):
        pass

    saved = advanced


@dataclass
class Trace:
    stages: list
    state: dict
    ledger: object
    engine: Recorder
    models: list

    @property
    def model(self):
        return model_of(self.stages, self.state)

    def memory(self, site):
        return self.engine.memory(site, self.ledger.sites[site])

    def audit(self, site):
        return audit_in(self.memory(site))

    def messages(self, stage):
        return [(request, response) for request, response in self.engine.log if request.stage == stage]


def run_stages(stages, samples, folder=Path("never-written"), seed=0, stack=False, save_every=float("inf")):
    engine, checkpoint, onlooker = (
        Recorder(samples, stages, seed, folder, stack),
        Checkpoint(folder),
        Onlooker(),
    )
    state = Runner(stages, list(samples), seed, engine, checkpoint, onlooker, save_every).run()
    return Trace(stages, state, checkpoint.ledger, engine, onlooker.models)


def build(tables, settings=None):
    """The stages and the sites' samples of a study's one run."""
    (run,) = Study(tables, Path()).with_overrides(settings or {}).runs()
    federation = Federations(Progress(False)).of(run)
    return run.recipe.stages(federation.task(run)), {site: federation.samples(site) for site in federation.rows}


def simulate(method, settings=None, data=None, **options):
    tables = {
        "methods": [method],
        "data": {"train": data or (swatches() if "model.image_size" in (settings or {}) else blobs())},
        "split": {"kind": "dirichlet", "sites": 4, "alpha": 1.0},
        "noise": {"kind": "symmetric", "rate": 0.2},
        "train": {"rounds": 4, "batch_size": 32},
    }
    return run_stages(*build(tables, settings), **options)
