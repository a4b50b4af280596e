"""ResNet-18's embeddings of a few images, to show whether a result depends on DINOv2. They are made on first use."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
from common import Bench

import fedgeom

ENCODER = "timm/resnet18.a1_in1k"
IMAGE_SIZES = {"cifar10": 96, "digits": 64}
MOST_ROWS = 2000


def with_resnet(bench: Bench, dataset: str) -> Bench:
    """Return a bench whose data folder has the embeddings of the set's first training and test images."""
    data = bench.out.parent / "resnet18"
    for name in ("train.parquet", "test.parquet"):
        if not (target := data / "embeddings" / dataset / name).exists():
            with TemporaryDirectory() as folder:
                images = pq.read_table(bench.data / "images" / dataset / name).slice(0, MOST_ROWS)
                pq.write_table(images, first := Path(folder) / name)
                fedgeom.embed(first, out=target, encoder=ENCODER, image_size=IMAGE_SIZES[dataset])
    return replace(bench, data=data)
