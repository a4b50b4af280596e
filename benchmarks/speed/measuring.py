"""Running one piece of work in a fresh process, and setting such measurements side by side."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

Figures = dict[str, Any]
Work = tuple[Any, ...]
"""The name of a function, as `module.function`, and its arguments."""

_SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def measure(work: Work) -> Figures:
    """What the function returns, with the process's `wall` seconds and its `peak` of memory in GB."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = os.pathsep.join([*map(str, Path(__file__).parents[:2]), os.environ.get("PYTHONPATH", "")])
        environment = os.environ | _SETTINGS | {"FEDGEOM_CACHE": scratch, "PYTHONPATH": paths}
        command, began = [sys.executable, __file__, json.dumps(work, default=str)], time.perf_counter()
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{work} failed:\n{done.stderr[-4000:]}")
        figures = json.loads(Path(scratch, "figures.json").read_text()) | {"wall": time.perf_counter() - began}
    print(work[0], *work[2:], figures, file=sys.stderr, flush=True)
    return figures


def in_turns(contenders: Mapping[str, Work], repeats: int) -> dict[str, list[Figures]]:
    turns = [{name: measure(work) for name, work in contenders.items()} for _ in range(repeats)]
    return {name: [turn[name] for turn in turns] for name in contenders}


def ratio(above: Sequence[Figures], below: Sequence[Figures], figure: str = "seconds") -> str:
    ratios = [first[figure] / second[figure] for first, second in zip(above, below, strict=True)]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{statistics.median(ratios):.2f}{spread}"


def median(runs: Sequence[Figures], figure: str) -> float:
    return statistics.median(run[figure] for run in runs)


def require_close(found: Mapping[str, Sequence[Figures]], figure: str, tolerance: float) -> None:
    values = {name: median(runs, figure) for name, runs in found.items()}
    if max(values.values()) - min(values.values()) > tolerance:
        sys.exit(f"The contenders did not do the same work. Their {figure}: {values}")


def timed(work: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> tuple[float, Any]:
    """By default in this process's own time on the CPU, which other work on the machine disturbs least."""
    began = clock()
    result = work()
    return clock() - began, result


if __name__ == "__main__":
    name, *given = json.loads(sys.argv[1])
    module, function = name.split(".")
    returned = getattr(import_module(module), function)(*given)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    Path("figures.json").write_text(json.dumps(returned | {"peak": peak}))
