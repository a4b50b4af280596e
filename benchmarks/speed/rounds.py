"""FedAvg on 100 unequal sites, by us and by each peer: the same rows, scaling, optimiser and scoring of each round."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from common import Bench, Tables
from measuring import Figures

import fedgeom
from fedgeom.config.study import Study
from fedgeom.pipeline.local_trainer import LocalTrainer
from fedgeom.pipeline.partition import Partitions
from fedgeom.utils.progress import Progress

SITES = 100
WARM_UP = 2
"""The first rounds, which start workers and fill caches, are not timed."""
IDLE_SECONDS = 10
Pair = tuple[torch.Tensor, torch.Tensor]


def study(data: str, method: str, rounds: int) -> Tables:
    split = {"kind": "dirichlet", "sites": SITES, "alpha": 0.1}
    return Bench(Path(data), Path(), 1).study(
        "cifar10", {"methods": [method], "split": split, "train": {"rounds": rounds}}
    )


class RoundClock:
    """Times the rounds, in elapsed time and in the CPU time of this process and all that it has started."""

    def __init__(self, rounds: int) -> None:
        self._rounds, self._ended, self._readings = rounds, 0, list[np.ndarray]()
        self._idle_rate = 0.0

    def end_round(self) -> None:
        self._ended += 1
        if self._ended in (WARM_UP, self._rounds):
            self._readings.append(_now())

    def measure_idling(self) -> None:
        """Find the CPU time that the processes use while they only wait. A busy machine would add more of it."""
        began = _now()
        time.sleep(IDLE_SECONDS)
        seconds, cpu = _now() - began
        self._idle_rate = cpu / seconds

    def per_round(self) -> Figures:
        first, last = self._readings
        seconds, cpu = (last - first) / (self._rounds - WARM_UP)
        return {"seconds": seconds, "cpu": cpu - self._idle_rate * seconds, "idle_rate": self._idle_rate}


def _now() -> np.ndarray:
    children = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))
    return np.array([time.perf_counter(), time.process_time() + children])


def ours(data: str, method: str, rounds: int) -> Figures:
    clock, score = RoundClock(rounds), LocalTrainer.score

    def noting_the_time(*given: Any) -> Any:
        clock.end_round()
        return score(*given)

    LocalTrainer.score = noting_the_time
    (row,) = fedgeom.run(study(data, method, rounds), out="out", progress=False)
    return clock.per_round() | {"accuracy": row["accuracy"]}


def prepared(data: str) -> tuple[list[Pair], Pair]:
    (run,) = Study(study(data, "fedavg", 1), Path()).runs()
    partition = Partitions(Progress(False)).of(run)
    train, test = partition.train, partition.held_out["test"]
    mean, deviation = train.x.mean(0), np.sqrt(train.x.var(0).mean())
    x, y = torch.tensor((train.x - mean) / deviation), torch.tensor(partition.labels)
    test_y = torch.tensor([partition.classes.index(name) for name in test.text["label"]])
    return [(x[rows], y[rows]) for rows in partition.rows.values()], (
        torch.tensor((test.x - mean) / deviation),
        test_y,
    )


def one_epoch(model: torch.nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    """Batches are cut by index, which is several times quicker than a DataLoader."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    for rows in torch.randperm(len(y)).split(64):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()


def accuracy(model: torch.nn.Module, test: Pair) -> float:
    with torch.no_grad():
        return float((model(test[0]).argmax(1) == test[1]).float().mean())


def plain_loop(data: str, rounds: int) -> Figures:
    sites, test = prepared(data)
    shared, local = (torch.nn.Linear(test[0].shape[1], 10) for _ in range(2))
    clock, rows = RoundClock(rounds), sum(len(y) for _, y in sites)
    for _ in range(rounds):
        start = shared.state_dict()
        total = {name: torch.zeros_like(own) for name, own in start.items()}
        for x, y in sites:
            local.load_state_dict(start)
            one_epoch(local, x, y)
            for name, own in local.state_dict().items():
                total[name].add_(own, alpha=len(y) / rows)
        shared.load_state_dict(total)
        reached = accuracy(shared, test)
        clock.end_round()
    return clock.per_round() | {"accuracy": reached}


_HELD: list[Pair] = []


def flower(data: str, rounds: int) -> Figures:
    """With a worker for each core, which loads the data once. Sites do not evaluate."""
    os.environ |= {"HOME": str(Path.cwd()), "FLWR_HOME": str(Path.cwd())}
    Path("ray_bootstrap_config.yaml").write_text("max_workers: 0\n")  # Or Ray would ask cloud metadata servers.
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    sites, test = prepared(data)
    torch.save(sites, kept := Path("sites.pt").absolute())
    client, server, width = ClientApp(), ServerApp(), test[0].shape[1]
    clock, scores = RoundClock(rounds), []

    @client.train()
    def train(message: Any, context: Any) -> Any:
        from rounds import _HELD as held  # The worker's own module, which outlives a message.

        if not held:
            held += torch.load(kept, weights_only=True)
        (x, y), model = held[context.node_config["partition-id"]], torch.nn.Linear(width, 10)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        one_epoch(model, x, y)
        reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(y)})}
        return Message(RecordDict(reply), reply_to=message)

    @server.main()
    def main(grid: Any, _: Any) -> None:
        model = torch.nn.Linear(width, 10)

        def evaluate(number: int, arrays: Any) -> None:
            model.load_state_dict(arrays.to_torch_state_dict())
            scores.append(accuracy(model, test))
            if number:  # Number 0 is the untrained model.
                clock.end_round()

        strategy = FedAvg(fraction_evaluate=0, min_train_nodes=SITES, min_available_nodes=SITES)
        strategy.start(grid, ArrayRecord(model.state_dict()), rounds, evaluate_fn=evaluate)
        clock.measure_idling()

    backend = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": {"include_dashboard": False}}
    run_simulation(server, client, SITES, backend_config=backend)
    return clock.per_round() | {"accuracy": scores[-1]}
