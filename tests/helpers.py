"""Small data sets, the real command line, and a federation whose messages can be inspected."""

import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedgeom.cli import main
from fedgeom.core.record import encode
from fedgeom.core.samples import Samples
from fedgeom.methods.base import Task
from fedgeom.models.heads import Head
from fedgeom.testing.processes import exit_status_of
from fedgeom.testing.toys import ANIMALS, blobs, swatches
from fedgeom.testing.tracing import build, contents, run_stages
from fedgeom.train.settings import TrainSettings
from fedgeom.utils.lazy import torch

__all__ = ["ANIMALS", "blobs", "build", "contents", "run_stages", "swatches"]

TINY_NETWORK = f"{Path(__file__).with_name('tiny_networks.py')}:with_batchnorm"
NO_REPORTS = {"pages": False, "papers": False}
"""For `[report]`. Drawing a study's takes seconds."""
FROM_PIXELS = {"model.name": TINY_NETWORK, "model.image_size": 8}


def take(columns, rows):
    return {name: column[rows] for name, column in columns.items()}


def write_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **columns)
    else:
        pq.write_table(pa.table({name: list(column) for name, column in columns.items()}), path)
    return path


def cli(*arguments, status=0, cwd=None, installed=False, first=None):
    """The command in a process of its own. Unless `installed`, it is forked from one that has made the imports,
    and calls `first` before it begins. A `status` of None accepts any.
    """
    command = [str(Path(sys.executable).with_name("fedgeom")), *map(str, arguments)]
    if installed:
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=600)
    else:
        with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
            code = exit_status_of(_main, command, cwd, first, out.name, err.name)
            done = subprocess.CompletedProcess(command, code, out.read(), err.read())
    assert status in (done.returncode, None), done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _main(command, cwd, first, *outputs):
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    os.chdir(cwd or ".")
    sys.argv = command
    if first:
        first()
    main()


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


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


def simulate(method, settings=None, data=None, **options):
    tables = {
        "methods": [method],
        "data": {"train": data or (swatches() if "model.image_size" in (settings or {}) else blobs())},
        "split": {"kind": "dirichlet", "sites": 4, "alpha": 1.0},
        "noise": {"kind": "symmetric", "rate": 0.2},
        "train": {"rounds": 4, "batch_size": 32},
    }
    return run_stages(*build(tables, settings), **options)
