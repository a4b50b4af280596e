"""From four folders of images with 30% misfiled, to a model and audits; the same again from the cache; and ONNX.

    python benchmarks/folders.py DATA [--out DIR] [--seed N] [FLAGS FOR FIT]

DATA holds images/office_caltech10/{train,test}.parquet; docs/results.md says how to build it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
from PIL import Image

import fedgeom

MISFILED = 0.3


def write_folders(source: Path, folder: Path, seed: int) -> dict[str, set[str]]:
    """Returns the ids of each site's misfiled images. A file's name says nothing of its class."""
    train, test = (pq.read_table(source / f"{part}.parquet").to_pylist() for part in ("train", "test"))
    classes, rng = sorted({row["label"] for row in train}), np.random.default_rng(seed)
    files = {f"holdout/{row['label']}/{number}.jpg": row for number, row in enumerate(test)}
    misfiled: dict[str, set[str]] = {}
    for site in sorted({row["domain"] for row in train}):
        rows = [row for row in train if row["domain"] == site]
        moved = set(rng.choice(len(rows), round(MISFILED * len(rows)), replace=False))
        for number, row in enumerate(rows):
            label = rng.choice([name for name in classes if (name != row["label"]) == (number in moved)])
            files[f"{site}/{label}/{number}.jpg"] = row
            if number in moved:
                misfiled.setdefault(site, set()).add(f"{label}/{number}.jpg")
    for name, row in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(row["image"]["bytes"])
    return misfiled


def timed_fit(folder: Path, sites: list[str], out: str, flags: list[str]) -> float:
    command = [sys.executable, "-m", "fedgeom", "fit", *sites, "--test", "holdout", "--out", out, *flags]
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True)
    return time.perf_counter() - began


def export_gap(run: fedgeom.Run, folder: Path) -> float:
    """The largest difference between onnxruntime's probabilities and those of a copy of the model."""
    model = fedgeom.load(shutil.copytree(run.folder / "model", folder / "copied"))
    model.export(folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    paths = sorted(folder.glob("holdout/*/*.jpg"))[::10]
    exported = [session.run(None, {"pixels": np.array(Image.open(path).convert("RGB"))[None]})[0][0] for path in paths]
    return np.abs(model.predict_proba(paths) - exported).max()


def main(data: Path, folder: Path, seed: int, flags: list[str]) -> None:
    os.environ["FEDGEOM_CACHE"] = str(folder / "cache")
    misfiled = write_folders(data / "images" / "office_caltech10", folder, seed)
    first, second = (timed_fit(folder, list(misfiled), out, flags) for out in ("first", "second"))
    run = fedgeom.Run(folder / "first")
    flagged = {(site, row["id"]) for site in misfiled for row in run.audit(site) if row["flagged"]}
    wrong = {(site, name) for site, names in misfiled.items() for name in names}
    print(f"\nTest accuracy: {run.summary['test']['accuracy']:.1%}")
    print(f"Flag F1: {2 * len(flagged & wrong) / (len(flagged) + len(wrong)):.3f}")
    print(f"Second fit: {second / first:.1%} of the first's time ({second:.0f} s of {first:.0f} s)")
    print(f"ONNX against predict, on a tenth of the test images: {export_gap(run, folder):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, help="A new folder to keep the images and runs in.")
    parser.add_argument("--seed", type=int, default=0, help="Decides which images are misfiled.")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.data, (arguments.out or Path(scratch)).absolute(), arguments.seed, flags)
