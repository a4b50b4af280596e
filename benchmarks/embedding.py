"""`fedgeom embed` against the stored embeddings, and against the bare encoder on ready tensors.

    python benchmarks/embedding.py DATA [--part train|test]

DATA holds images/cifar10 and embeddings/cifar10; docs/results.md says how to build it. The command is timed
whole, from start-up to the written file, with an empty cache. The bare encoder is timed before and after it,
at its best batch size.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import transformers

SIZE = 112
BATCH_SIZES = (8, 16, 32, 64)


def bare_rate(model: torch.nn.Module, batch_size: int, images: int) -> float:
    pixels = torch.randn(batch_size, 3, SIZE, SIZE)
    with torch.inference_mode():
        model(pixel_values=pixels)
        began = time.perf_counter()
        for _ in range(images // batch_size):
            model(pixel_values=pixels)
    return images / (time.perf_counter() - began)


def unit_embeddings(path: Path) -> np.ndarray:
    vectors = np.stack(pq.read_table(path)["embedding"].to_numpy(zero_copy_only=False)).astype(np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main(data: Path, part: str, scratch: Path) -> None:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    best = max(BATCH_SIZES, key=lambda size: bare_rate(model, size, 192))
    before = bare_rate(model, best, 768)
    source, out = data / "images" / "cifar10" / f"{part}.parquet", scratch / "embeddings.parquet"
    command = [sys.executable, "-m", "fedgeom", "embed", source, "--out", out, "--image-size", str(SIZE)]
    began = time.perf_counter()
    subprocess.run(command, check=True, env=os.environ | {"FEDGEOM_CACHE": str(scratch), "CUDA_VISIBLE_DEVICES": ""})
    seconds = time.perf_counter() - began
    after = bare_rate(model, best, 768)

    ours = unit_embeddings(out)
    stored = unit_embeddings(data / "embeddings" / "cifar10" / f"{part}.parquet")[: len(ours)]
    rate = len(ours) / seconds
    print(f"Least cosine to the stored embedding, of {len(ours):,}: {(ours * stored).sum(1).min():.6f}")
    print(f"Images a second: embed {rate:.1f}; bare encoder {before:.1f} before and {after:.1f} after (batch {best})")
    print(f"Speed: {2 * rate / (before + after):.0%} of the bare encoder's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=("train", "test"), default="train")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.data, arguments.part, Path(folder))
