"""What training from pixels costs, as ratios measured side by side in one run.

    python benchmarks/pixel_speed.py DATA [--model NAME] [--rows N] [--device NAME] [--compile] [--repeats N]

DATA holds images/cifar10/train.parquet; docs/results.md says how to build it. On a GPU, pass
--model resnet18 --rows 10000. --compile puts the tuned path through torch.compile.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import RandAugment

from fedgeom.config.study import Study
from fedgeom.core.checkpoint import Checkpoint
from fedgeom.core.record import size_in_bytes
from fedgeom.core.runner import Runner
from fedgeom.engines.local import LocalEngine
from fedgeom.pipeline.partition import Partitions
from fedgeom.train import views
from fedgeom.utils.progress import Progress

SITES = 2
NEVER_WRITTEN = Path("never-written")


class Federated:
    """A run with no evaluator, in which each call makes one more round."""

    def __init__(self, partitions: Partitions, tables: dict[str, Any], method: str, **pixels: Any) -> None:
        (run,) = Study(tables | {"methods": [method], "pixels": tables["pixels"] | pixels}, Path()).runs()
        partition = partitions.of(run)
        self.task = partition.task(run)
        self.samples = {site: partition.samples(site) for site in self.task.sites}
        self.stages = run.recipe.stages(self.task)
        self.engine = LocalEngine(self.samples, self.stages, 0, NEVER_WRITTEN, stack=True)
        self.checkpoint = Checkpoint(NEVER_WRITTEN)
        self.runner = Runner(self.stages, self.task.sites, 0, self.engine, self.checkpoint, self, float("inf"))
        while not self.checkpoint.ledger.rounds:
            self()

    def __call__(self) -> None:
        self.runner._advance(self.stages[self.checkpoint.ledger.stage])

    def score(self, model: Any) -> dict[str, Any]:
        return {}

    def traffic(self) -> int:
        before, after = self.checkpoint.ledger.rounds[-2:]
        return sum(after[name] - before[name] for name in ("bytes_up", "bytes_down"))

    def kept(self) -> dict[str, int]:
        site = self.task.sites[0]
        memory = self.engine.memory(site, self.checkpoint.ledger.sites[site]).get("train", {})
        return {name: size_in_bytes({name: value}) for name, value in memory.items()}


def bare_loop(like: Federated) -> Callable[[], None]:
    """The same network and batch sizes with nothing federated: no views, no averaging, and inputs made ready."""
    task, device = like.task, like.task.hardware.device
    head = torch.nn.Linear(task.network.width, len(task.classes))
    module = torch.nn.Sequential(task.model.backbone(task.shape[0]), head).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    batches = [
        ((x.to(device) / 64 - 2).permute(0, 3, 1, 2), y.to(device))
        for site in like.samples.values()
        for x, y in zip(site.x.split(task.train.batch_size), site.y.split(task.train.batch_size), strict=True)
        if len(y) > 1
    ]

    def one_pass() -> None:
        for x, y in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(x), y).backward()
            optimizer.step()

    return one_pass


def augmenters(like: Federated) -> dict[str, Callable[[], Any]]:
    """torchvision's RandAugment is given decoded images, and is spared the grey square, the flip and the crop."""
    images, rng = torch.cat([site.x for site in like.samples.values()])[:1344], np.random.default_rng(0)
    pictures, placed = [Image.fromarray(image) for image in images.numpy()], images.to(like.task.hardware.device)
    augment = RandAugment(num_ops=3)
    return {
        "pillow": lambda: [np.asarray(augment(picture)) for picture in pictures],
        "batched": lambda: views.strong(placed, like.task.pixels, rng).contiguous(),
    }


def interleaved(works: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, list[float]]:
    """On one thread the clock is the processor's, so that other programs disturb it less."""
    on_cuda = torch.cuda.is_available()
    clock = time.process_time if torch.get_num_threads() == 1 and not on_cuda else time.perf_counter
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(repeats + 1):
        for name, work in works.items():
            began = clock()
            work()
            if on_cuda:
                torch.cuda.synchronize()
            seconds[name].append(clock() - began)
    return {name: times[1:] for name, times in seconds.items()}


def show(title: str, first: list[float], second: list[float]) -> None:
    ratios = [one / other for one, other in zip(first, second, strict=True)]
    print(f"{title}: {statistics.median(ratios):.2f} (from {min(ratios):.2f} to {max(ratios):.2f})", flush=True)


def main(data: Path, model: str, rows: int, device: str, compiled: bool, repeats: int) -> None:
    tables = {
        "data": {"train": data / "images/cifar10/train.parquet", "train_rows": rows},
        "split": {"sites": SITES},
        "noise": {"kind": "symmetric"},
        "model": {"name": model},
        "pixels": {"pretrain": 0.0, "device": device},
    }
    partitions = Partitions(Progress(False))
    fedavg, fedrg = (Federated(partitions, tables, method, tuned=False) for method in ("fedavg", "fedrg"))
    tuned = Federated(partitions, tables, "fedavg", tuned=True, mixed_precision="auto", compile=compiled)
    seconds = interleaved({"bare": bare_loop(fedavg), "fedavg": fedavg, "tuned": tuned, "fedrg": fedrg}, repeats)
    show("A FedAvg round against a bare float32 loop, in speed", seconds["bare"], seconds["fedavg"])
    show(f"The same with {tuned.task.hardware}", seconds["bare"], seconds["tuned"])
    show("A round of FedRG's Stage II against FedAvg's, in time", seconds["fedrg"], seconds["fedavg"])
    print(f"The same, in traffic: {fedrg.traffic() / fedavg.traffic():.2f}")
    weights = size_in_bytes(fedavg.checkpoint.state["train"])
    print(f"Bytes kept at a site beside a model of {weights:,}: FedAvg {fedavg.kept()}, FedRG {fedrg.kept()}")
    seconds = interleaved(augmenters(fedavg), repeats)
    show("Batched strong views against torchvision's on Pillow, in speed", seconds["pillow"], seconds["batched"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="resnet-small")
    parser.add_argument("--rows", type=int, default=1400)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--compile", action="store_true", dest="compiled")
    parser.add_argument("--repeats", type=int, default=7)
    main(**vars(parser.parse_args()))
