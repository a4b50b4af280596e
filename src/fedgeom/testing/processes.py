"""Work that the shared tests do in other processes.

Each is forked from a process that has already made the slow imports, which saves seconds.
"""

import multiprocessing
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from fedgeom.api.training import run
from fedgeom.core.engine import Request
from fedgeom.core.record import Record, decode, encode
from fedgeom.core.site import Site
from fedgeom.core.store import Store
from fedgeom.testing.tracing import build
from fedgeom.utils.files import write_json
from fedgeom.utils.lazy import torch

_SLOW_IMPORTS = [
    "fedgeom.testing",
    "fedgeom.reports.drawing",
    "torch._dynamo",
    "sklearn.metrics",
    "sklearn.mixture",
    "sklearn.neighbors",
]


def exit_status_of(work: Callable[..., None], *arguments: Any) -> int | None:
    """Call `work` in a new process with this one's environment and folder, and return its exit status."""
    context: Any = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
    context.set_forkserver_preload(_SLOW_IMPORTS)
    process = context.Process(
        target=_in_same_environment, args=(dict(os.environ), Path.cwd(), torch.get_num_threads(), work, *arguments)
    )
    process.start()
    process.join()
    return process.exitcode


def _in_same_environment(
    environment: dict[str, str], folder: Path, threads: int, work: Callable[..., None], *arguments: Any
) -> None:
    os.environ.update(environment)
    os.chdir(folder)
    torch.set_num_threads(threads)  # Another number would round differently.
    work(*arguments)


def die_while_saving(study: Record, settings: Record, out: Path, exchange: int) -> None:
    """Run a study, and kill this process when the given exchange is on disk but not yet committed."""

    def write_or_die(path: Path, content: Record) -> None:
        if content["ledger"]["exchanges"] == exchange:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        write_json(path, content)

    with mock.patch("fedgeom.core.checkpoint.write_json", write_or_die):
        run(study, settings=settings, out=out, checkpoint_seconds=0, progress=False)


def replay_requests(study: Record, settings: Record, folder: Path) -> None:
    """Answer recorded requests, last first, each with a site rebuilt from its samples and its disk alone."""
    stages, samples = build(study, settings)
    requests, answers = decode((folder / "requests").read_bytes()), {}
    for place in reversed(requests):
        request = Request(**requests[place])
        store = Store(folder / f"site-{list(samples).index(request.site)}")
        reply, versions = Site(request.site, samples[request.site], stages, 0, store).answer(request)
        answers[place] = {"reply": reply, "memory": store.checkout(versions)}
    (folder / "answers").write_bytes(encode(answers))
