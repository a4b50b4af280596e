"""Starting a cluster on this machine, or joining one. Nothing else imports Ray first."""

from __future__ import annotations

import logging
import os
import secrets
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgeom.core.record import Record
from fedgeom.utils import resources
from fedgeom.utils.errors import FedgeomError, InputError
from fedgeom.utils.version import installed_version

_TOKEN = secrets.token_hex()
"""Ray keeps the first token that a process gives it, so every cluster that this process starts must have the same."""
ATTEMPTS = 4
"""How often one piece of work is tried. If it kills so many workers, it is probably the cause."""
_CONNECT_SECONDS = 10
_LONGEST_TEMPORARY = 103 - len("/ray/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store.1")
"""The most bytes in the path of Ray's temporary folder, so that its sockets' paths fit the limit of every system."""
_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


@dataclass(frozen=True)
class Cluster:
    """A connection to Ray. `ray` is the imported module, and `most_workers` the user's limit."""

    ray: Any
    most_workers: int | None

    def workers(self, device: str | None) -> tuple[int, Record]:
        """Return how many workers can run at once, and Ray's options for each. `device` is what a network asks for."""
        resources = self.ray.cluster_resources()
        if on_gpu := device is not None and device.partition(":")[0] in ("auto", "cuda") and "GPU" in resources:
            count = min(resources["GPU"], resources.get("CPU", 1))
        else:
            count = resources.get("CPU", 1)
        return max(1, int(min(count, self.most_workers or count))), {"num_cpus": 1, "num_gpus": int(on_gpu)}

    @property
    def losses(self) -> tuple[type[Exception], ...]:
        """The errors that mean a worker is gone, and not that its work failed."""
        errors = self.ray.exceptions
        return (
            errors.RayActorError,
            errors.WorkerCrashedError,
            errors.NodeDiedError,
            errors.LocalRayletDiedError,
            errors.ObjectLostError,
            errors.OutOfMemoryError,
        )

    def get(self, reference: Any) -> Any:
        """Return a worker's result, or raise the error that it raised."""
        try:
            return self.ray.get(reference)
        except self.ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, FedgeomError | OSError | MemoryError):
                raise error.cause from None
            raise

    def send_by_value(self, things: Iterable[Any]) -> None:
        """Have Ray send the code of any of `things` that come from a user's file, which a worker cannot import."""
        for module in {sys.modules.get(getattr(thing, "__module__", "")) for thing in things}:
            if module is not None and module.__name__.startswith("fedgeom_user_"):
                self.ray.cloudpickle.register_pickle_by_value(module)


def worn_out(work: str) -> FedgeomError:
    """Return the error for a piece of work on which `ATTEMPTS` workers have died."""
    return FedgeomError(
        f"{ATTEMPTS} Ray workers in turn died on {work}. It may need more memory than one has: lower --workers. "
        "The same command carries on."
    )


def ready_worker(expected_release: str) -> None:
    """In a worker, check that it has the driver's version of fedgeom, and silence a needless warning."""
    if installed_version() != expected_release:
        raise InputError(
            f"{socket.gethostname()} has fedgeom {installed_version()}, and this is {expected_release}. Match them."
        )
    # Ray's shared arrays are read-only, and nothing writes to them.
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")


@contextmanager
def connected(address: str | None, most_workers: int | None) -> Iterator[Cluster]:
    """Join the cluster at `address`, or start one here. A program that called `ray.init` keeps that connection."""
    address = address or os.environ.get("RAY_ADDRESS")
    # Our own binds to loopback. Ray would keep its token in the home folder, where the workers do not look.
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": _TOKEN}
    with _environment({} if address else variables):
        import ray

        if ray.is_initialized():
            yield Cluster(ray, most_workers)
            return
        with tempfile.TemporaryDirectory() as home, nullcontext() if address else _short_temporary_folder():
            try:
                _join(ray, address) if address else _start(ray, Path(home), most_workers)
                yield Cluster(ray, most_workers)
            except (ray.exceptions.ObjectStoreFullError, ray.exceptions.OutOfDiskError):
                raise FedgeomError("Ray has no room for the data. Set RAY_TMPDIR to a larger disk.") from None
            finally:
                ray.shutdown()


def _start(ray: Any, home: Path, most_workers: int | None) -> None:
    """Ray asks cloud metadata servers where it is, even with its statistics off, unless its home has this file."""
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    real_home = {name: os.environ.get(name) or str(Path.home()) for name in ("HOME", "USERPROFILE")}
    with _environment(dict.fromkeys(real_home, str(home)) | {"PYTHONUSERBASE": _user_base()}):
        ray.init(
            address="local",
            num_cpus=min(resources.cores(), most_workers or resources.cores()),
            include_dashboard=False,
            runtime_env={"env_vars": real_home},
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


@contextmanager
def _short_temporary_folder() -> Iterator[None]:
    """Give Ray a short link to the temporary folder if its path is too long for a socket, as a batch job's often is.

    Ray's logs and spilled data still go to the disk that the user or the scheduler chose.
    """
    chosen = os.environ.get("RAY_TMPDIR") or (os.environ.get("TMPDIR") if sys.platform == "linux" else None)
    if not chosen or sys.platform == "win32" or len(os.fsencode(chosen)) <= _LONGEST_TEMPORARY:
        yield
        return
    if (short := next((folder for folder in _SHORT_FOLDERS if os.access(folder, os.W_OK)), None)) is None:
        raise InputError(
            f"The path {chosen} is too long for Ray's sockets. Set RAY_TMPDIR to a folder whose path has at most "
            f"{_LONGEST_TEMPORARY} characters."
        )
    Path(chosen).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="fedgeom-", dir=short) as holder:
        (link := Path(holder, "t")).symlink_to(Path(chosen).absolute())
        with _environment({"RAY_TMPDIR": str(link)}):
            yield


def _join(ray: Any, address: str) -> None:
    try:
        if address != "auto":  # Ray itself would keep trying for minutes.
            host, _, port = address.rpartition("://")[2].rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:800]
        raise InputError(f"No Ray cluster could be joined at '{address}', as HOST:PORT or auto: {cause}") from None


def _user_base() -> str:
    """Where `pip install --user` puts packages, which would otherwise move with the home."""
    import site

    return site.getuserbase()


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            with suppress(KeyError):
                del os.environ[name]
            if value is not None:
                os.environ[name] = value
